"""Shortlisting atoms with 16-bit integers.

Nearly all of OMP's work is correlating the residual with atoms that it will not choose. Here that
is done in int16, which packs two to four times as many values into a register and a cache as floats
do. The rounding error has a proven bound, and every atom within it of the best is shortlisted, so
the solver's exact choice among them is the one that it would have made among all.

Unit vectors are scaled by FULL_SCALE and signals to at most that; products keep their high half.

To change it, know that:
- Each rounding adds its worst case to `first_errors` or `pending_errors`. A bound that is too small
  gives a wrong atom only now and then; one that is too large merely lengthens the shortlists.
- Sums may wrap round on the way, since only the final scores are known to fit.
- The time goes to reading Gram rows from the second cache, and to `correlate`'s multiplications.
"""

from typing import Any

import numpy as np

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined
from sparsefuse._numba.matmul import WIDTH, matmul
from sparsefuse.sparse._layout import BLOCK, FULL_SCALE, LANES, PANEL, SQUARE, Atoms, Workspace

_PANEL_VALUES = 2 * PANEL
_WORD = 64
_PAIRS = BLOCK // 2
_HIGH_HALF = 2.0**-16
_BELOW_INT16 = -(2**15) - 1


@inlined
def round_signals(lanes: int, norms: Any, atoms: Atoms, work: Workspace) -> None:
    """Round the newly based signals of `lanes`, whose scaled norms sum to `norms` over the sources.

    A dot product moves by at most each factor's norm times that of the other's rounding error.
    """
    n_sources, _, n_features = work.signals.shape
    errors = norms * (atoms.coarse_error * _HIGH_HALF) + n_sources  # One for each truncation.
    for source in range(n_sources):
        for lane in simd.set_bits(lanes):
            scale, squares = work.scales[lane], simd.zeros(work.signals, WIDTH)
            for start in range(0, n_features, WIDTH):
                values = simd.load(work.signals, (source, lane, start), WIDTH) * scale
                simd.store(work.coarse_signals, (source, lane, start), simd.to_int16(values))
                added = simd.rounding_error(values)
                squares += added * added
            simd.store(work.partials, (lane,), squares)
        added_norms = simd.sqrt(simd.totals(simd.load(work.partials, (), SQUARE)))
        errors += added_norms * ((FULL_SCALE + atoms.coarse_error) * _HIGH_HALF)
    _reset_errors(lanes, errors, work)


@inlined
def _are_many(n_pending: int, atoms: Atoms) -> bool:
    """Their products are then summed in 32 bits, which takes longer but shortens the lists."""
    return n_pending > 32 and not atoms.is_small


