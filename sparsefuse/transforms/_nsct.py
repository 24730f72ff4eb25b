"""The nonsubsampled contourlet transform (da Cunha, Zhou and Do, 2006)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse._numba.jit import kernel
from sparsefuse._threads import over_rows, thread_count
from sparsefuse.transforms import _nonsubsampled as shared
from sparsefuse.transforms._nonsubsampled import Decomposition, Frame, P, Pyramid, Q

STAGES = 2, 3, 3, 4
check_stages = _checks.counts_up_to(6, lowest=0)

_PYREXC = Pyramid(lambda c: c, analysis=(P, P), synthesis=(Q, Q))
# The "vk" filters' coefficients of 1, t and t**2: [analysis, synthesis][child "+", child "-"].
_SPLITS = np.array([[[0.5, 0.5, 0], [2, -1, -1]], [[2, 1, -1], [0.5, -0.5, 0]]]) / math.sqrt(2)


def nsct(
    image: ArrayLike, stages: Sequence[int] = STAGES, *, n_threads: int | None = None
) -> Decomposition:
    """Split an image of any size by scale and direction, with the "pyrexc" and "vk" filters.

    Parameters
    ----------
    image : array_like of shape (height, width)
        Float32 is transformed in float32, anything else in float64.
    stages : sequence of int
        For each level from coarse to fine, the log2 of its number of directions.

    Returns
    -------
    decomposition : Decomposition
        With w1 along the row index, the first half of a level's bands cover |w1| < |w2|, by slopes
        w1 / w2 falling from 1 to -1. The second half do so for w2 / w1.

    Examples
    --------
    >>> low, levels = nsct(np.eye(20), [1, 3])
    >>> [level.shape for level in levels]
    [(2, 20, 20), (8, 20, 20)]
    >>> np.allclose(inverse_nsct((low, levels)), np.eye(20))
    True
    """
    plane = _checks.float_plane(image)
    stages = check_stages(stages, "stages")
    return contourlets(plane.shape, plane.dtype, stages, thread_count(n_threads)).decompose(plane)


def inverse_nsct(
    decomposition: tuple[ArrayLike, Sequence[ArrayLike]], *, n_threads: int | None = None
) -> NDArray[Any]:
    """Rebuild the image from the result of `nsct`."""
    parts = shared.checked_parts(decomposition)
    if any(len(level).bit_count() != 1 for level in parts.levels):
        raise ValueError("each level's number of directions must be a power of two")
    stages = [len(level).bit_length() - 1 for level in parts.levels]
    frame = contourlets(parts.low.shape, parts.low.dtype, stages, thread_count(n_threads))
    return frame.recompose(parts)


def contourlets(
    shape: Sequence[int], dtype: DTypeLike, stages: Sequence[int], n_threads: int
) -> Frame:
    return Frame(_PYREXC, [WedgeBank(shape, dtype, count) for count in stages], n_threads)


class WedgeBank:
    """A binary tree of splits. Each steers by a function t that is a sum of two separable terms."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, n_stages: int) -> None:
        self.n_stages, self.n_directions, self.dtype = n_stages, 2**n_stages, dtype
        self.frequencies = shared.frequencies(shape)

    def responses(self, n_threads: int, *, synthesis: bool) -> Iterator[NDArray[Any]]:
        for direction in range(self.n_directions):
            path = [direction >> shift & 1 for shift in reversed(range(self.n_stages))]
            yield self._response(path, _SPLITS[int(synthesis), path].astype(self.dtype), n_threads)

    def _response(self, path: list[int], polynomials: NDArray[Any], n_threads: int) -> NDArray[Any]:
        rows, columns = (
            np.ones((len(path), 2, len(each)), self.dtype) for each in self.frequencies
        )
        if path:
            rows[0, 0], columns[0, 1] = (
                np.cos(self.frequencies[0]) / 2,
                -np.cos(self.frequencies[1]) / 2,
            )
            (u, of_u), (v, of_v) = list(zip(self.frequencies, (rows, columns), strict=True))[
                :: 1 - 2 * path[0]
            ]
            slope, reach = 0.0, 1.0
            for stage in range(1, len(path)):  # t = sin(v) sin((u - slope * v) / reach)
                of_u[stage] = np.sin(u / reach), -np.cos(u / reach)
                of_v[stage] = np.sin(v) * [np.cos(slope * v / reach), np.sin(slope * v / reach)]
                reach /= 2
                slope += -reach if path[stage] else reach
        out = np.empty((rows.shape[2], columns.shape[2]), self.dtype)
        over_rows(
            lambda at: _evaluate(rows, columns, polynomials, at.start, out[at]),
            out.shape,
            n_threads,
        )
        return out


@kernel
def _evaluate(
    rows: NDArray[Any],
    columns: NDArray[Any],
    polynomials: NDArray[Any],
    first: int,
    out: NDArray[Any],
) -> None:
    for row in range(len(out)):
        response = out[row]
        response[:] = 1
        for stage in range(len(polynomials)):
            a, b, c = polynomials[stage, 0], polynomials[stage, 1], polynomials[stage, 2]
            one, other = rows[stage, 0, first + row], rows[stage, 1, first + row]
            for column in range(len(response)):
                t = one * columns[stage, 0, column] + other * columns[stage, 1, column]
                response[column] *= a + t * (b + t * c)
