"""Telling what kind of sources we have."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse.methods._base import Plane

_CELLS = 16
_DARK = 0.08
_CONTRAST_FLOOR = 0.01

# On 30 real focus sets the structure differs by at most 0.49; on 54 others, by at least 0.76.
_MAX_STRUCTURE_DIFFERENCE = 0.62
# Lets through stacks too shifted to match in structure. The others differ by at least 0.51.
_MAX_LAYOUT_DIFFERENCE = 0.3


def thumbnail(plane: Plane) -> NDArray[np.float64]:
    """Average the plane into cells so large that defocus hardly changes them."""
    counts = [min(_CELLS, side) for side in plane.shape]
    rows, columns = (
        np.arange(n + 1) * side // n for n, side in zip(counts, plane.shape, strict=True)
    )
    strips = [np.einsum("ij->j", plane[top:bottom]) for top, bottom in itertools.pairwise(rows)]
    return np.add.reduceat(strips, columns[:-1], axis=1) / np.outer(np.diff(rows), np.diff(columns))


def task_of(thumbnails: Sequence[NDArray[np.float64]]) -> str:
    """Focus sources look alike once blurred; medical slices lie on a black background."""
    brightest = np.max(thumbnails, axis=0)
    # A shared black background would make any two slices look alike.
    content = brightest >= _DARK * brightest.max()
    cells = np.array(thumbnails) / (brightest.max() or 1)
    structures = cells - _blurred(cells)
    alike = [
        _difference(structures[[*pair]][:, content]) < _MAX_STRUCTURE_DIFFERENCE
        or _difference(cells[[*pair]][:, content]) < _MAX_LAYOUT_DIFFERENCE
        for pair in itertools.combinations(range(len(cells)), 2)
    ]
    if np.mean(alike) > 0.5:
        return "focus"
    border = np.concatenate([content[0], content[-1], content[:, 0], content[:, -1]])
    return "medical" if border.mean() < 0.6 else "infrared"


def _blurred(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    padded = np.pad(cells, [(0, 0), (1, 1), (1, 1)], "edge")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _difference(pair: NDArray[np.float64]) -> float:
    """Return 0 for equal signals, and about 1 for unrelated ones."""
    return float(np.std(pair[0] - pair[1]) / np.sqrt(pair.var(axis=1).sum() + _CONTRAST_FLOOR**2))
