"""One pyramid level's soft choice between sources, a row at a time so that it stays in cache."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.powers import exp2, log2
from sparsefuse._threads import over_rows
from sparsefuse.methods._base import Plane

_FLOOR = np.float32(1e-8)
_SPARSE_SHARE = np.float32(0.6)  # Of the finest level's saliency
_HALF, _ONE, _SIXTEENTH = (np.float32(each) for each in (0.5, 1, 1 / 16))


class Level(NamedTuple):
    hardness: float
    """A source's weight is its saliency to this power."""
    edges: float
    """The share of saliency that comes from the finest gradients, rather than this level's band."""
    contrast: float = 1.0
    """How far the result moves from the sources' mean band, relative to the weighted one."""
    context: float = 0.0
    """Doublings of weight for the source that won the coarser level, lest signs cancel."""
    light: float = 0.0
    """Doublings of weight from a black source to a white one."""


class Activities(NamedTuple):
    """A row of pixels has the mean of two of these rows."""

    rows: Plane
    """Of shape (n_sources, n_rows, width)."""
    first: NDArray[np.intp]
    last: NDArray[np.intp]


NO_ACTIVITIES = Activities(np.zeros((0, 0, 0), np.float32), *np.zeros((2, 0), np.intp))


def add_chosen(
    fused: Plane,
    bands: Plane,
    seen: Plane,
    gradients: Plane,
    activities: Activities,
    leanings: Plane,
    level: Level,
    n_threads: int,
) -> None:
    """Add `bands`, weighed by the saliency of `seen`. `gradients` has the level's true shape.

    Any `leanings` are added to the weights' logarithms, and then replaced by the weights.
    """
    n_sources, height, width = gradients.shape
    settings = tuple(map(np.float32, level[:3]))

    def add(rows: slice) -> None:
        scores, lines = np.empty((n_sources, width), "f4"), np.empty((4, width + 2), "f4")
        inputs = bands, seen, gradients, activities, leanings, settings
        _add_chosen(*inputs, rows.start, rows.stop, scores, lines, fused)

    over_rows(add, (height, width), n_threads)


@kernel
def _add_chosen(
    bands: Plane,
    seen: Plane,
    gradients: Plane,
    activities: Activities,
    leanings: Plane,
    settings: tuple[Any, Any, Any],
    first: int,
    stop: int,
    scores: Plane,
    lines: Plane,
    fused: Plane,
) -> None:
    use_widest_vectors()
    n_sources, height, width = gradients.shape
    hardness, edges, contrast = settings
    own, steep, top, total = lines[0], lines[1], lines[2], lines[3]
    for row in range(first, stop):
        above, below = max(row - 1, 0), min(row + 1, height - 1)
        top[:], total[:] = -np.inf, 0
        for source in range(n_sources):
            a, b, c = seen[source, above], seen[source, row], seen[source, below]
            for x in range(width):
                own[x + 1] = (a[x] * a[x] + c[x] * c[x]) + (b[x] + b[x]) * b[x]
            a, b, c = gradients[source, above], gradients[source, row], gradients[source, below]
            for x in range(width):
                steep[x + 1] = (a[x] + c[x]) + (b[x] + b[x])
            own[0], own[width + 1], steep[0], steep[width + 1] = (
                own[1],
                own[width],
                steep[1],
                steep[width],
            )
            score = scores[source]
            for x in range(width):
                of_band, of_edges = _log_of_smoothed(own, x), _log_of_smoothed(steep, x)
                score[x] = of_band + edges * (of_edges - of_band)
            if len(activities.rows):
                rows = activities.rows[source]
                a, b = rows[activities.first[row]], rows[activities.last[row]]
                for x in range(width):
                    score[x] += _SPARSE_SHARE * (log2(_HALF * (a[x] + b[x]) + _FLOOR) - score[x])
            for x in range(width):
                score[x] *= hardness
            if len(leanings):
                leaning = leanings[source, row]
                for x in range(width):
                    score[x] += leaning[x]
            for x in range(width):
                top[x] = max(top[x], score[x])
        for source in range(n_sources):
            weights = scores[source]
            for x in range(width):
                weights[x] = exp2(weights[x] - top[x])
                total[x] += weights[x]
        for x in range(width):
            total[x] = _ONE / total[x]
        out, even = fused[row], (_ONE - contrast) / np.float32(n_sources)
        for source in range(n_sources):
            band, weights = bands[source, row], scores[source]
            for x in range(width):
                weights[x] *= total[x]
                out[x] += band[x] * (contrast * weights[x] + even)
            if len(leanings):
                leaning = leanings[source, row]
                for x in range(width):
                    leaning[x] = weights[x]


@inlined
def _log_of_smoothed(line: Plane, x: int) -> Any:
    return log2(((line[x] + line[x + 2]) + (line[x + 1] + line[x + 1])) * _SIXTEENTH + _FLOOR)
