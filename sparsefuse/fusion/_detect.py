"""Telling what kind of sources we have."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._tasks import Task
from sparsefuse.image import Layer, Window
from sparsefuse.image._luma import luma
from sparsefuse.methods._base import Plane

_N_SOURCES = 8
_CELLS = 16
_DARK = 0.08
_CONTRAST_FLOOR = 0.01

# On 30 real focus sets the structure differs by at most 0.49; on 54 others, by at least 0.76.
_MAX_STRUCTURE_DIFFERENCE = 0.62
# Lets through stacks too shifted to match in structure. The others differ by at least 0.51.
_MAX_LAYOUT_DIFFERENCE = 0.3


def _thumbnail(plane: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    """Average the plane into cells so large that defocus hardly changes them."""
    n_rows, n_columns = counts
    height, width = plane.shape
    per_cell = min(-(-height // n_rows), 8)  # Eight rows of a cell are enough.
    sampled = plane[(2 * np.arange(n_rows * per_cell) + 1) * height // (2 * n_rows * per_cell)]
    strips = np.einsum("ijk->ik", sampled.reshape(n_rows, per_cell, width))
    edges = np.arange(n_columns + 1) * width // n_columns
    return np.add.reduceat(strips, edges[:-1], axis=1) / (per_cell * np.diff(edges))


def detected_task(overviews: Sequence[Layer], windows: Sequence[Window]) -> Task:
    """Focus sources look alike once blurred; medical slices lie on a black background."""
    few = slice(None, None, -(-len(overviews) // _N_SOURCES))
    planes = _common_parts(overviews[few], windows[few])
    smallest = np.min([plane.shape for plane in planes], axis=0)
    fine = np.array([_thumbnail(plane, np.minimum(smallest, 4 * _CELLS)) for plane in planes])
    pairs = list(itertools.combinations(fine, 2))
    if np.mean([_are_alike(*x) or _are_alike(*_shifted_together(*x)) for x in pairs]) > 0.5:
        return Task.FOCUS
    content = _content(fine)
    border = np.concatenate([content[0], content[-1], content[:, 0], content[:, -1]])
    return Task.MEDICAL if border.mean() < 0.5 else Task.INFRARED


def _common_parts(layers: Sequence[Layer], windows: Sequence[Window]) -> list[Plane]:
    """Return the layers' luma, each flat wherever any has no data."""
    planes = [luma(x.pixels, window) for x, window in zip(layers, windows, strict=True)]
    masks = [layer.opacity > 0 for layer in layers if layer.opacity is not None]
    if masks and len({x.shape for x in planes}) == 1 and (seen := np.all(masks, axis=0)).any():
        return [np.where(seen, plane, plane[seen].mean()) for plane in planes]
    return planes


def _content(thumbnails: NDArray[np.float64]) -> NDArray[np.bool_]:
    brightest = thumbnails.max(axis=0)
    return brightest >= _DARK * brightest.max()


def _are_alike(*pair: NDArray[np.float64]) -> bool:
    cells = np.array([_thumbnail(each, np.minimum(each.shape, _CELLS)) for each in pair])
    cells /= cells.max() or 1
    content = _content(cells)  # A shared black background would make any two slices look alike.
    return (
        _difference((cells - _blurred(cells))[:, content]) < _MAX_STRUCTURE_DIFFERENCE
        or _difference(cells[:, content]) < _MAX_LAYOUT_DIFFERENCE
    )


def _shifted_together(*pair: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Crop both to where they overlap at the best small shift, as for a hand-held stack."""
    first, second = np.fft.rfft2(pair - _blurred(_blurred(np.array(pair))))
    scores = np.fft.irfft2(first * second.conj(), pair[0].shape)
    steps = [np.arange(-(side // 8), side // 8 + 1) for side in scores.shape]
    near = scores[np.ix_(*steps)]
    down, across = (
        each[at]
        for each, at in zip(steps, np.unravel_index(near.argmax(), near.shape), strict=True)
    )
    return [
        image[max(y, 0) : len(image) + min(y, 0), max(x, 0) : image.shape[1] + min(x, 0)]
        for image, y, x in ((pair[0], down, across), (pair[1], -down, -across))
    ]


def _blurred(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    padded = np.pad(cells, [(0, 0), (1, 1), (1, 1)], "edge")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _difference(pair: NDArray[np.float64]) -> float:
    """Return 0 for equal signals, and about 1 for unrelated ones."""
    return float(np.std(pair[0] - pair[1]) / np.sqrt(pair.var(axis=1).sum() + _CONTRAST_FLOOR**2))
