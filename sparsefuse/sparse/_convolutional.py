"""Convolutional sparse coding by ADMM, with the adaptive penalty of Wohlberg (2016).

It minimises 1/2 |sum_m d_m * x_m - s|^2 + penalty * sum_m |x_m|_1, with circular convolution.

The linear step is x = v + D'c, where v = y - u and c is a single image. So only that image goes
through the FFT. The filters are applied as small matrix products, a strip of pixels at a time, and
the only full set of maps held is z = y + u, from which shrinkage gives both.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDTH, matmul, pad_matrix, spaced_zeros
from sparsefuse._numba.simd import CACHE_LINE
from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, spans, thread_count

_RELAXATION = 1.8
_ADAPTIVE_ITERATIONS = 200  # ADMM is sure to converge only once rho stays put.
_STRIP = 128
_PIXELS_PER_BAND = 2**14


def convolutional_encode(
    image: ArrayLike,
    filters: ArrayLike,
    penalty: float = 0.01,
    *,
    max_iterations: int = 500,
    tolerance: float = 1e-3,
    n_threads: int | None = None,
) -> NDArray[Any]:
    """Find sparse maps whose circular convolutions with `filters` add up to about `image`.

    Parameters
    ----------
    image : array_like of shape (height, width)
        Taken as given: remove its low frequencies first. Float32 is coded in float32.
    filters : array_like of shape (n_filters, filter_height, filter_width)
        Each has its top-left tap at the origin.
    penalty : float, default=0.01
        The weight of the maps' l1 norm, against half the squared error.
    max_iterations : int, default=500
    tolerance : float, default=1e-3
        Stop once the relative primal and dual residuals are both at most this.

    Returns
    -------
    maps : ndarray of shape (n_filters, height, width)
    """
    signal = _checks.float_plane(image)
    bank = checked_filters(filters).astype(signal.dtype)
    penalty = _checks.positive(penalty, "penalty")
    _checks.non_negative(tolerance, "tolerance")
    workers = thread_count(n_threads)
    height, width = signal.shape
    z = simd.aligned_zeros((len(bank), height, simd.padded(width, WIDTH)), signal.dtype)
    energy = np.asarray(sum(np.abs(filter_spectrum(each, signal.shape)) ** 2 for each in bank))
    matrix = pad_matrix(bank.reshape(len(bank), -1), signal.dtype)

    # The spectra of the signal, and of the filters applied to y and to u.
    target = fft.rfft2(signal)
    of_y, of_u = np.zeros((2, *target.shape), target.dtype)
    rho, balance = 100 * penalty + 0.5, 1 + 18.3 ** (math.log10(penalty) + 1)
    threshold, rescale = 0.0, 1.0
    for iteration in track(range(_checks.positive_int(max_iterations, "max_iterations")), "Coding"):
        correction = (target - of_y + of_u) / (rho + energy)
        of_z = of_y + (1 - _RELAXATION) * of_u + _RELAXATION * energy * correction
        step = _Step(bank.shape[1], bank.shape[2], width, threshold, rescale, penalty / rho)
        image_of_y, norms = _iterate(z, matrix, fft.irfft2(correction, signal.shape), step, workers)
        of_y = fft.rfft2(image_of_y)
        x_norm, y_norm, u_norm, gap, change = norms
        primal, dual = gap / (max(x_norm, y_norm) or 1), change / (u_norm or 1)
        threshold, rescale = penalty / rho, 1.0
        if max(primal, dual) <= tolerance:
            break
        ratio = primal / (balance * dual or 1e-30)
        if 0 < iteration < _ADAPTIVE_ITERATIONS and not 1 / 1.2 <= ratio <= 1.2:
            rescale = 1 / min(max(math.sqrt(ratio), 0.01), 100)
        rho /= rescale
        of_u = (of_z - of_y) * rescale
    for each in z:
        each -= np.clip(each, -threshold, threshold)
    return z[:, :, :width]


def convolutional_decode(maps: ArrayLike, filters: ArrayLike) -> NDArray[Any]:
    """Return the image that `maps` stand for: the sum of their convolutions with `filters`."""
    maps = _checks.real_array(maps, "maps", ("n_filters", "height", "width"))
    bank, shape = checked_filters(filters).astype(_checks.float_dtype(maps)), maps.shape[1:]
    if len(maps) != len(bank):
        raise ValueError(f"there are {len(maps)} maps, but {len(bank)} filters")
    parts = (
        fft.rfft2(each) * filter_spectrum(taps, shape)
        for each, taps in zip(maps, bank, strict=True)
    )
    return fft.irfft2(sum(parts), shape)


def checked_filters(filters: ArrayLike) -> NDArray[Any]:
    bank = _checks.real_array(filters, "filters", ("n_filters", "height", "width"))
    if bank.size == 0:
        raise ValueError(f"filters must not be empty, got shape {bank.shape}")
    _checks.require_finite(bank, "filters")
    return bank


def filter_spectrum(taps: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    rows = fft.rfft(_wrapped(taps, shape), shape[1])
    return fft.fft(rows, shape[0], axis=0)


def _wrapped(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Add whatever lies beyond `shape` back in from the other side."""
    for length in shape:
        folded = values[:length].copy()
        for start in range(length, len(values), length):
            beyond = values[start : start + length]
            folded[: len(beyond)] += beyond
        values = folded.T
    return values


