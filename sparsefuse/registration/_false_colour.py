"""Undoing an unknown colour scale, whose luma may rise and fall as the value only rises."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_N_CELLS = 16  # On each axis of the colour cube
_COMMON = 0.98  # The share of pixels whose colours trace the scale
_MAX_STRAY = 0.05


def scale_positions(rgb: NDArray[Any]) -> NDArray[np.float32] | None:
    """Return how far along the scale each pixel lies, from either end; None if there is no scale.

    A scale is a curve through the colour cube: the longest path in the colours' spanning tree.
    """
    from scipy import spatial
    from scipy.sparse import csgraph

    pixels = np.nan_to_num(rgb.reshape(-1, 3).astype(np.float32), posinf=0, neginf=0)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    if np.ptp(pixels, axis=1).max() < _MAX_STRAY:  # Grey needs no undoing.
        return None
    cells = np.minimum(pixels * _N_CELLS, _N_CELLS - 1).astype(int) @ _N_CELLS ** np.arange(3)
    counts = np.bincount(cells)
    order = np.argsort(-counts, kind="stable")
    background, shares = order[0], np.cumsum(counts[order[1:]])
    if not shares.any():
        return None
    common = order[: shares.searchsorted(_COMMON * shares[-1]) + 2]
    colours = np.transpose([np.bincount(cells, each)[common] / counts[common] for each in pixels.T])

    tree = csgraph.minimum_spanning_tree(spatial.distance.cdist(colours, colours))
    start = csgraph.dijkstra(tree, directed=False, indices=0).argmax()
    lengths, previous = csgraph.dijkstra(tree, False, start, return_predecessors=True)
    path = [lengths.argmax()]
    while path[0] != start:
        path.insert(0, previous[path[0]])
    steps = np.linspace(0, lengths.max(), 256)
    curve = np.transpose([np.interp(steps, lengths[path], each) for each in colours[path].T])
    strays, positions = spatial.KDTree(curve).query(pixels)
    if np.quantile(strays[cells != background], 0.9) > _MAX_STRAY:
        return None
    return (positions / 255).astype(np.float32).reshape(rgb.shape[:2])
