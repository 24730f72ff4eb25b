"""FMI's score of 3 x 3 windows, with one window in each lane of a vector.

A window's nine values, mapped onto 0 to 1 and normalised, are a distribution. The joint table of a
source's (p) and the fused image's (q) blends independence with a Frechet bound. The bound's mass
lies on a staircase that meets each antidiagonal once, so only 17 of the 81 cells need a logarithm.
"""

import math
from typing import Any

import numpy as np

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse.metrics._base import Doubles

_LANES = 8
# Planes of the scratch array: p, q, q in the order that the bound pairs it, and cumulative sums.
_P, _Q, _PAIRED, _P_SUMS, _Q_SUMS = range(5)


def sum_window_scores(features: Doubles) -> float:
    """Add up the scores of every window and source. The fused image's features come last."""
    width = features.shape[2] - 2
    padded = np.pad(features, [(0, 0), (0, 0), (0, -width % _LANES)])
    return _sum_scores(padded, width, simd.aligned_zeros((5, 10, _LANES), np.float64))


@kernel
def _sum_scores(features: Doubles, width: int, work: Doubles) -> float:
    fused = len(features) - 1
    totals = zero = simd.zeros(work, _LANES)
    for row in range(features.shape[1] - 2):
        for column in range(0, width, _LANES):
            inside = (1 << min(_LANES, width - column)) - 1
            mapped, is_described = 0, False
            low, span = _extent(features, fused, row, column)
            entropy = spread = zero
            for source in range(fused):
                # As in the reference, once a source differs, later ones meet the mapped window.
                differences = zero
                for k in range(9):
                    values = _value(features, fused, row, column, k)
                    if mapped:
                        unit = simd.if_greater(span, 0, (values - low) / span, 1)
                        values = simd.where(mapped, unit, values)
                    differences += abs(_value(features, source, row, column, k) - values)
                unequal = inside & (differences > 0)
                mapped |= unequal
                scores = zero + 1
                if unequal:
                    if not is_described:
                        entropy, spread = _describe(features, fused, row, column, work, _Q)
                        is_described = True
                    own = _describe(features, source, row, column, work, _P)
                    information = _information(own[0] + entropy, own[1] * spread, work)
                    varies = simd.maximum(span, _extent(features, source, row, column)[1]) > 0
                    scores = simd.where(unequal & varies, information, scores)
                totals += simd.where(inside, scores, 0)
    return simd.total(totals)


@inlined
def _value(features: Doubles, image: int, row: int, column: int, k: int) -> Any:
    """Windows are read column by column."""
    return simd.load(features, (image, row + k % 3, column + k // 3), _LANES)


@inlined
def _extent(features: Doubles, image: int, row: int, column: int) -> tuple[Any, Any]:
    low = high = _value(features, image, row, column, 0)
    for k in range(1, 9):
        values = _value(features, image, row, column, k)
        low, high = simd.minimum(low, values), simd.maximum(high, values)
    return low, high - low


@inlined
def _describe(
    features: Doubles, image: int, row: int, column: int, work: Doubles, plane: int
) -> tuple[Any, Any]:
    """Store a window's distribution; return its entropy and the deviation of its position."""
    low, span = _extent(features, image, row, column)
    total = entropy = mean = square = simd.zeros(work, _LANES)
    for k in range(9):
        values = simd.if_greater(span, 0, _value(features, image, row, column, k) - low, 1)
        simd.store(work, (plane, k), values)
        total += values
    for k in range(9):
        shares = simd.load(work, (plane, k), _LANES) / total
        simd.store(work, (plane, k), shares)
        entropy -= shares * _log2(shares)
        mean += shares * k
        square += shares * (k * k)
    return entropy, simd.sqrt(simd.maximum(square - mean * mean, 0))


@inlined
def _information(entropies: Any, spreads: Any, work: Doubles) -> Any:
    zero = simd.zeros(work, _LANES)
    pp = qq = pq = zero
    for k in range(9):
        p, q = simd.load(work, (_P, k), _LANES) - 1 / 9, simd.load(work, (_Q, k), _LANES) - 1 / 9
        pp, qq, pq = pp + p * p, qq + q * q, pq + p * q
    correlation = simd.if_greater(pp * qq, 0, pq / simd.sqrt(pp * qq), 0)

    # The lower bound, for a negative correlation, is the upper one with q reversed.
    p_sum = q_sum = p_sums = q_sums = zero
    for k in range(9):
        forward, backward = simd.load(work, (_Q, k), _LANES), simd.load(work, (_Q, 8 - k), _LANES)
        paired = simd.if_greater(zero, correlation, backward, forward)
        p_sum, q_sum = p_sum + simd.load(work, (_P, k), _LANES), q_sum + paired
        p_sums, q_sums = p_sums + p_sum, q_sums + q_sum
        simd.store(work, (_PAIRED, k), paired)
        simd.store(work, (_P_SUMS, k + 1), p_sum)
        simd.store(work, (_Q_SUMS, k + 1), q_sum)
    bounds = zero
    for i in range(1, 10):
        q_sum, row_sum = simd.load(work, (_Q_SUMS, i), _LANES), zero
        for j in range(1, 10):
            row_sum += simd.minimum(q_sum, simd.load(work, (_P_SUMS, j), _LANES))
        bounds += row_sum
    covariance, wanted = bounds - p_sums * q_sums, abs(correlation) * spreads
    blend = simd.if_greater(simd.minimum(wanted, covariance), 0, wanted / covariance, 0)

    # The entropy that the table would have without the staircase, then each step's correction.
    rest = 1 - blend
    joint = rest * (entropies - _log2(rest))
    for diagonal in range(17):
        mass = independent = zero
        for i in range(max(0, diagonal - 8), min(9, diagonal + 1)):
            j = diagonal - i
            top = simd.minimum(
                simd.load(work, (_Q_SUMS, i + 1), _LANES), simd.load(work, (_P_SUMS, j + 1), _LANES)
            )
            overlap = top - simd.maximum(
                simd.load(work, (_Q_SUMS, i), _LANES), simd.load(work, (_P_SUMS, j), _LANES)
            )
            product = simd.load(work, (_PAIRED, i), _LANES) * simd.load(work, (_P, j), _LANES)
            mass = simd.maximum(mass, overlap)
            independent += simd.if_greater(overlap, 0, product, 0)
        independent *= rest
        cell = independent + blend * mass
        joint += independent * _log2(independent) - cell * _log2(cell)
    return simd.if_greater(entropies, 0, 2 * (entropies - joint) / entropies, 0)


@inlined
def _log2(values: Any) -> Any:
    """The logarithm of the magnitude, within 1e-10, and finite at zero."""
    values = simd.maximum(abs(values), 1e-300)
    raised = values * math.sqrt(2)
    power = simd.power_of_two_below(raised)
    ratio = (values - power) / (values + power)
    square = ratio * ratio
    series = 1 / 5 + square * (1 / 7 + square * (1 / 9 + square * (1 / 11)))
    series = 1 + square * (1 / 3 + square * series)
    return simd.exponent(raised) + ratio * series * (2 / math.log(2))
