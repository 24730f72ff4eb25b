"""Shortlisting atoms with 16-bit integers.

Nearly all of OMP's work is correlating the residual with atoms that it will not choose. Here that
is done in int16, which packs two to four times as many values into a register and a cache as floats
do. The rounding error has a proven bound, and every atom within it of the best is shortlisted, so
the solver's exact choice among them is the one that it would have made among all.

Unit vectors are scaled by FULL_SCALE and signals to at most that; products keep their high half.
"""

import math
from typing import Any

import numpy as np

from sparsefuse import _simd as simd
from sparsefuse._jit import inlined
from sparsefuse._matmul import WIDTH
from sparsefuse.sparse._layout import BLOCK, FULL_SCALE, LANES, PANEL, SQUARE, Atoms, Workspace

_PANEL_VALUES = 2 * PANEL
_WORD = 64
_BELOW_INT16 = -(2**15) - 1


@inlined
def round_signals(lanes: int, work: Workspace) -> None:
    """Round the signals of `lanes`, which have no pending atoms."""
    n_sources, _, n_features = work.signals.shape
    for source in range(n_sources):
        for lane in simd.set_bits(lanes):
            scale = work.scales[lane]
            for start in range(0, n_features, WIDTH):
                values = simd.load(work.signals, (source, lane, start), WIDTH) * scale
                simd.store(work.coarse_signals, (source, lane, start), simd.to_int16(values))
    simd.store(work.slips, (), simd.where(lanes, 0, simd.load(work.slips, (), LANES)))