class _Step(NamedTuple):
    filter_height: int
    filter_width: int
    width: int
    threshold: float  # That made y and u from z
    rescale: float  # Of u, since then
    next_threshold: float


def _iterate(
    z: NDArray[Any], matrix: NDArray[Any], correction: NDArray[Any], step: _Step, n_threads: int
) -> tuple[NDArray[Any], list[float]]:
    """Update `z`. Return the filters applied to the new y, and the norms that `_update` lists."""
    _, height, padded_width = z.shape
    extra = step.filter_height - 1
    padding = [(0, extra), (0, padded_width - step.width + step.filter_width)]
    correction = np.pad(correction, padding, "wrap")

    def update(rows: slice) -> tuple[NDArray[Any], NDArray[np.float64]]:
        part = np.zeros((rows.stop - rows.start + extra, correction.shape[1]), z.dtype)
        strips = (spaced_zeros(n_rows, _STRIP, z.dtype) for n_rows in matrix.shape)
        squares = np.zeros(5)
        _update(z, matrix, correction, step, rows.start, *strips, part, squares)
        return part, squares

    bands = spans(height, max(_PIXELS_PER_BAND // padded_width, 2 * step.filter_height))
    total, sums = np.zeros_like(correction), np.zeros(5)
    for rows, (part, squares) in zip(bands, map_blocks(update, bands, n_threads), strict=True):
        total[rows.start : rows.stop + extra] += part
        sums += squares
    return _wrapped(total, (height, step.width)), np.sqrt(sums).tolist()


@kernel
def _update(
    z: NDArray[Any],
    matrix: NDArray[Any],
    correction: NDArray[Any],
    step: _Step,
    first: int,
    by_filter: NDArray[Any],
    by_tap: NDArray[Any],
    part: NDArray[Any],
    squares: NDArray[np.float64],
) -> None:
    """Add to `squares` the squared norms of x, y, u, x - y and the change in y."""
    for row in range(len(part) - step.filter_height + 1):
        for left in range(0, z.shape[2], _STRIP):
            length = min(_STRIP, z.shape[2] - left)
            for down in range(step.filter_height):
                for across in range(step.filter_width):
                    for at in range(0, length, WIDTH):
                        values = simd.load(
                            correction, (first + row + down, left + at + across), WIDTH
                        )
                        inside = (1 << min(WIDTH, step.width - left - at)) - 1
                        tap = down * step.filter_width + across
                        simd.store(by_tap, (tap, at), simd.where(inside, values, 0))
            matmul(matrix, by_tap, by_filter[:, :length])
            _shrink(z, first + row, left, length, step, by_filter, squares)
            matmul(matrix.T, by_filter, by_tap[:, :length])
            for across in range(step.filter_width):
                for down in range(step.filter_height):
                    for at in range(0, length, WIDTH):
                        place = row + down, left + at + across
                        values = simd.load(by_tap, (down * step.filter_width + across, at), WIDTH)
                        simd.store(part, place, simd.load(part, place, WIDTH) + values)


@inlined
def _shrink(
    z: NDArray[Any],
    row: int,
    left: int,
    length: int,
    step: _Step,
    strip: NDArray[Any],
    squares: NDArray[np.float64],
) -> None:
    """`strip` arrives as D'c, and leaves as the new y."""
    lanes = simd.lanes_in(z, CACHE_LINE)
    xx = yy = uu = gaps = changes = simd.zeros(z, lanes)
    for index in range(len(z)):
        for at in range(0, length, lanes):
            old = simd.load(z, (index, row, left + at), lanes)
            u = simd.minimum(simd.maximum(old, -step.threshold), step.threshold)
            y, u = old - u, u * step.rescale
            x = y - u + simd.load(strip, (index, at), lanes)
            new = y + (x - y) * _RELAXATION + u
            simd.store(z, (index, row, left + at), new)
            u = simd.minimum(simd.maximum(new, -step.next_threshold), step.next_threshold)
            new -= u
            simd.store(strip, (index, at), new)
            xx, yy, uu = xx + x * x, yy + new * new, uu + u * u
            gaps, changes = gaps + (x - new) * (x - new), changes + (new - y) * (new - y)
    for index, sums in enumerate((xx, yy, uu, gaps, changes)):
        squares[index] += simd.total(sums)
