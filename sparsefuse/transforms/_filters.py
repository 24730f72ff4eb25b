"""Separable filters, several times faster than `scipy.ndimage`'s and free of the GIL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.simd import CACHE_LINE
from sparsefuse._threads import map_blocks, spans


def gaussian_taps(size: int, sigma: float) -> NDArray[np.float64]:
    taps = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return taps / taps.sum()


def correlate(image: NDArray[Any], taps: ArrayLike, step: int = 1) -> NDArray[Any]:
    """Filter both axes of a float image where the window fits, keeping every `step`-th output."""
    return correlate_axis(correlate_axis(image, taps, 0, step), taps, 1)[:, ::step]


def correlate_axis(image: NDArray[Any], taps: ArrayLike, axis: int, step: int = 1) -> NDArray[Any]:
    """Filter one axis where the window fits, keeping every `step`-th row."""
    image = _checks.kernel_array(image, image.dtype)
    weights = _checks.kernel_array(np.asarray(taps), image.dtype)
    shape = list(image.shape)
    shape[axis] -= len(weights) - 1
    out = np.empty((-(-shape[0] // step), shape[1]), image.dtype)
    _correlate(image, weights, 1 if axis else image.shape[1], step, out)
    return out


def smooth(image: NDArray[Any]) -> NDArray[Any]:
    """Blur by [1, 2, 1] / 4 on both axes, with the border replicated."""
    return correlate(np.pad(image, 1, "edge"), [0.25, 0.5, 0.25])


def box_mean(image: NDArray[Any], radius: int, n_threads: int = 1) -> NDArray[Any]:
    """Average over the part of each square window that lies inside the image, at any radius."""
    image = _checks.kernel_array(image, image.dtype)
    height, width = image.shape
    radius = min(radius, max(height, width))
    out = np.empty_like(image)
    columns = np.arange(width)
    shares = 1 / (np.minimum(columns + radius + 1, width) - np.maximum(columns - radius, 0))

    def average(rows: slice) -> None:
        sums = np.zeros((2, width + 2 * radius + 1))
        _box_mean(image, radius, rows.start, rows.stop, shares, sums, out)

    list(map_blocks(average, spans(height, max(2**19 // width, 16 * radius, 1)), n_threads))
    return out


def guided_filter(
    guide: NDArray[Any], radius: int, epsilon: float, n_threads: int = 1
) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Return a filter that smooths images up to the edges of `guide` (He, Sun and Tang, 2013)."""

    def mean(values: NDArray[Any]) -> NDArray[Any]:
        return box_mean(values, radius, n_threads)

    moments = mean(guide), mean(guide * guide)

    def smoothed(image: NDArray[Any]) -> NDArray[Any]:
        slope, offset = mean(guide * image), mean(image)
        _fit_lines(*(each.reshape(-1) for each in (*moments, slope, offset)), epsilon)
        result = mean(slope)
        result *= guide
        result += mean(offset)
        return result

    return smoothed


def absolute_laplacian(image: NDArray[Any]) -> NDArray[Any]:
    """The magnitude of the four-neighbour Laplacian, with the border replicated."""
    out = np.empty(image.shape, image.dtype)
    _absolute_laplacian(np.pad(image, 1, "edge"), out)
    return out


@inlined
def mirror(index: int, length: int) -> int:
    """Reflect an index that lies a little outside, without repeating the edge."""
    index = abs(index)
    return max(index if index < length else 2 * (length - 1) - index, 0)


@kernel
def _absolute_laplacian(padded: NDArray[Any], out: NDArray[Any]) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            centre = padded[row + 1, column + 1]
            down = (padded[row, column + 1] - centre) + (padded[row + 2, column + 1] - centre)
            across = (padded[row + 1, column] - centre) + (padded[row + 1, column + 2] - centre)
            out[row, column] = abs(down + across)


@kernel
def _fit_lines(
    means: NDArray[Any],
    squares: NDArray[Any],
    slopes: NDArray[Any],
    offsets: NDArray[Any],
    epsilon: float,
) -> None:
    """`slopes` and `offsets` arrive as the means of guide times image, and of image."""
    floor = means.dtype.type(epsilon)
    for pixel in range(len(means)):
        mean = means[pixel]
        variance = max(squares[pixel] - mean * mean + floor, floor)
        slopes[pixel] = (slopes[pixel] - mean * offsets[pixel]) / variance
        offsets[pixel] -= slopes[pixel] * mean


@kernel
def _box_mean(
    image: NDArray[Any],
    radius: int,
    first: int,
    stop: int,
    shares: NDArray[np.float64],
    sums: NDArray[np.float64],
    out: NDArray[Any],
) -> None:
    use_widest_vectors()
    height, width = image.shape
    columns, running = sums[0], sums[1]
    inside, ahead = running[radius + 1 :], running[2 * radius + 1 :]
    for row in range(max(first - 2 * radius, -radius), stop):
        if row + radius < height:
            entering = image[row + radius]
            for column in range(width):
                columns[column] += entering[column]
        if row < first:
            continue
        total = 0.0
        for pair in range((width + radius) // 2):  # Two at a time halves the chain of additions.
            inside[2 * pair] = total + columns[2 * pair]
            total += columns[2 * pair] + columns[2 * pair + 1]
            inside[2 * pair + 1] = total
        if (width + radius) % 2:
            inside[width + radius - 1] = total + columns[width + radius - 1]
        share = 1 / (min(row + radius + 1, height) - max(row - radius, 0))
        means = out[row]
        for column in range(width):
            means[column] = (ahead[column] - running[column]) * (shares[column] * share)
        if row >= radius:
            leaving = image[row - radius]
            for column in range(width):
                columns[column] -= leaving[column]


@kernel
def _correlate(
    image: NDArray[Any], taps: NDArray[Any], spacing: int, step: int, out: NDArray[Any]
) -> None:
    lanes = simd.lanes_in(out, CACHE_LINE)
    n_rows, width = out.shape
    for row in range(n_rows):
        if width < lanes:
            for column in range(width):
                total = out.dtype.type(0)
                for tap in range(len(taps)):
                    total += taps[tap] * simd.item(image, (row * step, column + tap * spacing))
                out[row, column] = total
            continue
        for column in range(0, width, 4 * lanes):
            last = width - lanes  # The last runs overlap those before.
            at0, at1 = min(column, last), min(column + lanes, last)
            at2, at3 = min(column + 2 * lanes, last), min(column + 3 * lanes, last)
            sum0 = sum1 = sum2 = sum3 = simd.zeros(out, lanes)
            for tap in range(len(taps)):
                sum0 += simd.load(image, (row * step, at0 + tap * spacing), lanes) * taps[tap]
                sum1 += simd.load(image, (row * step, at1 + tap * spacing), lanes) * taps[tap]
                sum2 += simd.load(image, (row * step, at2 + tap * spacing), lanes) * taps[tap]
                sum3 += simd.load(image, (row * step, at3 + tap * spacing), lanes) * taps[tap]
            simd.store(out, (row, at0), sum0)
            simd.store(out, (row, at1), sum1)
            simd.store(out, (row, at2), sum2)
            simd.store(out, (row, at3), sum3)
