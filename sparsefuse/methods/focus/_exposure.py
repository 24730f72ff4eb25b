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
    for side in pieces.shape[1:3]:
        count = max(side // _BLOCK, min(side // 8, 2), 1)
        blocks = np.array_split(np.ascontiguousarray(light), count, 1)
        light = np.stack([block.mean(1) for block in blocks], 2)
    return light.reshape(-1, light.shape[-1]) ** (1 / _GAMMA)


def _median(values: NDArray[Any], axis: int = 0) -> NDArray[Any]:
    """Keep the axis. For so few values, `np.median` takes several times as long."""
    ordered, count = np.sort(values, axis), values.shape[axis]
    return (ordered.take([(count - 1) // 2], axis) + ordered.take([count // 2], axis)) / 2


def _excess(levels: Plane) -> NDArray[Any]:
    """From (n_frames, n_blocks) to how much brighter than usual each frame is, as a logarithm."""
    usual = _median(levels)[0]
    is_usable = (usual > _USABLE[0]) & (usual < _USABLE[1])
    if is_usable.sum() < _LEAST_BLOCKS:
        return np.zeros(len(levels))
    ratios = np.log(levels[:, is_usable] / usual[is_usable] + 1e-6)
    for _ in range(3):
        excess = _median(ratios, axis=1)
        ratios -= _median(ratios - excess)
    for _ in range(3):  # Blocks that defocus hardly changes say most.
        misses = np.abs(ratios - excess)
        weights = 1 / (misses**2 + np.mean(misses, axis=0) ** 2 + _STEADY**2)
        excess = np.average(ratios, axis=1, weights=weights, keepdims=True)
    ratios, excess = ratios - _median(excess), (excess - _median(excess))[:, 0]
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
    ordered = (np.sort(x.ravel()[::7]) for x in samples)  # Quicker than selecting several
    middles, tops = np.transpose([np.quantile(x, [0.5, 0.99]) for x in ordered])
    dark = np.quantile(middles, 0.5, method="higher") / 3
    return {int(at): min(dark, 2 * tops[at]) for at in np.flatnonzero(tops < dark)}
