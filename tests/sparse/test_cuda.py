"""The CUDA code: on a GPU where there is one, and always by simulation and compilation."""

import functools
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from sparsefuse.sparse._limits import Limits
from tests.devices import (
    SIMULATED,
    has_gpu,
    needs_cuda_extra,
    needs_gpu,
    sized,
    too_big_to_simulate,
)
from tests.images import focus_stack, photograph
from tests.sparse.test_omp import assert_same_codes, problem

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


@needs_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_do_not_depend_on_neighbours(dtype):
    signals, dictionary = problem(*sized((4001, 64, 256), (5, 12, 14)), dtype)
    signals[1::3] = dictionary[3] + 1e-3 * signals[1::3]  # These are rebased, and end early.
    omp = functools.partial(sf.omp, dictionary=dictionary, max_error=1e-3, device="cuda")
    assert_same_codes(omp(signals[1:]), omp(signals)[1:])


@needs_gpu
@too_big_to_simulate
def test_fusion_gives_the_same_bits_every_time():
    sources = [each / 255 for each in focus_stack(photograph(), 2)]
    first, second = (sf.fuse(sources, "sr", stride=1, device="cuda") for _ in range(2))
    assert_array_equal(first, second)


@needs_gpu
@too_big_to_simulate
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_torch_tensors_of_any_layout_stay_on_the_device(dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    host = [(100 * each).astype(dtype) for each in problem()]
    codes = sf.omp(*(torch.tensor(each).cuda().T.contiguous().T for each in host), device="cuda")
    assert_same_codes(codes.get(), sf.omp(*host, device="cuda"))


@needs_gpu
@too_big_to_simulate
def test_threads_may_code_on_their_own_streams():
    from sparsefuse.sparse.cuda._platform import xp

    signals, dictionary = problem(50_000, dtype=np.float32)

    def encode(scale):
        with xp.cuda.Stream(non_blocking=True):
            return sf.omp(xp.asarray(signals) * scale, dictionary, device="cuda").get()

    expected = sf.omp(signals, dictionary, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        for scale, codes in zip(scales := [1, 2, 4, 8], pool.map(encode, scales), strict=True):
            assert_same_codes(codes, expected * scale)


@needs_gpu
@too_big_to_simulate
def test_a_tensor_that_a_side_stream_is_still_writing_is_waited_for():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    signals, dictionary = problem(dtype=np.float32)
    expected, values = sf.omp(signals, dictionary, device="cuda"), torch.tensor(signals).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(values)
        torch.cuda._sleep(10**9)
        late.copy_(values).requires_grad_()
        assert_same_codes(sf.omp(late, dictionary, device="cuda").get(), expected)


class PretendDeviceArray(np.ndarray):
    __cuda_array_interface__ = None


@needs_gpu
def test_device_arrays_give_a_matrix_on_the_device():
    from sparsefuse.sparse.cuda._platform import to_host, xp

    host = problem(dtype=np.float32)
    arrays = [each.view(PretendDeviceArray) if SIMULATED else xp.asarray(each) for each in host]
    codes = sf.omp(*arrays, device="cuda")
    assert (codes.format, type(codes.data)) == ("csr", xp.ndarray)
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


def launches(monkeypatch):
    """Return each kernel and signature that the host code uses, with NumPy in place of CuPy."""
    from sparsefuse.sparse.cuda import _coder, _fusion, _launch

    seen = {}

    def record(kernel, _, *arguments, shared_bytes=0):
        seen[kernel, tuple(map(_launch.numba_type, arguments))] = None
        if kernel.__name__ == "pursue":
            arguments[-1].counts[:] = 0

    for module in _coder, _fusion:
        for name, value in {"xp": np, "to_host": np.asarray, "launch": record}.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(_coder, "require_gpu", lambda: None)
    sf.fuse([np.eye(9)] * 2, "sr", device="cuda")
    for n_bytes, dtype in itertools.product([2**20, 0], [np.float32, np.float64]):
        monkeypatch.setattr(_coder, "MAX_SHARED_BYTES", n_bytes)
        _coder.CudaCoder(np.eye(2), dtype, Limits(2, 0.0), 1).encode(np.ones((1, 1, 2)))
    return list(seen)


@outside_simulator
@pytest.mark.parametrize("capability", ["75", "90"])
def test_the_kernels_compile_without_spills(capability, monkeypatch):
    from sparsefuse.sparse.cuda._launch import compile_kernel

    # Numba asks the driver which card to compile device functions for.
    card = SimpleNamespace(compute_capability=(7, 5))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    variants = launches(monkeypatch)
    assert len(variants) == 9
    for kernel, signature in variants:
        _, report = compile_kernel(kernel, signature, capability)
        print(kernel.__name__, re.search(r"\d+ registers", report)[0])
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}


@outside_simulator
def test_machine_code_is_reused_only_when_whole_and_current(tmp_path, monkeypatch):
    from sparsefuse.sparse.cuda import _launch

    serials = itertools.count()
    monkeypatch.setattr(_launch, "compile_kernel", lambda *_: (b"code %d" % next(serials), ""))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def code(dtype=np.float32, capability="90"):
        return _launch.machine_code(problem, (_launch.numba_type(np.ones(1, dtype)),), capability)

    assert [code(), code()] == [b"code 0"] * 2
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:-1])
    assert [code(), code()] == [b"code 1"] * 2
    assert [code(np.float64), code(capability="75")] == [b"code 2", b"code 3"]
    monkeypatch.setattr(_launch, "_toolchain_digest", lambda: "upgraded")
    assert code() == b"code 4"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(path))  # A file, so nothing can be written there.
    assert [code(), code()] == [b"code 5", b"code 6"]
