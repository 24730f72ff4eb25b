"""Three small convolutions, which take a near object's veil and some noise off a fused band."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse._threads import spans
from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._sums import Sums

N_HINTS = 4
_BYTES = 256 if simd.REGISTER_BYTES == 64 else 64  # Four runs of sums fill half the registers.
_PIXELS_AT_ONCE = 2**15  # Their features stay in the cache.


def corrections(sums: Sums, hints: Plane, layers: Sequence[Plane], noise: float) -> Plane:
    """From the coarser level's hints to this one's, the first of which corrects the band.

    A layer's shape is (n_out, n_in, 3, 3), with n_out a multiple of 4.
    """
    (_, height, width), out = hints.shape, np.empty_like(hints)
    reach, stride = len(layers), width + 2 * len(layers)
    for rows in spans(height, max(_PIXELS_AT_ONCE // stride, 24)):
        around = slice(max(rows.start - reach, 0), min(rows.stop + reach, height))
        ends = around.start - rows.start + reach, rows.stop + reach - around.stop
        inputs = np.concatenate([sums.evidence(around, noise), hints[:, around]])
        features = np.pad(inputs, [(0, 0), ends, (reach, reach)], "edge").reshape(len(inputs), -1)
        for count, weights in enumerate(layers, 1):
            features = _convolved(features, weights, stride, 0 if count < reach else -np.inf)
        out[:, rows] = np.lib.stride_tricks.sliding_window_view(features, width, 1)[:, ::stride]
    return out


def _convolved(features: Plane, weights: Plane, stride: int, least: float) -> Plane:
    """Rows lie end to end, `stride` apart, and each comes out a row and a column further on."""
    length, n_out = features.shape[1] - 2 * stride - 2, len(weights)
    if (shortfall := _BYTES // 4 - length) > 0:
        features = np.pad(features, [(0, 0), (0, shortfall)])
    out = np.empty((n_out, max(length, _BYTES // 4)), np.float32)
    _convolve(features, weights.reshape(n_out, -1), stride, np.float32(least), out)
    return out if shortfall <= 0 else np.ascontiguousarray(out[:, :length])


@kernel
def _convolve(features: Plane, taps: Plane, stride: int, least: Any, out: Plane) -> None:
    lanes = simd.lanes_in(out, _BYTES)
    for start in range(0, out.shape[1], lanes):
        at = min(start, out.shape[1] - lanes)  # The last run overlaps the one before.
        for first in range(0, len(out), 4):
            sum0 = sum1 = sum2 = sum3 = simd.zeros(out, lanes)
            for feature in range(len(features)):
                for place in range(9):
                    offset, tap = place // 3 * stride + place % 3, 9 * feature + place
                    values = simd.load(features, (feature, at + offset), lanes)
                    sum0 += values * simd.item(taps, (first, tap))
                    sum1 += values * simd.item(taps, (first + 1, tap))
                    sum2 += values * simd.item(taps, (first + 2, tap))
                    sum3 += values * simd.item(taps, (first + 3, tap))
            simd.store(out, (first, at), simd.maximum(sum0, least))
            simd.store(out, (first + 1, at), simd.maximum(sum1, least))
            simd.store(out, (first + 2, at), simd.maximum(sum2, least))
            simd.store(out, (first + 3, at), simd.maximum(sum3, least))
