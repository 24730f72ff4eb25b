"""Matching the frames' exposure and white balance, and finding those that got no light."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.methods._base import Plane

_GAMMA = 2.2
_BLOCK = 16  # In samples, which are every other pixel
_USABLE = 0.02, 0.95
_STEADY = 0.002  # A block that varies less than this between frames counts no more.
_AGREEING, _LEAST_BLOCKS = 0.8, 24
_LEAST_GAIN, _MOST_GAIN = 0.002, 0.35  # As logarithms; the second is about a stop.


def gains_of(samples: Sequence[Plane]) -> NDArray[np.float32]:
    """Return each frame's factor for each channel, which brings it to the stack's median.

    Defocus moves light about but loses none, so blocks' mean light shows a frame's exposure.
    A frame is changed only if most blocks agree: a confocal section is just a different picture.
    """
    levels = np.array([_block_levels(each) for each in samples])
    return np.exp(np.transpose([-_excess(each) for each in np.moveaxis(levels, 2, 0)]), dtype="f4")


def _block_levels(pieces: Plane) -> Plane:
    """From (n_pieces, height, width, n_channels) to (n_blocks, n_channels)."""
    light = pieces**_GAMMA
    for axis in 1, 2:
        count = max(light.shape[axis] // _BLOCK, min(light.shape[axis] // 8, 2), 1)
        blocks = np.array_split(light, count, axis)
        light = np.stack([block.mean(axis) for block in blocks], axis)
    return light.reshape(-1, light.shape[-1]) ** (1 / _GAMMA)


def _excess(levels: Plane) -> NDArray[Any]:
    """From (n_frames, n_blocks) to how much brighter than usual each frame is, as a logarithm."""
    usual = np.median(levels, axis=0)
    is_usable = (usual > _USABLE[0]) & (usual < _USABLE[1])
    if is_usable.sum() < _LEAST_BLOCKS:
        return np.zeros(len(levels))
    ratios = np.log(levels[:, is_usable] / usual[is_usable] + 1e-6)
    for _ in range(3):
        excess = np.median(ratios, axis=1, keepdims=True)
        ratios -= np.median(ratios - excess, axis=0)
    for _ in range(3):  # Blocks that defocus hardly changes say most.
        misses = np.abs(ratios - excess)
        weights = 1 / (misses**2 + np.mean(misses, axis=0) ** 2 + _STEADY**2)
        excess = np.average(ratios, axis=1, weights=weights, keepdims=True)
    ratios, excess = ratios - np.median(excess), (excess - np.median(excess))[:, 0]
    agrees = np.abs(ratios - excess[:, np.newaxis]) < np.abs(excess[:, np.newaxis])
    is_sure = (
        np.average(agrees, axis=1, weights=1 / (np.mean(misses, axis=0) + _STEADY)) > _AGREEING
    )
    return excess * (is_sure & (abs(excess) > _LEAST_GAIN) & (abs(excess) < _MOST_GAIN))


def dim_frames(samples: Sequence[Plane]) -> dict[int, float]:
    """Find frames whose noise might pass for detail in smooth areas, as after a missed flash.

    Nearly all of such a frame is darker than the others' background. With each comes the most that
    its brightest spot can be, unless it holds something of its own.
    """
    middles, tops = np.transpose([np.quantile(x.ravel()[::7], [0.5, 0.99]) for x in samples])
    dark = np.quantile(middles, 0.5, method="higher") / 3
    return {int(at): min(dark, 2 * tops[at]) for at in np.flatnonzero(tops < dark)}
