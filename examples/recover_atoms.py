"""The K-SVD paper's test (Aharon, Elad and Bruckstein, 2006): find 50 atoms from their mixtures.

Usage: recover_atoms.py [TRIALS]. The paper takes 50.
"""

import sys

import numpy as np

import sparsefuse as sf

N_SIGNALS, N_FEATURES, N_ATOMS, N_MIXED = 1500, 20, 50, 3
N_TRIALS = int(sys.argv[1]) if sys.argv[1:] else 5
NOISE_LEVELS = {"10 dB": 10, "20 dB": 20, "30 dB": 30, "none": np.inf}


def planted(decibels, rng):
    atoms = rng.uniform(-1, 1, (N_ATOMS, N_FEATURES))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    is_mixed = rng.random((N_SIGNALS, N_ATOMS)).argsort(axis=1) < N_MIXED
    clean = (rng.standard_normal(is_mixed.shape) * is_mixed) @ atoms
    return atoms, rng.normal(clean, clean.std() * 10 ** (-decibels / 20))


def n_recovered(method, decibels, seed):
    truth, signals = planted(decibels, np.random.default_rng(seed))
    atoms = sf.learn_dictionary(signals, N_ATOMS, method=method)
    return np.sum(np.abs(truth @ atoms.T).max(axis=1) > 0.99)


print(f"Mean atoms found of {N_ATOMS}\n{'noise':8}", *(f"{x:>6}" for x in NOISE_LEVELS))
recovered = {}
for method in "ksvd", "online", "sae":
    recovered[method] = [
        np.mean([n_recovered(method, level, seed) for seed in range(100, 100 + N_TRIALS)])
        for level in NOISE_LEVELS.values()
    ]
    print(f"{method:8}", *(f"{x:6.1f}" for x in recovered[method]))
