"""Burt and Adelson's (1983) two steps, with the five-tap binomial filter and mirrored borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.jit import kernel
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


def reduce(image: NDArray[Any], n_threads: int) -> NDArray[Any]:
    """Blur an `even_sided` image and keep every other row and column."""
    out = np.empty((image.shape[0] // 2, image.shape[1] // 2), image.dtype)

    def fill(rows: slice) -> None:
        _reduce(image, rows.start, rows.stop, np.empty(image.shape[1] + 4, image.dtype), out)

    over_rows(fill, out.shape, n_threads)
    return out


def expand(image: NDArray[Any], n_threads: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Interpolate to twice the size."""
    image = np.ascontiguousarray(image)
    if out is None:
        out = np.empty((2 * image.shape[0], 2 * image.shape[1]), image.dtype)

    def fill(rows: slice) -> None:
        _expand(image, rows.start, rows.stop, np.empty(image.shape[1] + 2, image.dtype), out)

    over_rows(fill, out.shape, n_threads)
    return out


@kernel
def _reduce(
    image: NDArray[Any], first: int, stop: int, line: NDArray[Any], out: NDArray[Any]
) -> None:
    height, width = image.shape
    for row in range(first, stop):
        a, b = image[mirror(2 * row - 2, height)], image[mirror(2 * row - 1, height)]
        c, d, e = image[2 * row], image[2 * row + 1], image[mirror(2 * row + 2, height)]
        for x in range(width):
            line[x + 2] = (a[x] + e[x]) + _4 * (b[x] + d[x]) + _6 * c[x]
        line[0], line[1], line[width + 2] = line[mirror(-2, width) + 2], line[3], line[width]
        result = out[row]
        for x in range(len(result)):
            outer, inner = line[2 * x] + line[2 * x + 4], line[2 * x + 1] + line[2 * x + 3]
            result[x] = (outer + _4 * inner + _6 * line[2 * x + 2]) * _256TH


@kernel
def _expand(
    image: NDArray[Any], first: int, stop: int, line: NDArray[Any], out: NDArray[Any]
) -> None:
    """Mirroring the zero-filled image repeats the last sample, but not the first."""
    height, width = image.shape
    for row in range(first, stop):
        above, level = image[mirror(row // 2 - 1, height)], image[row // 2]
        below = image[min(row // 2 + 1, height - 1)]
        if row % 2:
            for x in range(width):
                line[x + 1] = _4 * (level[x] + below[x])
        else:
            for x in range(width):
                line[x + 1] = (above[x] + below[x]) + _6 * level[x]
        line[0], line[width + 1] = line[mirror(-1, width) + 1], line[width]
        result = out[row]
        for x in range(width):
            before, here, after = line[x], line[x + 1], line[x + 2]
            result[2 * x] = ((before + after) + _6 * here) * _64TH
            result[2 * x + 1] = _4 * (here + after) * _64TH
