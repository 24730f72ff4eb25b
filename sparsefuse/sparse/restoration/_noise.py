"""Estimating noise."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.restoration._rebuilding import SIZE, shipped_coder
from sparsefuse.transforms import _patches as patching
from sparsefuse.transforms._patches import Floats

_N_ATOMS = 4
_N_NOISE_PATCHES, _N_QUARTETS = 1024, 4096
_PLAIN_SHARE = 0.1
# The tenth percentile of the residual's RMS, for white noise of unit deviation.
_NOISE_RESIDUAL = 0.673


def noise_level(pieces: Floats) -> float:
    """Estimate the noise's deviation from what four atoms leave of the pieces' plainest patches."""
    pieces = patching.pad_to_patch(pieces, SIZE)
    n_pieces, height, width = pieces.shape
    count = math.ceil(math.sqrt(_N_NOISE_PATCHES / n_pieces))
    tops, lefts = (
        np.unique(np.linspace(0, side - SIZE, count, dtype=np.int64)) for side in (height, width)
    )
    tops = np.add.outer(height * np.arange(n_pieces), tops).ravel()
    (details,), (means,) = patching.centred_patches([pieces.reshape(-1, width)], tops, lefts, SIZE)
    errors = _errors(details)
    return _deviation(errors, _is_usable(errors, means))


def noise_levels(planes: Floats, mixing: Floats) -> list[float]:
    """Estimate the noise of brightness, and of any differences of colour that follow it.

    This takes more patches than `noise_level`, and leaves out those amid texture. `mixing` made the
    planes from the channels.
    """
    samples = np.array([_sample_quartets(plane) for plane in planes])
    means = samples.mean(axis=3)
    channels = np.tensordot(np.linalg.inv(mixing), means, 1)
    room = (0.5 - np.abs(channels - 0.5)).min(axis=0) * np.linalg.norm(mixing[0])
    levels = []
    for details in samples - means[..., np.newaxis]:
        errors = _errors(details.reshape(-1, SIZE**2)).reshape(-1, 4)
        usable = chosen = _is_usable(errors, means[0])
        if usable.any():
            # A strong colour clips one channel's noise. If most patches have one, take the weakest.
            chosen = usable & (room >= min(2 * np.median(errors[usable]), np.median(room[usable])))
            # To choose patches by their own errors would favour weak draws of noise.
            around = errors.sum(axis=1, keepdims=True) - errors
            chosen &= around <= np.quantile(around[chosen], _PLAIN_SHARE)
        levels.append(_deviation(errors, usable, chosen))
    return levels


def _sample_quartets(plane: Floats) -> Floats:
    """Return patches in blocks of 2 x 2, of shape (n_blocks, 4, SIZE**2)."""
    blocks = patching.sample_patches(plane, 2 * SIZE, _N_QUARTETS, np.random.default_rng(0))
    return blocks.reshape(-1, 2, SIZE, 2, SIZE).swapaxes(2, 3).reshape(-1, 4, SIZE**2)


def _errors(details: Floats) -> Floats:
    """Return the RMS of what a few atoms leave of each patch."""
    fits = shipped_coder(Limits(_N_ATOMS, 0.0)).approximate(details)
    return np.linalg.norm(details - fits, axis=1) / SIZE


def _is_usable(errors: Floats, means: Floats) -> NDArray[np.bool_]:
    """Noise is clipped near black and white, and absent from a flat background."""
    return (errors > 0) & (np.abs(means - 0.5) < 0.5 - 2 * errors)


def _deviation(errors: Floats, usable: NDArray[np.bool_], chosen: Any = True) -> float:
    if usable.sum() < max(16, usable.size / 8):  # So few may all be edges.
        return 0.0
    return float(np.quantile(errors[usable & chosen], 0.1)) / _NOISE_RESIDUAL
