"""Resampling by a 3 x 3 matrix, with Catmull-Rom interpolation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._regions import Region, whole
from sparsefuse._threads import over_rows


def warp(
    image: NDArray[Any],
    matrix: NDArray[Any],
    shape: tuple[int, ...],
    n_threads: int = 1,
    places: tuple[Region, Region] | None = None,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Sample `image` at `matrix @ (x, y, 1)`. Also return where that lies inside it.

    If the image and the result are parts of those that `matrix` relates, `places` says which.
    """
    is_whole = image.dtype in (np.uint8, np.uint16)
    source = _checks.kernel_array(np.atleast_3d(image), image.dtype if is_whole else np.float32)
    out, inside = np.empty((*shape, source.shape[2]), source.dtype), np.empty(shape, bool)
    white = float(np.iinfo(image.dtype).max) if is_whole else 0.0
    matrix = np.array(matrix, np.float64, order="C")
    y0, x0, top, left = [span.start for each in places for span in each] if places else [0] * 4

    def fill(rows: slice) -> None:
        _warp(source, matrix, (y0, x0, top + rows.start, left), white, out[rows], inside[rows])

    over_rows(fill, shape, n_threads)
    if image.dtype.kind in "biu" and not is_whole:
        limits: Any = np.iinfo(image.dtype) if image.dtype.kind != "b" else np.iinfo(np.uint8)
        out = np.rint(out).astype(float).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return out.astype(image.dtype, copy=False).reshape(*shape, *image.shape[2:]), inside


def region_sampled(
    matrix: NDArray[Any], region: Region, shape: tuple[int, ...], margin: int
) -> Region:
    """Return the part of an image of `shape`, never empty, that `warp` reads to fill `region`."""
    rows, columns = ((span.start, span.stop - 1) for span in region)
    x, y, scale = matrix @ np.array([(x, y, 1) for x in columns for y in rows]).T
    if not (scale * scale[0] > 0).all():  # It crosses the horizon.
        return whole(shape)
    spans = []
    for places, side in (y / scale, shape[0]), (x / scale, shape[1]):
        first, last = (min(max(each, 0), side - 1) for each in (places.min(), places.max()))
        spans.append(slice(max(int(first) - 2 - margin, 0), min(int(last) + 4 + margin, side)))
    return spans[0], spans[1]


def displacement(matrix: NDArray[Any], shape: tuple[int, ...]) -> float:
    """Return the furthest that a corner of an image of `shape` is moved."""
    corners = np.array([(x, y, 1) for x in (0, shape[1] - 1) for y in (0, shape[0] - 1)]).T
    moved = matrix @ corners
    return float(np.hypot(*(moved[:2] / moved[2] - corners[:2])).max())


@inlined
def _taps(position: float, length: int) -> tuple[Any, Any]:
    position = min(max(position, 0.0), length - 1.0)
    at = math.floor(position)
    t, half = np.float32(position - at), np.float32(0.5)
    u = np.float32(1) - t
    before, after = -half * t * u * u, -half * u * t * t
    weights = before, u - before - before + after, t - after - after + before, after
    last = length - 1
    places = max(at - 1, 0), at, min(at + 1, last), min(at + 2, last)
    return (
        np.uint32(places[0]),
        np.uint32(places[1]),
        np.uint32(places[2]),
        np.uint32(places[3]),
    ), weights


@kernel
def _warp(
    image: NDArray[Any],
    m: NDArray[Any],
    origins: tuple[int, int, int, int],
    white: float,
    out: NDArray[Any],
    inside: NDArray[Any],
) -> None:
    height, width, n_channels = image.shape
    source_top, source_left, top, left = origins
    for row in range(len(out)):
        for column in range(out.shape[1]):
            down, across = top + row, left + column
            scale = 1 / (m[2, 0] * across + m[2, 1] * down + m[2, 2])
            x = (m[0, 0] * across + m[0, 1] * down + m[0, 2]) * scale - source_left
            y = (m[1, 0] * across + m[1, 1] * down + m[1, 2]) * scale - source_top
            inside[row, column] = -0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5
            if math.isnan(x + y):
                x = y = 0.0
            (x0, x1, x2, x3), (a, b, c, d) = _taps(x, width)
            rows, weights = _taps(y, height)
            for channel in range(n_channels):
                total = np.float32(0)
                for tap in range(4):
                    line = image[rows[tap]]
                    outer = a * np.float32(line[x0, channel]) + d * np.float32(line[x3, channel])
                    inner = b * np.float32(line[x1, channel]) + c * np.float32(line[x2, channel])
                    total += weights[tap] * (outer + inner)
                out[row, column, channel] = min(max(total + 0.5, 0.0), white) if white else total
