"""Orthogonal matching pursuit, one signal at a time, for masks and non-negative coefficients."""

import math

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDE
from sparsefuse._numba.references import by_reference
from sparsefuse.sparse import _active_set as sets
from sparsefuse.sparse._active_set import ActiveSet, Dictionary
from sparsefuse.sparse._plain import Block, Goal, observe, write


@kernel
def pick(block: Block, atoms: Dictionary, goal: Goal, work: ActiveSet) -> None:
    block, atoms, work = by_reference(block), by_reference(atoms), by_reference(work)
    for index in range(len(block.ends)):
        observe(block, index, work)
        count, block.ends[index] = _pick(block, index, atoms, goal, work)
        write(block, index, count, work)


@inlined
def _pick(
    block: Block, index: int, atoms: Dictionary, goal: Goal, work: ActiveSet
) -> tuple[int, int]:
    energy = sets.start(block.signals[index], block.firsts[index], work)
    enough = (goal.max_error / block.units[index]) ** 2
    if not math.isfinite(energy):
        return 0, sets.NOT_FINITE
    rounding = sets.ROUNDING * simd.epsilon(work.first)
    squares = block.squares[index % len(block.squares)]
    for at in range(0, len(squares), WIDE):  # Atoms are compared by direction.
        values = simd.load(squares, (at,), WIDE)
        simd.store(work.hurdles, (at,), simd.if_greater(values, rounding**2, values, math.inf))
    n = 0
    for _ in range(len(squares) + 100 * len(work.support)):
        if n == goal.n_atoms or (goal.is_bounded and work.totals[sets.LEFT] <= enough):
            break
        atom, score = _most_correlated(goal.is_positive, work)
        if score <= rounding * rounding * energy:
            break
        if n == len(work.support):
            return 0, sets.NEEDS_ROOM
        work.hurdles[atom], work.kept[n] = math.inf, 0
        n = sets.join(atom, 0.0, n, n + 1 == goal.n_atoms and not goal.is_positive, atoms, work)
        if sets.needs_digits(goal.is_bounded, enough, work):
            return 0, sets.NEEDS_DIGITS
        while goal.is_positive:
            slot = _first_to_turn_negative(n, work)
            if slot < 0:
                break
            leaving = work.support[slot]
            if leaving != atom:  # Only rounding would undo the choice.
                work.hurdles[leaving] = squares[leaving]
            n = sets.leave(slot, n, atoms, work)
        for at in range(n):
            work.kept[at] = work.coefs[at]
    is_unmet = goal.is_bounded and work.totals[sets.LEFT] > enough + rounding * energy
    return n, sets.UNMET if is_unmet else sets.DONE


@inlined
def _most_correlated(is_positive: bool, work: ActiveSet) -> tuple[int, float]:
    """Return the atom, and the energy that it would explain alone."""
    leader = sets.first_leader(work)
    lanes = simd.lanes_of(leader[0])
    for at in range(0, len(work.first), lanes):
        values = simd.load(work.correlations, (at,), lanes)
        sizes = values * (abs(values) if is_positive else values)
        leader = sets.challenged(leader, at, sizes, simd.load(work.hurdles, (at,), lanes))
    return sets.winner(leader, work)


@inlined
def _first_to_turn_negative(n: int, work: ActiveSet) -> int:
    """Move the kept coefficients towards the fit while all stay positive (Lawson and Hanson)."""
    slot, step = -1, 2.0
    for at in range(n):
        if work.coefs[at] <= 0:
            share = work.kept[at] / max(work.kept[at] - work.coefs[at], 1e-300)
            if share < step:
                slot, step = at, share
    for at in range(n if slot >= 0 else 0):
        work.kept[at] += step * (work.coefs[at] - work.kept[at])
    return slot
