"""Burt and Adelson's (1983) two steps, with the five-tap binomial filter and mirrored borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel, subroutine
from sparsefuse._threads import over_rows
from sparsefuse.transforms._filters import mirror

_4, _6, _64TH, _256TH = (np.float32(each) for each in (4, 6, 1 / 64, 1 / 256))


def even_sided(image: NDArray[Any]) -> NDArray[Any]:
    """Mirror in a last row and column as needed. `np.pad` costs more than a small level's work."""
    height, width = image.shape
    if height % 2 == width % 2 == 0:
        return image
    out = np.empty((height + height % 2, width + width % 2), image.dtype)
    out[:height, :width] = image
    out[height:, :width] = image[max(height - 2, 0)]
    out[:, width:] = out[:, max(width - 2, 0), np.newaxis]
    return out


def reduce(image: NDArray[Any], n_threads: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Blur an image, as if it were `even_sided`, and keep every other row and column."""
    image = np.ascontiguousarray(image)
    if out is None:
        out = np.empty(halved_shape(image.shape), image.dtype)

    def fill(rows: slice) -> None:
        _reduce(image, rows.start, rows.stop, np.empty((3, image.shape[1] + 5), image.dtype), out)

    over_rows(fill, out.shape, n_threads)
    return out


def halved_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return *shape[:-2], (shape[-2] + 1) // 2, (shape[-1] + 1) // 2


def expand(
    image: NDArray[Any],
    n_threads: int,
    out: NDArray[Any] | None = None,
    *,
    onto: NDArray[Any] | None = None,
    gain: float = 1,
    top: int = 0,
) -> NDArray[Any]:
    """Interpolate to twice the size, or to as much of that as `out` holds from row `top` on.

    With `onto`, which has the result's shape and may be `out`, add `gain` times that to it.
    """
    image = np.ascontiguousarray(image)
    height, width = image.shape
    if out is None:
        out = np.empty((2 * height, 2 * width) if onto is None else onto.shape, image.dtype)
    base, factor = out[:0] if onto is None else np.ascontiguousarray(onto), image.dtype.type(gain)

    def fill(rows: slice) -> None:
        lines = np.empty((2, 2 * width + 2), image.dtype)
        _expand(image, top + rows.start, base[rows], factor, lines, out[rows])

    over_rows(fill, out.shape, n_threads)
    return out


@kernel
def _reduce(
    image: NDArray[Any], first: int, stop: int, lines: NDArray[Any], out: NDArray[Any]
) -> None:
    use_widest_vectors()
    height, width = image.shape
    line, evens, odds = lines[0], lines[1], lines[2]
    for row in range(first, stop):
        a, b = image[_padded(2 * row - 2, height)], image[_padded(2 * row - 1, height)]
        d, e = image[_padded(2 * row + 1, height)], image[_padded(2 * row + 2, height)]
        c, result = image[2 * row], out[row]
        for x in range(width):
            line[x + 2] = (a[x] + e[x]) + _4 * (b[x] + d[x]) + _6 * c[x]
        for x in -2, -1, width, width + 1:
            line[x + 2] = line[_padded(x, width) + 2]
        for x in range(len(result) + 2):  # Filtering with a stride would not use vectors well.
            evens[x], odds[x] = line[2 * x], line[2 * x + 1]
        for x in range(len(result)):
            outer, inner = evens[x] + evens[x + 2], odds[x] + odds[x + 1]
            result[x] = (outer + _4 * inner + _6 * evens[x + 1]) * _256TH


@inlined
def _padded(index: int, length: int) -> int:
    """Mirror an index at the ends of the `even_sided` image, and from there into the image."""
    return mirror(mirror(index, length + length % 2), length)


@kernel
def _expand(
    image: NDArray[Any],
    top: int,
    onto: NDArray[Any],
    gain: Any,
    lines: NDArray[Any],
    out: NDArray[Any],
) -> None:
    use_widest_vectors()
    line, doubled, width = lines[0], lines[1], out.shape[1]
    for row in range(len(out)):
        expand_row(image, top + row, line, doubled)
        if len(onto):
            base = onto[row]
            for x in range(width):
                doubled[x] = base[x] + gain * doubled[x]
        result = out[row]
        for x in range(width):  # Apart, as arrays that overlap would not use vectors.
            result[x] = doubled[x]


@subroutine
def expand_row(image: NDArray[Any], row: int, line: NDArray[Any], out: NDArray[Any]) -> None:
    """Mirroring the zero-filled image repeats the last sample, but not the first.

    `line` is scratch, two longer than the image is wide.
    """
    use_widest_vectors()
    height, width = image.shape
    above, level = image[mirror(row // 2 - 1, height)], image[row // 2]
    below = image[min(row // 2 + 1, height - 1)]
    if row % 2:
        for x in range(width):
            line[x + 1] = _4 * (level[x] + below[x])
    else:
        for x in range(width):
            line[x + 1] = (above[x] + below[x]) + _6 * level[x]
    line[0], line[width + 1] = line[mirror(-1, width) + 1], line[width]
    for x in range(width):
        before, here, after = line[x], line[x + 1], line[x + 2]
        out[2 * x] = ((before + after) + _6 * here) * _64TH
        out[2 * x + 1] = _4 * (here + after) * _64TH
