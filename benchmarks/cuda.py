"""On a CUDA GPU: run the tests, the sanitizer and the timings, and print the tables for the docs.

Needs the `cuda` and `test` extras. The peer is timed if orthogonal-matching-pursuit-gpu and a CUDA
build of torch are installed, and the sanitizer runs if compute-sanitizer is on PATH.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from _common import best_times, centred, enlarged, heading, row, run
from PIL import Image
from skimage import color, data

import sparsefuse as sf
from sparsefuse.sparse.cuda._platform import cuda, require_gpu, xp

PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "tests/sparse/test_cuda.py",
]
SANITIZED = "streaming or neighbours or (fusion_matches and focus)"
N_SIGNALS = 8_000_000


def passes(command):
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    print(done.stdout, done.stderr, file=sys.stderr)
    return done.returncode == 0


def check():
    others = "tests/sparse/test_omp.py", "tests/deep/test_deep.py"
    commands = {"tests": [*PYTEST, *others, "-k", "cuda and not the_kernels"]}
    if sanitizer := shutil.which("compute-sanitizer"):
        for tool in "memcheck", "racecheck":
            # In CuPy's pool an overrun would land in a neighbouring array, unseen.
            unpooled = "import cupy, pytest; cupy.cuda.set_allocator(None); exit(pytest.main())"
            program = sys.executable, "-c", unpooled, *PYTEST[3:], "-k", SANITIZED
            commands[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *program]
    with ThreadPoolExecutor() as pool:
        results = dict(zip(commands, pool.map(passes, commands.values()), strict=True))
    heading("Check", "Passed")
    for name in "tests", "memcheck", "racecheck":
        row(name, results.get(name, "not run: no compute-sanitizer"))
    return all(results.values())


def time_omp(patches, dictionary):
    def rate(label, signals, atoms=dictionary, device="cuda"):
        (seconds,) = best_times(
            lambda: (sf.omp(signals, atoms, device=device), xp.cuda.Device().synchronize())
        )
        row(label, len(signals) / seconds / 1e6)

    heading("OMP, 64x256, 8 atoms", "Million signals a second")
    on_host, rng = np.resize(patches, (N_SIGNALS, 64)), np.random.default_rng(0)
    signals, atoms = xp.asarray(on_host), xp.asarray(dictionary)
    rate("float32 patches on the card", signals, atoms)
    noise = xp.asarray(rng.standard_normal(on_host.shape, np.float32))
    rate("float32 noise on the card, random atoms", noise, rng.standard_normal((256, 64)))
    rate("float64 patches on the card", signals.astype(float), atoms)
    rate("float32 patches from and to the host", on_host)
    rate("the same on the CPU", on_host, device="cpu")
    if importlib.util.find_spec("orthogonal_matching_pursuit_gpu"):
        import torch
        from orthogonal_matching_pursuit_gpu import run_omp

        def theirs(some):
            run_omp(torch.as_tensor(atoms).T, some, 8, normalize=False, fit_intercept=False)
            torch.cuda.synchronize()

        batches = [torch.as_tensor(signals[:size]) for size in (50_000, 200_000, 1_000_000)]
        rates = [len(some) / best_times(lambda some=some: theirs(some))[0] for some in batches]
        row("orthogonal-matching-pursuit-gpu, at its best batch size", max(rates) / 1e6)


def time_fusion(pair, dictionary):
    heading("3840x2160 pair", "GPU, s", "CPU, s", "Pixels over one level apart")
    is_right = True
    for method in "itfsae", "itfsae-paper", "sr":
        fused = {}

        def fuse(device, method=method, fused=fused):
            fused[device] = sf.fuse(pair, method, dictionary=dictionary, device=device)

        seconds = best_times(lambda: fuse("cuda"), lambda: fuse("cpu"), repeats=3)
        n_apart = np.count_nonzero(abs(fused["cuda"].astype(int) - fused["cpu"]) > 1)
        row(f"`{method}`", *seconds, n_apart)
        is_right &= n_apart <= 1e-3 * pair[0].size
    return is_right


def time_command(pair, dictionary):
    heading("`sparsefuse fuse -m itfsae` on that pair", "First run, s", "Later runs, s")
    for device in "cuda", "cpu":
        with tempfile.TemporaryDirectory() as folder:
            *sources, output = (Path(folder, f"{name}.png") for name in "abf")
            for path, image in zip(sources, pair, strict=True):
                Image.fromarray(image).save(path)
            sf.save_dictionary(atoms := Path(folder, "atoms.npz"), dictionary)
            options = "-m", "itfsae", "-p", f"dictionary={atoms}", "--device", device
            first, *later = (
                run("fuse", *sources, "-o", output, *options, NUMBA_CACHE_DIR=folder)[0]
                for _ in range(3)
            )
        row(f"`--device {device}`", first, min(later))


if __name__ == "__main__":
    require_gpu()
    start = time.perf_counter()
    print(cuda.get_current_device().name)
    is_right = check()
    patches = centred(sf.extract_patches(color.rgb2gray(data.astronaut()).astype(np.float32)))
    dictionary = sf.learn_dictionary(patches, method="sae")
    pair = [enlarged(image, 2160, 3840) for image in (data.camera(), data.brick())]
    time_omp(patches, dictionary)
    is_right &= time_fusion(pair, dictionary)
    time_command(pair, dictionary)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")
    sys.exit(not is_right)