@inlined
def round_coefs(n_chosen: int, atoms: Atoms, work: Workspace) -> int:
    """Round the pending coefficients; return the lanes where one does not fit."""
    peaks = simd.zeros(work.coefs, LANES)
    n_halves = 2 if _are_many(n_chosen, atoms) else n_chosen  # One for each truncation
    errors = peaks + len(work.signals) * (n_halves // 2)
    scales = simd.load(work.scales, (), LANES)
    for source in range(len(work.signals)):
        for slot in range(n_chosen):
            values = simd.load(work.coefs, (source, slot), LANES) * scales
            simd.store(work.coarse_coefs, (source, slot), simd.to_int16(values))
            peaks = simd.maximum(peaks, abs(values))
            # Its rounding times an overlap, of under 2**15, and it times the overlap's rounding.
            errors += (abs(simd.rounding_error(values)) + abs(values) * _HIGH_HALF) * 0.5
    simd.store(work.pending_errors, (), errors)
    return peaks > FULL_SCALE


@inlined
def correlate(lanes: int, atoms: Atoms, work: Workspace) -> None:
    """Correlate every atom with the signals of `lanes`, four at a time to share the loads."""
    panels, signals, out = atoms.coarse_panels, work.coarse_signals, work.coarse_correlations
    for panel in range(len(panels)):
        for source in range(len(signals)):
            rest = lanes
            while simd.bit_count(rest) > 2:
                first, rest = _next_lane(rest, 0)
                second, rest = _next_lane(rest, 0)
                third, rest = _next_lane(rest, 0)
                fourth, rest = _next_lane(rest, third)
                sum0 = sum1 = sum2 = sum3 = simd.zeros(np.int32(0), PANEL)
                for pair in range(panels.shape[1]):
                    values = simd.load(panels, (panel, 0, pair * _PANEL_VALUES), _PANEL_VALUES)
                    sum0 += simd.pair_products(signals, (source, first, 2 * pair), values)
                    sum1 += simd.pair_products(signals, (source, second, 2 * pair), values)
                    sum2 += simd.pair_products(signals, (source, third, 2 * pair), values)
                    sum3 += simd.pair_products(signals, (source, fourth, 2 * pair), values)
                simd.store(out, (source, first, panel * PANEL), simd.high_halves(sum0))
                simd.store(out, (source, second, panel * PANEL), simd.high_halves(sum1))
                simd.store(out, (source, third, panel * PANEL), simd.high_halves(sum2))
                simd.store(out, (source, fourth, panel * PANEL), simd.high_halves(sum3))
            for lane in simd.set_bits(rest):
                sums = simd.zeros(np.int32(0), PANEL)
                for pair in range(panels.shape[1]):
                    values = simd.load(panels, (panel, 0, pair * _PANEL_VALUES), _PANEL_VALUES)
                    sums += simd.pair_products(signals, (source, lane, 2 * pair), values)
                simd.store(out, (source, lane, panel * PANEL), simd.high_halves(sums))


@inlined
def _next_lane(lanes: int, otherwise: int) -> tuple[int, int]:
    return simd.lowest_bit(lanes) if lanes else otherwise, lanes & (lanes - 1)


@inlined
def correlate_exactly(lanes: int, atoms: Atoms, work: Workspace) -> None:
    """Stand in for `round_signals` and `correlate`, and keep the exact values too."""
    start = stop = simd.lowest_bit(lanes) % LANES // 4 * 4
    while lanes >> stop:
        stop += 4
    for source in range(len(work.signals)):
        firsts = work.firsts[source, start:stop, : atoms.n_columns]
        matmul(work.signals[source, start:stop], atoms.columns, firsts)
        for lane in simd.set_bits(lanes):
            scale = work.scales[lane] * (FULL_SCALE * _HIGH_HALF)
            for at in range(0, atoms.n_columns, WIDTH):
                values = simd.load(work.firsts, (source, lane, at), WIDTH) * scale
                simd.store(work.coarse_correlations, (source, lane, at), simd.to_int16(values))
    _reset_errors(lanes, simd.zeros(work.firsts, LANES) + len(work.signals), work)


@inlined
def _reset_errors(lanes: int, errors: Any, work: Workspace) -> None:
    first, pending = work.first_errors, work.pending_errors
    simd.store(first, (), simd.where(lanes, errors, simd.load(first, (), LANES)))
    simd.store(pending, (), simd.where(lanes, 0, simd.load(pending, (), LANES)))


@inlined
def score(lanes: int, rebased: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Sum each atom's absolute correlations with the sources' residuals; note each block's best."""
    for lane in simd.set_bits(lanes):
        n_pending = 0 if rebased >> lane & 1 else n_chosen
        if len(work.signals) == 1 and not _are_many(n_pending, atoms):  # The usual case
            for block in range(len(work.block_bests)):
                _keep(lane, block, _magnitudes(0, lane, block, n_pending, atoms, work), work)
        else:
            _score_lane(lane, n_pending, atoms, work)
    for block in range(len(work.block_bests)):
        bests = simd.maxima(simd.load(work.coarse_partials, (block,), SQUARE))
        simd.store(work.block_bests, (block,), simd.widened(bests))


@inlined
def _score_lane(lane: int, n_pending: int, atoms: Atoms, work: Workspace) -> None:
    for source in range(len(work.signals) if _are_many(n_pending, atoms) else 0):
        for slot in range(n_pending):
            work.spaced_coefs[source, 2 * slot + 1] = work.coarse_coefs[source, slot, lane]
    for block in range(len(work.block_bests)):
        scores = simd.zeros(work.scores, BLOCK)
        for source in range(len(work.signals)):
            if _are_many(n_pending, atoms):
                scores += _fine_magnitudes(source, lane, block, n_pending, atoms, work)
            else:
                scores += _magnitudes(source, lane, block, n_pending, atoms, work)
        _keep(lane, block, scores, work)


@inlined
def _keep(lane: int, block: int, scores: Any, work: Workspace) -> None:
    simd.store(work.scores, (lane, block * BLOCK), scores)
    at = 0, block * SQUARE + lane * LANES
    simd.store(work.coarse_partials, at, simd.column_maxima(scores, LANES))


@inlined
def _magnitudes(
    source: int, lane: int, block: int, n_pending: int, atoms: Atoms, work: Workspace
) -> Any:
    values = simd.load(work.coarse_correlations, (source, lane, block * BLOCK), BLOCK)
    values -= n_pending // 2  # Each product below is rounded down, by a half on average.
    for slot in range(n_pending):
        atom = simd.item(work.support, (0, slot * LANES + lane))
        coef = simd.item(work.coarse_coefs, (source, 0, slot * LANES + lane))
        overlaps = simd.load(atoms.coarse_gram, (atom, block * BLOCK), BLOCK)
        values -= simd.multiply_high(overlaps, coef)
    return abs(values)


@inlined
def _fine_magnitudes(
    source: int, lane: int, block: int, n_pending: int, atoms: Atoms, work: Workspace
) -> Any:
    """Sum in 32 bits. A coefficient paired with a zero picks the even or the odd atoms."""
    even = odd = simd.zeros(np.int32(0), _PAIRS)
    for slot in range(n_pending):
        atom = simd.item(work.support, (0, slot * LANES + lane))
        overlaps = simd.load(atoms.coarse_gram, (atom, block * BLOCK), BLOCK)
        odd += simd.pair_products(work.spaced_coefs, (source, 2 * slot), overlaps)
        even += simd.pair_products(work.spaced_coefs, (source, 2 * slot + 1), overlaps)
    values = simd.load(work.coarse_correlations, (source, lane, block * BLOCK), BLOCK)
    return abs(values - simd.zipped_high_halves(even, odd))


@inlined
def prefetch_rows(lanes: int, newest: Any, atoms: Atoms) -> None:
    for lane in simd.set_bits(lanes):
        for at in range(0, len(atoms.rows), simd.CACHE_LINE // 2):
            simd.prefetch(atoms.coarse_gram, (newest[lane], at))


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

    # The best atom may score too low and another too high. Scores are integers, so the margin could
    # be rounded down; the half unit to spare covers the floats' own errors.
    errors = simd.load(work.first_errors, (), LANES) + simd.load(work.pending_errors, (), LANES)
    margins = 2 * errors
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
        before = count
        for start in range(0, work.scores.shape[1], _WORD):
            listed, first = _listed(lane, start, work), start * LANES + lane
            for _ in range(2):  # Nearly always all that there are, without a branch to mispredict.
                work.shortlist[np.uint64(count)] = first + simd.lowest_bit(listed) * LANES
                count += listed != 0
                listed &= listed - 1
            for bit in simd.set_bits(listed):
                work.shortlist[count] = first + bit * LANES
                count += 1
        work.n_listed[lane] = count - before
    return count


@inlined
def _listed(lane: int, start: int, work: Workspace) -> int:
    return simd.load(work.scores, (lane, start), _WORD) >= work.cutoffs[lane]
