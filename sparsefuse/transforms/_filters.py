"""Separable filters, several times faster than `scipy.ndimage`'s and free of the GIL."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse import _simd as simd
from sparsefuse._jit import kernel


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


@kernel
def _correlate(
    image: NDArray[Any], taps: NDArray[Any], spacing: int, step: int, out: NDArray[Any]
) -> None:
    lanes = simd.line_lanes(out)
    n_rows, width = out.shape
    for row in range(n_rows):
        if width < 4 * lanes:
            for column in range(width):
                total = out.dtype.type(0)
                for tap in range(len(taps)):
                    total += taps[tap] * simd.item(image, (row * step, column + tap * spacing))
                out[row, column] = total
            continue
        for column in range(0, width, 4 * lanes):
            start = at = min(column, width - 4 * lanes)  # The last run overlaps the one before.
            sum0 = sum1 = sum2 = sum3 = simd.zeros(out, lanes)
            for tap in range(len(taps)):
                sum0 += simd.load(image, (row * step, at), lanes) * taps[tap]
                sum1 += simd.load(image, (row * step, at + lanes), lanes) * taps[tap]
                sum2 += simd.load(image, (row * step, at + 2 * lanes), lanes) * taps[tap]
                sum3 += simd.load(image, (row * step, at + 3 * lanes), lanes) * taps[tap]
                at += spacing
            simd.store(out, (row, start), sum0)
            simd.store(out, (row, start + lanes), sum1)
            simd.store(out, (row, start + 2 * lanes), sum2)
            simd.store(out, (row, start + 3 * lanes), sum3)
