"""OMP beside SPAMS and scikit-learn: `python benchmarks/omp.py [headline] [corners] [drawn]`."""

import sys
import warnings

import numpy as np
from _common import best_times, heading, load_spams, real_patches, row, spams_omp
from sklearn.datasets import load_digits
from sklearn.linear_model import orthogonal_mp
from threadpoolctl import threadpool_limits

import sparsefuse as sf
from sparsefuse.sparse._atoms import unit_rows

DTYPES = "float32", "float64"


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


def speed_up(signals, dictionary, limit, repeats=1):
    ours, theirs = best_times(
        lambda: sf.omp(signals, dictionary, n_nonzero_coefs=limit, n_threads=1),
        lambda: spams_omp(signals, dictionary, limit, 1),
        repeats=repeats,
    )
    return theirs / ours


def problem(n_signals, n_features, n_atoms, limit, dtype, is_coherent=False):
    """Each signal mixes `limit` atoms, with 5% of noise. Coherent atoms lie near a subspace."""
    rng = np.random.default_rng(0)
    atoms = unit_rows(rng.standard_normal((n_atoms, n_features)))
    if is_coherent:
        atoms = unit_rows(rng.random((n_atoms, 4)) @ atoms[:4] + atoms)
    signals = rng.normal(0, 0.05 * np.sqrt(limit / n_features), (n_signals, n_features))
    for _ in range(limit):
        signals += rng.normal(size=(n_signals, 1)) * rng.choice(atoms, n_signals)
    return signals.astype(dtype), atoms.astype(dtype), limit


def corners():
    heading("Signals", "Features x atoms", "Atoms a signal", "Speed-up: float32", "float64")
    shapes = [(2000, 768, 4096, 16), (2000, 768, 4097, 16), (200, 1024, 2048, 256)]
    for n_signals, *shape, limit in [*shapes, (20_000, 256, 50, 8)]:
        ratios = (
            speed_up(*problem(n_signals, *shape, limit, x), 1 + 4 * (shape[1] < 99)) for x in DTYPES
        )
        row(n_signals, "{} x {}".format(*shape), limit, *ratios)
    atoms, digits = np.split(load_digits().data, [1200])
    ratios = (speed_up(digits.astype(x), unit_rows(atoms).astype(x), 10, 9) for x in DTYPES)
    row(f"{len(digits)} digits", "64 x 1200", 10, *ratios)

    signal, atoms, limit = problem(1, 64, 256, 8, np.float64)
    coder = sf.OMPCoder(atoms, n_nonzero_coefs=limit).fit(signal)
    prepared, plain, theirs = best_times(
        lambda: [coder.transform(signal) for _ in range(20)],
        lambda: [sf.omp(signal, atoms, n_nonzero_coefs=limit) for _ in range(20)],
        lambda: [orthogonal_mp(atoms.T, signal[0], n_nonzero_coefs=limit) for _ in range(20)],
        repeats=20,
    )
    heading("One signal, 64 x 256", "Speed-up over scikit-learn")
    row("OMPCoder.transform", theirs / prepared)
    row("omp", theirs / plain)


def drawn(n_shapes=40):
    """Sizes are log-uniform. Signals are as many as keep SPAMS busy for some tenths of a second."""
    rng, ratios = np.random.default_rng(1), []
    heading("Signals", "Features x atoms", "Atoms a signal", "dtype", "Coherent", "Speed-up")
    for index in range(n_shapes):
        sizes = np.exp(rng.uniform(np.log([8, 16, 1]), np.log([2048, 16384, 256])))
        n_features, n_atoms, limit = np.rint(sizes).astype(int).tolist()
        limit = min(limit, n_features // 2, n_atoms // 2)
        n_signals = int(np.clip(1e9 / (n_atoms * (n_features + limit**2)), 200, 100_000))
        kind = DTYPES[index % 2], index % 4 > 1
        ratios.append(speed_up(*problem(n_signals, n_features, n_atoms, limit, *kind)))
        row(n_signals, f"{n_features} x {n_atoms}", limit, *kind, ratios[-1])
    n_low = np.sum(np.less(ratios, 3))
    print(f"\nWorst {min(ratios):.1f}, median {np.median(ratios):.1f}; {n_low} are under 3.")


if __name__ == "__main__":
    load_spams()
    warnings.simplefilter("ignore", RuntimeWarning)  # scikit-learn's, on flat patches
    with threadpool_limits(1):
        for name in sys.argv[1:] or ["headline", "corners", "drawn"]:
            globals()[name]()
