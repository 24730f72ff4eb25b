"""On a CUDA GPU: run the tests, the sanitizer and the timings, and print the table for the docs.

Needs the `cuda` and `test` extras. The peer is timed if orthogonal-matching-pursuit-gpu and a CUDA
build of torch are installed, and the sanitizer runs if compute-sanitizer is on PATH.
"""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from _common import best_times, centred, enlarged, heading, row
from skimage import color, data

import sparsefuse as sf
from sparsefuse.sparse.cuda._platform import cuda, require_gpu, xp

PYTEST = [sys.executable, "-m", "pytest", "-q", "-x", "tests/test_cuda.py"]


def passes(*command):
    return subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.stderr).returncode == 0


def check():
    results = {"tests": passes(*PYTEST, "tests/test_omp.py", "-k", "cuda and not the_kernels")}
    for tool in "memcheck", "racecheck":
        if sanitizer := shutil.which("compute-sanitizer"):
            results[tool] = passes(
                sanitizer,
                "--tool",
                tool,
                "--error-exitcode",
                "1",
                *PYTEST,
                "-k",
                "streaming or options0-focus or options3-focus",
            )
        else:
            results[tool] = "not run: no compute-sanitizer"
    heading("Check", "Passed")
    for name, result in results.items():
        row(name, result)
    return False not in results.values()


def time_omp(patches, dictionary, n_signals):
    signals, atoms = xp.asarray(np.resize(patches, (n_signals, 64))), xp.asarray(dictionary)
    (seconds,) = best_times(lambda: (sf.omp(signals, atoms, device="cuda"), cuda.synchronize()))
    row("OMP, 64x256, 8 atoms, float32, million signals a second", n_signals / seconds / 1e6)
    if importlib.util.find_spec("orthogonal_matching_pursuit_gpu"):
        import torch
        from orthogonal_matching_pursuit_gpu import run_omp

        some, columns = torch.as_tensor(signals[:500_000]), torch.as_tensor(atoms).T.contiguous()
        (theirs,) = best_times(
            lambda: (
                run_omp(columns, some, 8, normalize=False, fit_intercept=False),
                torch.cuda.synchronize(),
            )
        )
        row(
            "its speed-up over orthogonal-matching-pursuit-gpu",
            theirs / len(some) * n_signals / seconds,
        )


def time_fusion(dictionary, height, width):
    pair = [enlarged(image, height, width) for image in (data.camera(), data.brick())]

    def fuse(device):
        return sf.fuse(pair, "itfsae", dictionary=dictionary, device=device).astype(int)

    row(
        f"`itfsae`, {width}x{height}, transfers included, s",
        *best_times(lambda: fuse("cuda"), repeats=3),
    )
    row(
        "its share of pixels over one level from the CPU's",
        np.mean(abs(fuse("cuda") - fuse("cpu")) > 1),
    )


if __name__ == "__main__":
    require_gpu()
    is_right = check()
    patches = centred(sf.extract_patches(color.rgb2gray(data.astronaut()).astype(np.float32)))
    dictionary = sf.learn_dictionary(patches)
    heading("Measure", cuda.get_current_device().name)
    time_omp(patches, dictionary, 8_000_000)
    time_fusion(dictionary, 2160, 3840)
    sys.exit(not is_right)
