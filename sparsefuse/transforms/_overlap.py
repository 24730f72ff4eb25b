"""Rebuilding planes from overlapping patches, of which only a tile's worth exist at a time."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, spans
from sparsefuse.transforms import _patches as patching
from sparsefuse.transforms._patches import Floats

Rebuilt = tuple[Floats | None, Floats]
"""One new plane's mean-removed patches, or None if they are flat, and their means."""

_VALUES_PER_TILE = 2**19


def average_patches(
    planes: Sequence[Floats],
    size: int,
    stride: int,
    rebuild: Callable[[Floats, Floats], Sequence[Rebuilt]],
    n_threads: int,
    *,
    where: NDArray[np.bool_] | None = None,
    activity: str = "",
) -> Floats:
    """Make new planes of what `rebuild` makes of `centred_patches`. An `activity` shows progress.

    Tiles are fixed and added in order, so the result does not depend on the threads. With
    `where`, which must be true somewhere, the result holds only at those pixels.
    """
    height, width = planes[0].shape
    tops, lefts = patching.origins((height, width), size, stride)
    padded = [patching.pad_to_patch(plane, size) for plane in planes]

    def rebuild_tile(tile: tuple[slice, slice]) -> tuple[int, int, Floats]:
        rows, columns = tops[tile[0]], lefts[tile[1]]
        layers = rebuild(*patching.centred_patches(padded, rows, columns, size))

        top, left = rows[0], columns[0]
        rows, columns = rows - top, columns - left
        sums = np.zeros((len(layers), rows[-1] + size, columns[-1] + size), np.float32)
        for (details, means), layer in zip(layers, sums, strict=True):
            if details is not None:
                patching.scatter(details, rows, columns, size, layer)
            patching.spread(means, rows, columns, size, layer)
        return top, left, sums

    side = max(math.isqrt(_VALUES_PER_TILE // (len(planes) * size**2)), 8)
    tiles = list(itertools.product(spans(len(tops), side), spans(len(lefts), side)))
    if where is not None:
        tiles = [
            (y, x) for y, x in tiles if where[_reach(tops[y], size), _reach(lefts[x], size)].any()
        ]
    total = np.zeros(0, np.float32)
    results = map_blocks(rebuild_tile, tiles, n_threads)
    for top, left, sums in track(results, activity, len(tiles)) if activity else results:
        if not total.size:
            total = np.zeros((len(sums), *padded[0].shape), np.float32)
        total[:, top : top + sums.shape[1], left : left + sums.shape[2]] += sums
    patching.divide_by_coverage(total, tops, lefts, size)
    return total[:, :height, :width]


def _reach(starts: NDArray[np.int64], size: int) -> slice:
    return slice(starts[0], starts[-1] + size)