@inlined
def round_coefs(n_chosen: int, work: Workspace) -> int:
    """Round the pending coefficients; return the lanes where one does not fit."""
    peaks = errors = simd.zeros(work.coefs, LANES)
    scales = simd.load(work.scales, (), LANES)
    for source in range(len(work.signals)):
        for slot in range(n_chosen):
            values = simd.load(work.coefs, (source, slot), LANES) * scales
            simd.store(work.coarse_coefs, (source, slot), simd.to_int16(values))
            peaks = simd.maximum(peaks, abs(values))
            # The coefficient's rounding times an overlap, and the overlap's times the coefficient.
            errors += abs(simd.rounding_error(values)) * 0.5 + abs(values) * 2.0**-17
    simd.store(work.slips, (), errors + len(work.signals) * (n_chosen // 2))  # And the products'.
    return peaks > FULL_SCALE


@inlined
def correlate(lanes: int, atoms: Atoms, work: Workspace) -> None:
    """Correlate every atom with the signals of `lanes`, two at a time to share the loads."""
    panels, signals, out = atoms.coarse_panels, work.coarse_signals, work.coarse_correlations
    for panel in range(len(panels)):
        for source in range(len(signals)):
            remaining = lanes
            while remaining:
                first = simd.lowest_bit(remaining)
                remaining &= remaining - 1
                second = simd.lowest_bit(remaining) if remaining else first
                remaining &= remaining - 1
                sum0 = sum1 = simd.zeros(np.int32(0), PANEL)
                for pair in range(panels.shape[1]):
                    values = simd.load(panels, (panel, 0, pair * _PANEL_VALUES), _PANEL_VALUES)
                    sum0 += simd.pair_products(signals, (source, first, 2 * pair), values)
                    sum1 += simd.pair_products(signals, (source, second, 2 * pair), values)
                simd.store(out, (source, first, panel * PANEL), simd.high_halves(sum0))
                simd.store(out, (source, second, panel * PANEL), simd.high_halves(sum1))


@inlined
def score(lanes: int, rebased: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Sum each atom's absolute correlations with the sources' residuals; note each block's best."""
    n_blocks = len(work.block_bests)
    for turn in range(n_blocks):
        block = n_blocks - 1 - turn if n_chosen % 2 else turn  # The last one is still cached.
        for lane in simd.set_bits(lanes):
            n_pending = count_pending(lane, rebased, n_chosen)
            values = _magnitudes(0, lane, block, n_pending, atoms, work)
            for source in range(1, len(work.signals)):
                values += _magnitudes(source, lane, block, n_pending, atoms, work)
            simd.store(work.scores, (lane, block * BLOCK), values)
            simd.store(work.coarse_partials, (lane,), simd.column_maxima(values, LANES))
        bests = simd.maxima(simd.load(work.coarse_partials, (), SQUARE))
        simd.store(work.block_bests, (block,), simd.widened(bests))


@inlined
def count_pending(lane: int, rebased: int, n_chosen: int) -> int:
    """A lane rebased earlier has coefficients for all its atoms again, as they were refitted."""
    return 0 if rebased >> lane & 1 else n_chosen


@inlined
def _magnitudes(
    source: int, lane: int, block: int, n_pending: int, atoms: Atoms, work: Workspace
) -> Any:
    values = simd.load(work.coarse_correlations, (source, lane, block * BLOCK), BLOCK)
    values -= n_pending // 2  # Each product below is rounded down, by a half on average.
    for slot in range(n_pending):
        start = simd.item(work.support, (0, slot * LANES + lane)) * BLOCK
        coef = simd.item(work.coarse_coefs, (source, 0, slot * LANES + lane))
        values -= simd.multiply_high(simd.load(atoms.coarse_gram, (block, 0, start), BLOCK), coef)
    return abs(values)


@inlined
def nominate(lanes: int, slot: int, work: Workspace) -> int:
    """Put each lane's best-scoring atom in `slot`; return the lanes where another may be better."""
    leader = simd.zeros(work.block_bests, LANES)
    best = runner_up = leader + _BELOW_INT16
    for block in range(len(work.block_bests)):
        values = simd.load(work.block_bests, (block,), LANES)
        leader = simd.where(values > best, block * BLOCK, leader)
        runner_up = simd.maximum(runner_up, simd.minimum(best, values))
        best = simd.maximum(best, values)

    margins = _margins(work)
    cutoffs = simd.maximum(best - simd.widened(simd.to_int16(margins)), _BELOW_INT16 + 1)
    # With a wider margin, scores may have overflowed.
    cutoffs = simd.where(margins > 0.4 * FULL_SCALE, _BELOW_INT16 + 1, cutoffs)
    simd.store(work.cutoffs, (), cutoffs)
    simd.store(work.support, (slot,), leader)

    contested = lanes & (runner_up >= cutoffs)
    for lane in simd.set_bits(lanes):
        start = work.support[slot, lane]
        low, high = _listed(lane, start, work), _listed(lane, start + _WORD, work)
        # Right if only one bit is set, since an empty word's lowest bit counts as 64.
        work.support[slot, lane] += simd.lowest_bit(low) + simd.lowest_bit(high) % _WORD
        contested |= (simd.bit_count(low) + simd.bit_count(high) > 1) << lane
    return contested


@inlined
def shortlist(lanes: int, work: Workspace) -> int:
    """List the atoms that may be each lane's best in `work.shortlist`, and count them."""
    count = 0
    for lane in simd.set_bits(lanes):
        for start in range(0, work.scores.shape[1], _WORD):
            listed, first = _listed(lane, start, work), start * LANES + lane
            for _ in range(2):  # Nearly always all that there are, without a branch to mispredict.
                work.shortlist[np.uint64(count)] = first + simd.lowest_bit(listed) * LANES
                count += listed != 0
                listed &= listed - 1
            for bit in simd.set_bits(listed):
                work.shortlist[count] = first + bit * LANES
                count += 1
    return count


@inlined
def _listed(lane: int, start: int, work: Workspace) -> int:
    return simd.load(work.scores, (lane, start), _WORD) >= work.cutoffs[lane]


@inlined
def _margins(work: Workspace) -> Any:
    """Bound how far the best atom can score below another: twice the error of a score.

    Rounding a signal moves a correlation by at most sqrt(n_features) / 4, and so does rounding the
    atom. One more is for their product. The margin may be rounded down, as scores are integers.
    """
    n_sources, _, n_features = work.signals.shape
    first = n_sources * (math.sqrt(n_features) / 2 + 1)
    return 2 * (simd.load(work.slips, (), LANES) + first)
