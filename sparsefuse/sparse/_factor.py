"""OMP's least squares: the inverse Cholesky factor of each support's Gram matrix, a row a step.

Its first SHARED_ROWS rows have a signal in each lane, as all else in `_pursuit`. Later rows are
each signal's own, so that a long code can advance alone. Each is built just after the shared ones.
"""

from typing import Any

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined
from sparsefuse._numba.matmul import WIDTH
from sparsefuse.sparse._layout import DEPENDENCE, LANES, SHARED_ROWS, ZERO_ROWS, Workspace


@inlined
def extend(active: int, n_chosen: int, work: Workspace) -> int:
    """Project onto the enlarged supports; return the lanes where the new atom was of use."""
    zero, newest = simd.zeros(work.factor, LANES), ZERO_ROWS + min(n_chosen, SHARED_ROWS)
    distance = _orthogonalise(active, n_chosen, work)
    growth = zero
    for slot in range(n_chosen + 1):
        values = simd.load(work.factor, (newest, slot), LANES)
        growth += values * values

    score = zero
    for source in range(len(work.signals)):
        correlations = simd.load(work.correlations, (source,), LANES)
        for slot in range(n_chosen):
            overlaps = simd.load(work.overlaps, (slot,), LANES)
            correlations -= simd.load(work.coefs, (source, slot), LANES) * overlaps
        simd.store(work.correlations, (source,), correlations)
        score += abs(correlations)

    is_independent = distance > growth * (DEPENDENCE * simd.epsilon(work.factor))
    useful = active & is_independent & (score > simd.load(work.floors, (), LANES))
    counts = simd.where(useful, n_chosen + 1, simd.load(work.counts, (), LANES))
    simd.store(work.counts, (), counts)

    inverse = simd.where(useful, 1 / simd.sqrt(distance), 0)
    simd.store(work.traces, (), simd.load(work.traces, (), LANES) + growth * inverse * inverse)
    for slot in range(n_chosen + 1):
        values = simd.load(work.factor, (newest, slot), LANES) * inverse
        simd.store(work.factor, (newest, slot), simd.where(useful, values, 0))
    for lane in simd.set_bits(useful if n_chosen >= SHARED_ROWS else 0):
        row = work.later_rows[lane, ZERO_ROWS + n_chosen - SHARED_ROWS]
        for slot in range(n_chosen + 1):
            row[slot] = work.factor[newest, slot, lane]
    for source in range(len(work.signals)):
        steps = simd.where(useful, simd.load(work.correlations, (source,), LANES) * inverse, 0)
        energies = simd.load(work.energies, (source,), LANES) - steps * steps
        simd.store(work.energies, (source,), energies)
        simd.store(work.coefs, (source, n_chosen), zero)
        simd.store(work.banked, (source, n_chosen), zero)
        for slot in range(n_chosen + 1):
            values = simd.load(work.coefs, (source, slot), LANES)
            values += steps * simd.load(work.factor, (newest, slot), LANES)
            simd.store(work.coefs, (source, slot), values)
    return useful


@inlined
def _orthogonalise(active: int, n_chosen: int, work: Workspace) -> Any:
    """Put in the factor's next row the weights of the new atom's part off the support's span.

    Return that part's energy. Rows are taken four at a time from the last, to share the loads.
    """
    factor, n_shared = work.factor, min(n_chosen, SHARED_ROWS)
    newest = ZERO_ROWS + n_shared
    zero = simd.zeros(factor, LANES)
    distance = zero + 1
    for slot in range(n_chosen):
        simd.store(factor, (newest, slot), zero)
    simd.store(factor, (newest, n_chosen), distance)
    for row in range(n_shared - 1, -1, -4):
        along0 = along1 = along2 = along3 = zero
        for slot in range(row + 1):
            overlaps = simd.load(work.overlaps, (slot,), LANES)
            along0 += simd.load(factor, (row, slot), LANES) * overlaps
            along1 += simd.load(factor, (row + 1, slot), LANES) * overlaps
            along2 += simd.load(factor, (row + 2, slot), LANES) * overlaps
            along3 += simd.load(factor, (row + 3, slot), LANES) * overlaps
        distance -= (along0 * along0 + along1 * along1) + (along2 * along2 + along3 * along3)
        for slot in range(row + 1):
            values = simd.load(factor, (newest, slot), LANES)
            values -= simd.load(factor, (row, slot), LANES) * along0
            values -= simd.load(factor, (row + 1, slot), LANES) * along1
            values -= simd.load(factor, (row + 2, slot), LANES) * along2
            values -= simd.load(factor, (row + 3, slot), LANES) * along3
            simd.store(factor, (newest, slot), values)
    for lane in simd.set_bits(active if n_chosen > SHARED_ROWS else 0):
        distance = simd.where(
            1 << lane, distance - _along_later_rows(lane, n_chosen, work), distance
        )
    return distance


@inlined
def _along_later_rows(lane: int, n_chosen: int, work: Workspace) -> Any:
    """Do as `_orthogonalise` for one lane's later rows; return the energy along them."""
    rows, own, energy = work.later_rows[lane], work.own, work.own.dtype.type(0)
    own[:] = 0
    for slot in range(n_chosen):
        own[0, slot] = work.overlaps[slot, lane]
    for row in range(n_chosen - SHARED_ROWS - 1, -1, -4):
        sum0 = sum1 = sum2 = sum3 = simd.zeros(rows, WIDTH)
        for at in range(0, SHARED_ROWS + row + 1, WIDTH):
            overlaps = simd.load(own, (0, at), WIDTH)
            sum0 += simd.load(rows, (row, at), WIDTH) * overlaps
            sum1 += simd.load(rows, (row + 1, at), WIDTH) * overlaps
            sum2 += simd.load(rows, (row + 2, at), WIDTH) * overlaps
            sum3 += simd.load(rows, (row + 3, at), WIDTH) * overlaps
        along = simd.total(sum0), simd.total(sum1), simd.total(sum2), simd.total(sum3)
        for each in along:
            energy += each * each
        for at in range(0, SHARED_ROWS + row + 1, WIDTH):
            values = simd.load(own, (1, at), WIDTH)
            for offset in range(4):
                values += simd.load(rows, (row + offset, at), WIDTH) * along[offset]
            simd.store(own, (1, at), values)
    for slot in range(n_chosen):
        work.factor[ZERO_ROWS + SHARED_ROWS, slot, lane] -= own[1, slot]
    return energy
