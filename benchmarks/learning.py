"""Online learning beside SPAMS's trainDL, and how well each learner's atoms denoise.

Usage: learning.py [speed] [denoising]
"""

import functools
import sys
import time

import numpy as np
from _common import DATA, best_times, grey, heading, load_spams, real_patches, row
from threadpoolctl import threadpool_limits

import sparsefuse as sf

spams = load_spams()
SPAMS_STEPS, SPAMS_BATCH = 200, 512
STEPS = 10, 14, 20, 28, 40, 56, 80, 113, 160, 226, 320, 450, 640
THREADS = 1, 2
SIGMA = 25

# Patch size, atoms, dtype, whether patches have unit norm, and the penalty
SHAPES = [
    (5, 50, np.float32, True, 0.24),
    (8, 64, np.float32, True, 0.15),
    (8, 256, np.float32, True, 0.15),
    (8, 256, np.float64, True, 0.15),
    (8, 256, np.float32, False, 0.1),
    (12, 512, np.float32, True, 0.1),
    (16, 1024, np.float32, True, 0.15),
]


def patches(size, dtype, is_normalised):
    """Return some to learn from, and others of the same photographs."""
    signals = real_patches("train/bsd200", 110_000, size).astype(dtype)
    if is_normalised:
        norms = np.linalg.norm(signals, axis=1, keepdims=True)
        signals = (signals / np.maximum(norms, 1e-3))[norms[:, 0] > 1e-3]
    return signals[10_000:], signals[:10_000]


def speed(size, n_atoms, dtype, is_normalised, penalty):
    seen, unseen = patches(size, dtype, is_normalised)

    def objective(atoms):
        codes = sf.lasso(unseen, atoms, penalty=penalty)
        errors = np.square(unseen - codes @ atoms, dtype=float).sum()
        return (errors / 2 + penalty * np.abs(codes.data).sum(dtype=float)) / len(unseen)

    def ours(n_steps, n_threads=None):
        settings = {"penalty": penalty, "n_steps": n_steps, "n_threads": n_threads}
        return sf.learn_dictionary(seen, n_atoms, method="online", **settings)

    reached = functools.cache(lambda n_steps: objective(ours(n_steps)))
    for n_threads in THREADS:
        settings = {"iter": SPAMS_STEPS, "batchsize": SPAMS_BATCH, "numThreads": n_threads}
        start = time.perf_counter()
        atoms = spams.trainDL(seen.T, K=n_atoms, lambda1=penalty, verbose=False, **settings).T
        theirs, goal = time.perf_counter() - start, objective(atoms)
        n_steps = next((x for x in STEPS if reached(x) <= goal), None)
        seconds = np.inf
        if n_steps:
            (seconds,) = best_times(lambda x=(n_steps, n_threads): ours(*x), repeats=2)
        name = f"{size**2}x{n_atoms}, {dtype.__name__}{', raw' * (not is_normalised)}"
        row(name, penalty, n_threads, f"{goal:.5f}", theirs, n_steps, seconds, theirs / seconds)


def denoising(name):
    """Learn from the noisy image's patches, and average their codes to an error bound."""
    clean = grey(DATA / "denoising" / f"{name}.png") / 255
    noisy = np.random.default_rng(0).normal(clean, SIGMA / 255).astype(np.float32)
    signals = sf.extract_patches(noisy, 8, stride=1)
    signals -= (means := signals.mean(axis=1, keepdims=True))
    bound = 1.15 * 8 * SIGMA / 255

    def psnr(**options):
        atoms = sf.learn_dictionary(signals, **options)
        codes = sf.omp(signals, atoms, max_error=bound)
        errors = sf.merge_patches(codes @ atoms + means, clean.shape, stride=1) - clean
        return f"{-10 * np.log10(np.mean(errors**2)):.2f}"

    told = [psnr(method=x, max_error=bound) for x in ("ksvd", "online")]
    row(name, *(psnr(method=x) for x in ("ksvd", "online", "sae")), *told)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["speed", "denoising"]
    if "speed" in parts:
        columns = "Its objective", "Its s", "Our steps to match it", "Our s", "Speed-up"
        heading("SPAMS, 200 batches", "Penalty", "Threads", *columns)
        with threadpool_limits(1, "blas"):  # SPAMS shares signals among its own threads.
            for shape in SHAPES:
                speed(*shape)
    if "denoising" in parts:
        heading("PSNR, dB", "ksvd", "online", "sae", "ksvd, max_error", "online, max_error")
        for name in "barbara", "boat", "house":
            denoising(name)
