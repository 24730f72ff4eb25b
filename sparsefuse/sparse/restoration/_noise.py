"""Estimating noise."""

import math

import numpy as np

from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.restoration._rebuilding import SIZE, shipped_coder
from sparsefuse.transforms import _patches as patching
from sparsefuse.transforms._patches import Floats

_N_ATOMS = 4
_N_NOISE_PATCHES = 1024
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
    details -= shipped_coder(Limits(_N_ATOMS, 0.0)).approximate(details)
    errors = np.linalg.norm(details, axis=1) / SIZE
    # Noise is clipped near black and white, and absent from a flat background.
    usable = (errors > 0) & (np.abs(means - 0.5) < 0.5 - 2 * errors)
    if usable.sum() < max(16, len(usable) / 8):  # So few may all be edges.
        return 0.0
    return float(np.quantile(errors[usable], 0.1)) / _NOISE_RESIDUAL


def noise_levels(planes: Floats) -> list[float]:
    """Estimate the noise of brightness, and of the differences of colour that follow it."""
    samples = [
        patching.sample_patches(plane, SIZE, 4 * _N_NOISE_PATCHES, np.random.default_rng(0))
        for plane in planes
    ]
    # Only brightness shows where noise was clipped, so all planes borrow its means.
    means = [each.mean(axis=1, keepdims=True) for each in samples]
    return [
        noise_level((patches - own + means[0]).reshape(-1, SIZE, SIZE))
        for patches, own in zip(samples, means, strict=True)
    ]
