"""Resampling by a 3 x 3 matrix, with Catmull-Rom interpolation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._regions import Region, whole
from sparsefuse._threads import over_rows

_LANES = simd.REGISTER_BYTES // 4
_UNIT = 2**31  # A pixel, in fixed point
_NEARLY = 0.2  # Further from a plain shift, runs are too short for vectors.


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
    matrix, creep = _with_creep(np.array(matrix, np.float64, order="C"), *out.shape[1:])
    y0, x0, top, left = [span.start for each in places for span in each] if places else [0] * 4

    def fill(rows: slice) -> None:
        _warp(source, matrix, (y0, x0, top + rows.start, left), creep, out[rows], inside[rows])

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


def corners_of(shape: tuple[int, ...]) -> NDArray[Any]:
    """Return (x, y, 1) of each corner's pixel, as columns."""
    return np.array([(x, y, 1) for x in (0, shape[1] - 1) for y in (0, shape[0] - 1)]).T


def displacement(matrix: NDArray[Any], shape: tuple[int, ...]) -> float:
    """Return the furthest that a corner of an image of `shape` is moved."""
    moved = matrix @ (corners := corners_of(shape))
    return float(np.hypot(*(moved[:2] / moved[2] - corners[:2])).max())


def _with_creep(matrix: NDArray[Any], width: int, n_channels: int) -> tuple[Any, Any]:
    """For a matrix near a plain shift, also return how far x and y stray from one along a row.

    It is rounded to fixed point. Places are then exact, so a tile gets the whole image's pixels.
    """
    rounded = np.rint(matrix * _UNIT) / _UNIT
    slopes = rounded[:2, :1] - [[1], [0]]
    if rounded[2].tolist() != [0, 0, 1] or not abs(slopes).max() < _NEARLY:
        return matrix, np.empty((2, 0), np.int32)
    # This wraps only beyond the length of any run.
    return rounded, (slopes * _UNIT).astype(np.int32) * np.arange(width, dtype=np.int32).repeat(
        n_channels
    )


@inlined
def _weights(t: Any) -> Any:
    u = 1 - t
    bend = t * u * -0.5
    before, after = bend * u, bend * t
    return before, (u + after) - before * 2, (t + before) - after * 2, after


@inlined
def _along(image: NDArray[Any], row: int, columns: Any, weights: Any) -> Any:
    lanes = simd.lanes_of(weights[0])
    total = weights[0] * simd.to_float32(simd.load(image, (row, 0, columns[0]), lanes))
    for tap in range(1, 4):
        total += weights[tap] * simd.to_float32(simd.load(image, (row, 0, columns[tap]), lanes))
    return total


@inlined
def _sampled(image: NDArray[Any], rows: Any, columns: Any, x: Any, y: Any) -> Any:
    """Interpolate consecutive samples at the fractions `x` and `y`. `columns` count samples."""
    across, (a, b, c, d) = _weights(x), _weights(y)
    total = a * _along(image, rows[0], columns, across)
    total += b * _along(image, rows[1], columns, across)
    total += c * _along(image, rows[2], columns, across)
    total += d * _along(image, rows[3], columns, across)
    return simd.from_float32(total, image)


@inlined
def _taps(position: float, length: int) -> tuple[Any, float]:
    position = min(max(position, 0.0), length - 1.0)
    at, last = int(position), length - 1
    return (max(at - 1, 0), at, min(at + 1, last), min(at + 2, last)), position - at


@inlined
def _samples(pixels: Any, n_channels: int, offset: int) -> Any:
    a, b, c, d = pixels
    return (
        a * n_channels + offset,
        b * n_channels + offset,
        c * n_channels + offset,
        d * n_channels + offset,
    )


@inlined
def _steps_within(fraction: float, slope: float) -> int:
    """Count the steps, from 0, for which `fraction + step * slope` stays within its pixel."""
    room = fraction if slope < 0 else 1 - 1 / _UNIT - fraction
    return int(room / abs(slope)) + 1 if slope else _UNIT


@kernel
def _warp(
    image: NDArray[Any],
    m: NDArray[Any],
    origins: tuple[int, int, int, int],
    creep: NDArray[np.int32],
    out: NDArray[Any],
    inside: NDArray[Any],
) -> None:
    """Fill a row by runs, in which the taps move on by one pixel a step, and so load as vectors."""
    height, width, n_channels = image.shape
    source_top, source_left, top, left = origins
    one, four = simd.zeros(np.float32(0), 1), simd.zeros(np.float32(0), 4)
    for row in range(len(out)):
        column = 0
        while column < out.shape[1]:
            down, across = top + row, left + column
            scale = 1.0 if creep.size else 1 / (m[2, 0] * across + m[2, 1] * down + m[2, 2])
            x = (m[0, 0] * across + m[0, 1] * down + m[0, 2]) * scale - source_left
            y = (m[1, 0] * across + m[1, 1] * down + m[1, 2]) * scale - source_top
            is_inside = -0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5
            if math.isnan(x + y):
                x = y = 0.0
            (columns, dx), (rows, dy) = _taps(x, width), _taps(y, height)
            run, is_last = 0, rows[3] == height - 1 and columns[3] == width - 1
            if creep.size and columns[3] - columns[0] == rows[3] - rows[0] == 3:
                run = min(_steps_within(dx, m[0, 0] - 1), _steps_within(dy, m[1, 0]))
                run = min(run, width - columns[3], out.shape[1] - column)
            if run * n_channels >= _LANES:
                for start in range(0, run * n_channels, _LANES):
                    at = min(start, run * n_channels - _LANES)  # The last overlaps the one before.
                    xs = simd.to_float32(simd.load(creep, (0, at), _LANES) + int(dx * _UNIT))
                    ys = simd.to_float32(simd.load(creep, (1, at), _LANES) + int(dy * _UNIT))
                    taps = _samples(columns, n_channels, at)
                    values = _sampled(image, rows, taps, xs / _UNIT, ys / _UNIT)
                    simd.store(out, (row, column, at), values)
            elif n_channels == 3 and not is_last and column < out.shape[1] - 1:
                run, taps = 1, _samples(columns, 3, 0)  # The next pixel overwrites the fourth lane.
                simd.store(out, (row, column), _sampled(image, rows, taps, four + dx, four + dy))
            else:
                run = 1
                for at in range(n_channels):
                    taps = _samples(columns, n_channels, at)
                    value = _sampled(image, rows, taps, one + dx, one + dy)
                    simd.store(out, (row, column, at), value)
            inside[row, column : column + run] = is_inside
            column += run
