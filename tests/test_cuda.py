"""The CUDA code: on a GPU where there is one, and always by simulation and compilation."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from tests.devices import SIMULATED, has_gpu, needs_cuda_extra, needs_gpu, sized
from tests.images import focus_stack, photograph
from tests.test_omp import problem

pytestmark = needs_cuda_extra
outside_simulator = pytest.mark.skipif(SIMULATED, reason="this is the simulated run")


@needs_gpu
@pytest.mark.parametrize("task", ["focus", "infrared"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("itfsae", {}),
        ("itfsae", {"shared_support": False}),
        ("itfsae-paper", {}),
        ("sr", {"max_error": 20}),
    ],
)
def test_fusion_matches_the_cpus(method, options, task, monkeypatch):
    monkeypatch.setattr("sparsefuse.sparse.cuda._coder.BYTES_PER_BLOCK", sized(2**21, 2**11))
    crop = sized(np.s_[:, :], np.s_[60:67, 45:53])
    sources = [each[crop] for each in focus_stack(photograph(colour=True), 3)]
    size, n_atoms = sized((8, 256), (3, 15))
    atoms = np.random.default_rng(0).standard_normal((n_atoms, size**2))
    settings = {"task": task, "dictionary": atoms, "stride": sized(1, 2), **options}
    if method != "sr":
        settings["n_nonzero_coefs"] = 3
    cpu, gpu = (sf.fuse(sources, method, device=each, **settings) for each in ("cpu", "cuda"))
    assert np.mean(np.abs(gpu.astype(int) - cpu) > 1) <= 1e-3


@needs_gpu
@pytest.mark.parametrize("limit", ["BYTES_PER_BLOCK", "MAX_SHARED_BYTES"])
def test_streaming_and_spilling_change_nothing(limit, monkeypatch):
    signals, dictionary = problem()
    expected = sf.omp(signals, dictionary, max_error=3.0, device="cuda").toarray()
    monkeypatch.setattr(f"sparsefuse.sparse.cuda._coder.{limit}", 1)
    assert_array_equal(
        sf.omp(signals, dictionary, max_error=3.0, device="cuda").toarray(), expected
    )


class PretendDeviceArray(np.ndarray):
    __cuda_array_interface__ = None


@needs_gpu
def test_device_arrays_give_a_matrix_on_the_device():
    from sparsefuse.sparse.cuda._platform import csr_matrix, to_host, xp

    host = problem(dtype=np.float32)
    arrays = [each.view(PretendDeviceArray) if SIMULATED else xp.asarray(each) for each in host]
    codes = sf.omp(*arrays, device="cuda")
    assert isinstance(codes, csr_matrix)
    assert_allclose(to_host(codes.toarray()), sf.omp(*host).toarray(), atol=1e-4)
    with pytest.raises(ValueError, match='signals is on the GPU; pass device="cuda"'):
        sf.omp(*arrays)


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_no_gpu_is_one_clear_error(cli):
    with pytest.raises(OSError, match="no usable CUDA GPU"):
        sf.omp(*problem(), device="cuda")
    cli("demo", "-o", ".")
    result = cli(
        "fuse",
        "near.png",
        "far.png",
        "-o",
        "f.png",
        "-m",
        "itfsae",
        "--task",
        "focus",
        "--device",
        "cuda",
        status=1,
    )
    assert result.stderr.splitlines() == [
        "Error: there is no usable CUDA GPU; check `nvidia-smi`, or use the cpu device"
    ]
    assert not Path("f.png").exists()


def test_a_method_without_a_gpu_path_says_so():
    with pytest.raises(ValueError, match="nsct cannot run on cuda; these can: itfsae"):
        sf.fuse([photograph()] * 2, "nsct", device="cuda")


@outside_simulator
def test_the_kernels_pass_the_same_tests_in_the_simulator():
    files = [Path(__file__), Path(__file__).with_name("test_omp.py")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cuda", *files],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 60


def kernels():
    from numba import types

    from sparsefuse.sparse.cuda import _fusion, _pursuit

    def array(dtype, n_axes):
        return types.Array(getattr(types, dtype), n_axes, "C")

    for real in "float32", "float64":
        matrix = array(real, 2)
        yield _pursuit.fill_gram, [matrix] * 3
        inputs = array(real, 3), matrix, matrix, matrix, types.float64, matrix
        for in_shared_memory in True, False:
            kernel = _pursuit.pursuit_kernel(real, in_shared_memory)
            yield kernel, [*inputs, array("int32", 1), array("int32", 2), array(real, 3)]
    grid, stack, matrix = (
        [array("int64", 1)] * 2 + [types.int64],
        array("float32", 3),
        array("float32", 2),
    )
    yield _fusion.gather, [stack, *grid, stack, matrix]
    flags = [types.boolean] * 3
    yield _fusion.combine, [stack, matrix, array("int32", 3), stack, matrix, *flags, *grid, stack]


@outside_simulator
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_kernels_compile_without_spills(capability, tmp_path, monkeypatch):
    from numba import cuda

    # Numba asks the driver which card to compile device functions for.
    card = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    bundled = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    ptxas = shutil.which("ptxas", path=bundled) or shutil.which("ptxas")
    if ptxas is None:
        pytest.skip("needs ptxas: pip install nvidia-cuda-nvcc")
    for kernel, signature in kernels():
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(signature), cc=capability)
        (tmp_path / "kernel.ptx").write_text(ptx)
        cap = kernel.targetoptions.get("max_registers") or 255
        command = [
            ptxas,
            "-v",
            f"-maxrregcount={cap}",
            "-arch=sm_{}{}".format(*capability),
            "kernel.ptx",
        ]
        report = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stderr
        registers = int(re.search(r"Used (\d+) registers", report)[1])
        print(kernel.__name__, signature[0].dtype, registers, "registers")
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
