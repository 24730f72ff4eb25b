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
from sparsefuse.sparse._layout import BLOCK, FULL_SCALE, LANES, PANEL, Atoms, Workspace

_PANEL_VALUES = 2 * PANEL
_WORD = 64
_BELOW_INT16 = -(2**15) - 1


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
def score(lanes: int, n_pending: int, atoms: Atoms, work: Workspace) -> None:
    """Sum each atom's absolute correlations with the sources' residuals; note each block's best."""
    for block in range(len(work.block_bests)):
        for lane in simd.set_bits(lanes):
            values = _magnitudes(0, lane, block, n_pending, atoms, work)
            for source in range(1, len(work.signals)):
                values += _magnitudes(source, lane, block, n_pending, atoms, work)
            simd.store(work.scores, (lane, block * BLOCK), values)
            work.block_bests[block, lane] = simd.largest(values)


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
def nominate(lanes: int, n_pending: int, slot: int, work: Workspace) -> int:
    """Put each lane's best-scoring atom in `slot`; return the lanes where another may be better."""
    leader = simd.zeros(work.block_bests, LANES)
    best = runner_up = leader + _BELOW_INT16
    for block in range(len(work.block_bests)):
        values = simd.load(work.block_bests, (block,), LANES)
        leader = simd.where(values > best, block * BLOCK, leader)
        runner_up = simd.maximum(runner_up, simd.minimum(best, values))
        best = simd.maximum(best, values)

    n_sources, _, n_features = work.signals.shape
    bound = _error_bound(n_sources, n_features, n_pending)
    if bound > FULL_SCALE // 5:  # Scores may have overflowed.
        best = best * 0 + _BELOW_INT16
    cutoffs = simd.maximum(best - 2 * bound, _BELOW_INT16 + 1)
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
def shortlist(lane: int, work: Workspace) -> int:
    """List the atoms that may be the lane's best in `work.shortlist`, and count them."""
    count = 0
    for start in range(0, work.scores.shape[1], _WORD):
        listed = _listed(lane, start, work)
        for _ in range(2):  # Nearly always all that there are, without a branch to mispredict.
            work.shortlist[np.uint64(count)] = start + simd.lowest_bit(listed)
            count += listed != 0
            listed &= listed - 1
        for bit in simd.set_bits(listed):
            work.shortlist[count] = start + bit
            count += 1
    return count


@inlined
def _listed(lane: int, start: int, work: Workspace) -> int:
    return simd.load(work.scores, (lane, start), _WORD) >= work.cutoffs[lane]


@inlined
def _error_bound(n_sources: int, n_features: int, n_pending: int) -> int:
    """Bound the difference between a score and its exact value.

    Rounding a signal moves a correlation by at most sqrt(n_features) / 4, and so does rounding the
    atom. Each pending atom adds a quarter for its coefficient, a quarter for its overlap and a half
    for their product. One more is for the first product.
    """
    return n_sources * (math.ceil(math.sqrt(n_features) / 2) + n_pending + 1)
