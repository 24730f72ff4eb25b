"""Telling, before any search, a volume that has no anatomy to match."""

import math

import numpy as np

from sparsefuse.image import Image
from sparsefuse.registration.volumes._space import shape_of

_LEAST_SIDE, _LEAST_VOXELS = 8, 2**14
_N_SLICES = 12
_SPARSE = 0.03  # Of the voxels
_SMOOTH = 0.02  # Of the variance
_AIR = -1100, -900  # In Hounsfield units


def is_too_small(volume: Image) -> bool:
    return min(shape_of(volume)) < _LEAST_SIDE or math.prod(shape_of(volume)) < _LEAST_VOXELS


def is_anatomy(volume: Image) -> bool:
    """It is not if it is a mask, a few spots, noise, a blur, or a map of statistics."""
    if volume.metadata.is_statistic:
        return False
    time = tuple(length // 2 for length in volume.outer_shape[:-1])
    depths = np.linspace(0, volume.length("Z") - 1, _N_SLICES).round().astype(int).tolist()
    step = max(min(volume.shape) // 128, 1)
    slices = [np.atleast_3d(volume.at((*time, z)).to_array())[::step, ::step, :3] for z in depths]
    voxels = np.ma.filled(np.ma.stack(slices).astype(float), np.nan).mean(axis=3)
    voxels[np.isinf(voxels)] = np.nan
    values = voxels[np.isfinite(voxels)]
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3 or len(values) - counts.max() < _SPARSE * voxels.size:
        return False
    spread, lag = values.var() * len(values), max(voxels.shape[2] // 24, 1)
    is_noise = np.nansum(np.diff(voxels) ** 2) > 1.6 * spread  # White noise gives 2.
    bends = sum(np.nansum(np.diff(voxels[:, ::lag, ::lag], 2, axis) ** 2) for axis in (1, 2))
    if is_noise or bends * lag**2 < _SMOOTH * spread:
        return False
    # A map's negative values are a tail, where a scan's are its background.
    low, high = np.quantile(values, [0.0005, 0.9995])
    is_signed = low < -0.1 * high and np.mean(values < low / 2) < 0.05
    return bool(not is_signed or volume.metadata.modality == "CT" or _AIR[0] < low < _AIR[1])
