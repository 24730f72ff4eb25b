"""Timing, data and tables for the benchmarks."""

import functools
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_info

import sparsefuse as sf
from sparsefuse.io._images import write_image

DATA = Path(os.environ.get("SPARSEFUSE_DATA", "../shared")).resolve() / "data"
sys.path.append(str(Path(__file__).parents[1]))  # For the tests' plain versions
COMMAND = [sys.executable, "-m", "sparsefuse"]
sf.reuse_memory()  # As the command does. Peers in this process gain as much.


def best_times(*functions, repeats=5):
    """Time the functions in turns, after a warm-up, so that a slow spell hits them all."""
    times = np.empty((repeats + 1, len(functions)))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[index]()
        times[turn, index] = time.perf_counter() - start
    return times[1:].min(axis=0)


def run(*arguments, program=COMMAND, **environment):
    """Run a command; return its seconds and its peak memory in MB."""
    # Linux starts a child's peak at its parent's, so a small process goes between.
    probe = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", probe, *program, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes * 1024 / 1e6


def source_paths(scene):
    return [path for path in sorted((DATA / scene).iterdir()) if path.stem != "truth"]


def grey(path):
    image = sf.read_image(path)
    return np.rint(image @ [0.299, 0.587, 0.114]).astype(np.uint8) if image.ndim == 3 else image


def enlarged(image, height, width):
    """Mirror an image out to a size, which keeps its detail natural."""
    padding = [(0, max(height - image.shape[0], 0)), (0, max(width - image.shape[1], 0)), (0, 0)]
    return np.pad(image, padding[: image.ndim], "symmetric")[:height, :width].copy()


def save_enlarged_pair(scene, folder, height, width):
    paths = [Path(folder, f"{name}.png") for name in "ab"]
    for path, source in zip(paths, source_paths(scene), strict=True):
        write_image(path, enlarged(grey(source), height, width))
    return paths


def real_patches(folder, count, size=8):
    """Return mean-removed float32 patches from the images of a folder."""
    rng = np.random.default_rng(0)
    paths = sorted((DATA / folder).rglob("*.*"))[:40]
    patches = []
    for path in paths:
        windows = np.lib.stride_tricks.sliding_window_view(grey(path), (size, size))
        corners = tuple(rng.integers(n, size=-(-count // len(paths))) for n in windows.shape[:2])
        patches.append(windows[corners].reshape(-1, size**2))
    return centred(rng.permutation(np.concatenate(patches))[:count] / np.float32(255))


def centred(patches):
    return patches - patches.mean(axis=1, keepdims=True)


@functools.cache
def load_spams():
    """SPAMS bundles an old OpenBLAS, which runs at half speed on processors that it does not know.

    So it is told what NumPy's found. Call this before limiting threads.
    """
    found = [each["architecture"] for each in threadpool_info() if "scipy" in each["filepath"]]
    chosen = {"OPENBLAS_CORETYPE": os.environ.get("SPAMS_CORETYPE", found[0])} if found else {}
    with mock.patch.dict(os.environ, chosen):
        return importlib.import_module("spams")


def spams_omp(signals, dictionary, n_nonzero_coefs, n_threads, max_error=0.0):
    # Without all three limits, SPAMS returns empty float32 codes.
    limits = {"L": n_nonzero_coefs, "eps": max_error**2, "lambda1": 0.0}
    return load_spams().omp(signals.T, dictionary.T, numThreads=n_threads, **limits)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    text = (f"{cell:.3g}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells)
    print("| " + " | ".join(text) + " |", flush=True)
