"""The lasso and masked OMP beside SPAMS."""

import itertools
import sys
import warnings

import numpy as np
from _common import best_times, heading, load_spams, real_patches, row
from threadpoolctl import threadpool_limits

import sparsefuse as sf
from sparsefuse.sparse._atoms import unit_rows

SHAPES = [(16, 50), (16, 1024), (64, 256), (100, 300), (64, 1024), (256, 50), (256, 1024)]
THREADS = [int(each) for each in sys.argv[1:]] or [1, 2]


def speed_ups(ours, theirs):
    """Both take a number of threads. The tests compare their codes; here they must work alike."""
    np.testing.assert_allclose(ours(1).nnz, theirs(1).nnz, rtol=0.1)
    times = [best_times(lambda n=n: ours(n), lambda n=n: theirs(n), repeats=2) for n in THREADS]
    return ", ".join(f"{peer / own:.1f}" for own, peer in times)


def lasso(signals, atoms, penalty, positive=False):
    return speed_ups(
        lambda n: sf.lasso(signals, atoms, penalty=penalty, positive=positive, n_threads=n),
        lambda n: spams.lasso(signals.T, D=atoms.T, lambda1=penalty, pos=positive, numThreads=n),
    )


def bounded_lasso(signals, atoms, error):
    mode = spams.spams_wrap.L2ERROR
    return speed_ups(
        lambda n: sf.lasso(signals, atoms, max_error=error, n_threads=n),
        lambda n: spams.lasso(signals.T, D=atoms.T, lambda1=error**2, mode=mode, numThreads=n),
    )


def masked_omp(signals, atoms):
    mask = np.random.default_rng(0).random(signals.shape) < 0.5
    length = min(8, signals.shape[1] // 8)
    limits = {"L": length, "eps": 0.0, "lambda1": 0.0}
    return speed_ups(
        lambda n: sf.omp(signals, atoms, mask=mask, n_nonzero_coefs=length, n_threads=n),
        lambda n: spams.ompMask(signals.T, atoms.T, mask.T, numThreads=n, **limits),
    )


def compare(name, signals, atoms, penalty):
    codes = sf.lasso(signals, atoms, penalty=penalty)
    error = float(np.median(np.linalg.norm(signals - codes @ atoms, axis=1)))
    cells = lasso(signals, atoms, penalty), lasso(signals, atoms, penalty, positive=True)
    cells += bounded_lasso(signals, atoms, error), masked_omp(signals[: len(signals) // 2], atoms)
    row(name, signals.dtype, codes.nnz / len(signals), *cells)


def main():
    print(f"Speed-ups over SPAMS, on {THREADS} threads")
    heading("Features x atoms", "dtype", "Atoms a code", "Lasso", "Positive", "Bound", "Masked OMP")
    patches = real_patches("lytro", 20_000)
    patches = unit_rows(patches[patches.any(axis=1)])
    learned = sf.learn_dictionary(real_patches("train/t91", 100_000), method="ksvd")
    for dtype in np.float32, np.float64:
        compare("64 x 256, patches", patches.astype(dtype), unit_rows(learned).astype(dtype), 0.15)
    rng = np.random.default_rng(0)
    for (n_features, n_atoms), dtype in itertools.product(SHAPES, [np.float32, np.float64]):
        atoms = unit_rows(rng.standard_normal((n_atoms, n_features))).astype(dtype)
        n_signals = min(10_000, 2_000_000 // n_atoms)
        signals = unit_rows(rng.standard_normal((n_signals, n_features))).astype(dtype)
        # The penalty that about 16 atoms pass at first
        penalty = np.quantile(abs(signals[:100] @ atoms.T), 1 - 16 / n_atoms)
        compare(f"{n_features} x {n_atoms}", signals, atoms, float(penalty))


if __name__ == "__main__":
    spams = load_spams()
    warnings.filterwarnings("ignore", ".*did not reach max_error")  # Where atoms are few
    with threadpool_limits(1, "blas"):
        main()
