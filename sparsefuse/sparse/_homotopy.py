"""The lasso, by following its solution as the penalty falls (Osborne et al., 2000)."""

import math

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.references import by_reference
from sparsefuse.sparse import _active_set as sets
from sparsefuse.sparse._active_set import ActiveSet, Dictionary
from sparsefuse.sparse._plain import Block, Goal, observe, write


@kernel
def follow(block: Block, atoms: Dictionary, goal: Goal, work: ActiveSet) -> None:
    block, atoms, work = by_reference(block), by_reference(atoms), by_reference(work)
    for index in range(len(block.ends)):
        observe(block, index, work)
        count, block.ends[index] = _follow(block, index, atoms, goal, work)
        write(block, index, count, work)


@inlined
def _follow(
    block: Block, index: int, atoms: Dictionary, goal: Goal, work: ActiveSet
) -> tuple[int, int]:
    energy = sets.start(block.signals[index], block.firsts[index], work)
    unit = block.units[index]
    least, enough = goal.penalty / unit, (goal.max_error / unit) ** 2
    if not math.isfinite(energy):
        return 0, sets.NOT_FINITE
    floor = sets.ROUNDING * simd.epsilon(work.first) * math.sqrt(energy)
    work.hurdles[:] = 1
    n, penalty = 0, math.inf
    for _ in range(100 * len(work.support)):  # Rounding might cycle among ties.
        if sets.needs_digits(goal.is_bounded, enough, work):
            break
        atom, joins_at = _next_to_join(floor, goal.is_positive, work)
        slot, leaves_at = _next_to_leave(n, work)
        event = min(max(joins_at, leaves_at), penalty)
        stop = max(least, _penalty_for(enough, n, atoms.ridge, work)) if goal.is_bounded else least
        if event <= stop:
            stop = min(stop, penalty) if n else 0.0
            for at in range(n):
                value = work.coefs[at] - stop * work.slopes[at]
                work.kept[at] = value if value * work.signs[at] > 0 else 0.0
            is_unmet = goal.is_bounded and _error(
                stop, n, atoms.ridge, work
            ) > enough + floor * math.sqrt(energy)
            return n, sets.UNMET if is_unmet else sets.DONE
        penalty = event
        if leaves_at >= joins_at:
            n = sets.leave(slot, n, atoms, work)
            work.hurdles[:] = 1  # What lay in the span may do so no longer.
            for at in range(n):
                work.hurdles[work.support[at]] = math.inf
        elif n == len(work.support):
            return 0, sets.NEEDS_ROOM
        else:
            n = sets.join(atom, math.copysign(1.0, work.correlations[atom]), n, False, atoms, work)
            work.hurdles[atom] = math.inf
    return 0, sets.NEEDS_DIGITS


@inlined
def _next_to_join(floor: float, is_positive: bool, work: ActiveSet) -> tuple[int, float]:
    """An atom joins at the penalty that its correlation then equals."""
    leader, least = sets.first_leader(work), simd.epsilon(work.first)
    lanes = simd.lanes_of(leader[0])
    for at in range(0, len(work.first), lanes):
        correlations = simd.load(work.correlations, (at,), lanes)
        drifts, ones = simd.load(work.drifts, (at,), lanes), simd.load(work.hurdles, (at,), lanes)
        sizes = correlations if is_positive else abs(correlations)
        gaps = simd.maximum(simd.if_greater(correlations, 0, ones - drifts, ones + drifts), least)
        leader = sets.challenged(leader, at, simd.if_greater(sizes, floor, sizes, 0), gaps)
    return sets.winner(leader, work)


@inlined
def _next_to_leave(n: int, work: ActiveSet) -> tuple[int, float]:
    """An atom leaves at the penalty where its coefficient reaches zero."""
    slot, latest = 0, 0.0
    for at in range(n):
        fall, deficit = -work.signs[at] * work.slopes[at], -work.signs[at] * work.coefs[at]
        if min(fall, deficit - latest * fall) > 0:
            slot, latest = at, deficit / fall
    return slot, latest


@inlined
def _error_terms(n: int, ridge: float, work: ActiveSet) -> tuple[float, float, float]:
    """The residual's energy is a + 2 b λ + c λ². The ridge's own term is no part of it."""
    a, b, c = work.totals[sets.LEFT], 0.0, 0.0
    for at in range(n):
        coef, slope = work.coefs[at], work.slopes[at]
        a, b, c = (
            a - ridge * coef * coef,
            b + ridge * coef * slope,
            c + slope * (work.signs[at] - ridge * slope),
        )
    return a, b, c


@inlined
def _error(penalty: float, n: int, ridge: float, work: ActiveSet) -> float:
    a, b, c = _error_terms(n, ridge, work)
    return a + penalty * (2 * b + penalty * c)


@inlined
def _penalty_for(enough: float, n: int, ridge: float, work: ActiveSet) -> float:
    """Return the largest penalty at which this support leaves no more than `enough`."""
    a, b, c = _error_terms(n, ridge, work)
    if not n:
        return math.inf if a <= enough else 0.0
    square = b * b + c * (enough - a)
    return max((math.sqrt(square) - b) / c, 0.0) if square > 0 and c > 0 else 0.0
