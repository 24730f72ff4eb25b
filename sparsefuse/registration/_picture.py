"""A picture to judge an alignment by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._similarity import Matrix, Plane, Pyramid, overlap, similarity
from sparsefuse.transforms._warp import warp

_SIDE, _SQUARE = 800, 80
_EDGE_COLOUR = 1.0, 0.85, 0.0


def fit_picture(
    planes: Sequence[Plane], matrices: Sequence[Matrix], base: int
) -> NDArray[np.uint8]:
    """Give each other plane a row: its edges drawn on the base, and a chequerboard of the two."""
    rows = [
        _row(planes[base], plane, matrix @ np.linalg.inv(matrices[base]))
        for at, (plane, matrix) in enumerate(zip(planes, matrices, strict=True))
        if at != base
    ]
    return np.rint(255 * one_above_another(rows)).astype(np.uint8)


def one_above_another(rows: Sequence[NDArray[Any]]) -> NDArray[Any]:
    width = max(row.shape[1] for row in rows)
    return np.vstack([np.pad(x, [(0, 0), (0, width - x.shape[1]), (0, 0)]) for x in rows])


def _row(base: Plane, other: Plane, matrix: Matrix) -> Plane:
    from skimage.feature import canny

    low, high = overlap(matrix, base.shape, other.shape)
    step = max(*(high - low), 1) / _SIDE
    grid = similarity(step, 0, complex(*low))
    shape = tuple(max(round(side / step), 1) for side in (high - low)[::-1])
    under = _stretched(warp(*Pyramid(base, 1).at(grid), shape)[0])
    over, inside = warp(*Pyramid(other, 1).at(matrix @ grid), shape)
    over = _stretched(over)
    edges = canny(over, 2, 0.8, 0.92, inside, use_quantiles=True)
    is_over = inside & ((np.indices(shape) // _SQUARE).sum(axis=0) % 2 == 1)
    drawn = np.where(edges[..., np.newaxis], _EDGE_COLOUR, under[..., np.newaxis])
    return np.hstack([drawn, np.dstack([np.where(is_over, over, under)] * 3)])


def _stretched(plane: Plane) -> Plane:
    low, high = np.quantile(plane, [0.01, 0.99])
    return ((plane - low) / (high - low or 1)).clip(0, 1)
