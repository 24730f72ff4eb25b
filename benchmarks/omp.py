"""OMP beside SPAMS and scikit-learn."""

import itertools
import warnings

import numpy as np
from _common import best_times, heading, load_spams, real_patches, row, spams_omp
from sklearn.linear_model import orthogonal_mp
from threadpoolctl import threadpool_limits

import sparsefuse as sf

SHAPES = [(16, 50), (16, 1024), (64, 256), (100, 300), (64, 1024), (256, 50), (256, 1024)]


def headline():
    signals = real_patches("lytro", 100_000)
    dictionary = sf.learn_dictionary(real_patches("train/t91", 100_000), method="sae")
    some, out = signals[:5000], np.empty((500, 256), np.float32)
    one, two, spams_one, spams_two, sklearn, product = best_times(
        lambda: sf.omp(signals, dictionary, n_threads=1),
        lambda: sf.omp(signals, dictionary, n_threads=2),
        lambda: spams_omp(signals, dictionary, 8, 1),
        lambda: spams_omp(signals, dictionary, 8, 2),
        lambda: orthogonal_mp(dictionary.T, some.T, n_nonzero_coefs=8, precompute=True),
        lambda: [np.matmul(block, dictionary.T, out=out) for block in signals.reshape(-1, 500, 64)],
        repeats=9,
    )
    heading("100 000 patches, 64x256, 8 atoms, float32", "us a patch", "sparsefuse's speed-up")
    row("sparsefuse, 1 thread", one * 10, "")
    row("SPAMS, 1 thread", spams_one * 10, spams_one / one)
    row("scikit-learn, 1 thread (5000 patches)", sklearn * 200, sklearn * 20 / one)
    row("the first correlations alone, by BLAS", product * 10, "")
    row("sparsefuse, 2 threads", two * 10, f"{one / two:.3g} over 1 thread")
    row("SPAMS, 2 threads", spams_two * 10, spams_two / two)


def against_spams(signals, dictionary, n_atoms):
    """Return speed-ups with an atom limit, and with the residual that it typically leaves."""
    codes = sf.omp(signals, dictionary, n_nonzero_coefs=n_atoms)
    error = float(np.median(np.linalg.norm(signals - codes @ dictionary, axis=1)))
    times = best_times(
        lambda: sf.omp(signals, dictionary, n_nonzero_coefs=n_atoms, n_threads=1),
        lambda: spams_omp(signals, dictionary, n_atoms, 1),
        lambda: sf.omp(signals, dictionary, n_nonzero_coefs=n_atoms, max_error=error, n_threads=1),
        lambda: spams_omp(signals, dictionary, n_atoms, 1, error),
        repeats=2,
    )
    return f"{times[1] / times[0]:.1f}, {times[3] / times[2]:.1f}"


def against_sklearn(signal, dictionary):
    ours, theirs = best_times(
        lambda: sf.omp(signal, dictionary, n_nonzero_coefs=2),
        lambda: orthogonal_mp(dictionary.T, signal[0], n_nonzero_coefs=2),
        repeats=50,
    )
    return theirs / ours


def grid():
    rng = np.random.default_rng(0)
    heading("Features x atoms", "dtype", "2 atoms", "8 atoms", "32 atoms", "One signal")
    for (n_features, n_atoms), dtype in itertools.product(SHAPES, [np.float32, np.float64]):
        dictionary = rng.standard_normal((n_atoms, n_features), dtype)
        dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
        signals = rng.standard_normal((50_000, n_features), dtype)
        cells = [
            against_spams(signals[: max(20_000_000 // (n_atoms * k), 5000)], dictionary, k)
            if k < n_features
            else ""
            for k in (2, 8, 32)
        ]
        single = against_sklearn(signals[:1], dictionary)
        row(f"{n_features} x {n_atoms}", dtype.__name__, *cells, single)


if __name__ == "__main__":
    load_spams()
    warnings.simplefilter("ignore", RuntimeWarning)  # scikit-learn's, on flat patches
    with threadpool_limits(1):
        headline()
        grid()
