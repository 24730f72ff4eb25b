"""The standard fixed dictionary."""

import math

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks


def dct_dictionary(patch_size: int = 8, n_atoms: int = 256) -> NDArray[np.float64]:
    """Return the overcomplete DCT of Aharon, Elad and Bruckstein (2006), as unit-norm rows.

    `n_atoms` must be a square. The first atom is constant; the others have zero mean.
    """
    n_waves = math.isqrt(_checks.positive_int(n_atoms, "n_atoms"))
    if n_waves**2 != n_atoms or _checks.positive_int(patch_size, "patch_size") < 2:
        raise ValueError("n_atoms must be a square, and patch_size at least 2")
    waves = np.cos(np.outer(np.arange(n_waves), np.arange(patch_size)) * np.pi / n_waves)
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves).astype(np.float64)
