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
def pick(block: Block, atoms: Dictionary, goal: Goal, work: ActiveSet) -> int:
    """Code signals until one cannot be; return their number."""
    block, atoms, work = by_reference(block), by_reference(atoms), by_reference(work)
    for index in range(len(block.ends)):
        observe(block, index, work)
        count, block.ends[index] = _pick(block, index, atoms, goal, work)
        if block.ends[index] > sets.UNMET:
            return index
        write(block, index, count, work)
    return len(block.ends)


@inlined
def _pick(
    block: Block, index: int, atoms: Dictionary, goal: Goal, work: ActiveSet
) -> tuple[int, int]:
    energy = sets.start(block.signals[index], block.firsts[index], work)
    is_single, enough = work.scores.itemsize == 4, (goal.max_error / block.units[index]) ** 2
    if not math.isfinite(energy):
        return 0, sets.NOT_FINITE
    if is_single and goal.is_bounded and enough < sets.SINGLE_DIGITS * energy:
        return 0, sets.NEEDS_DIGITS
    rounding, squares = (
        sets.ROUNDING * simd.epsilon(work.scores),
        block.squares[index % len(block.squares)],
    )
    for at in range(0, len(squares), WIDE):  # Atoms are compared by direction.
        values = simd.load(squares, (at,), WIDE)
        simd.store(
            work.openness, (at,), simd.if_greater(values, rounding**2, 1 / simd.sqrt(values), 0)
        )
    n = 0
    for _ in range(len(squares) + 100 * len(work.support)):
        if n == goal.n_atoms or (goal.is_bounded and work.totals[0] <= enough):
            break
        atom, score = _most_correlated(goal.is_positive, work)
        if score <= rounding * math.sqrt(energy):
            break
        if n == len(work.support):
            return 0, sets.NEEDS_ROOM
        share = sets.join(atom, 0.0, n, atoms, work)
        if is_single and share < sets.SINGLE_DIGITS:
            return 0, sets.NEEDS_DIGITS
        work.openness[atom], n = 0, n + (share > 0)
        while goal.is_positive:
            slot = _first_to_turn_negative(n, work)
            if slot < 0:
                break
            leaving = work.support[slot]
            if leaving != atom:  # Only rounding would undo the choice.
                work.openness[leaving] = 1 / math.sqrt(squares[leaving])
            sets.leave(slot, n, atoms, work)
            n -= 1
        for at in range(n):
            work.kept[at] = work.coefs[at]
    is_unmet = goal.is_bounded and work.totals[0] > enough + rounding * energy
    return n, sets.UNMET if is_unmet else sets.DONE


@inlined
def _most_correlated(is_positive: bool, work: ActiveSet) -> tuple[int, float]:
    tops = simd.zeros(work.scores, WIDE)
    for at in range(0, len(work.scores), WIDE):
        scores = simd.load(work.correlations, (at,), WIDE) * simd.load(work.openness, (at,), WIDE)
        scores = scores if is_positive else abs(scores)
        simd.store(work.scores, (at,), scores)
        tops = simd.maximum(tops, scores)
    return sets.best_atom(work.scores, tops)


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
