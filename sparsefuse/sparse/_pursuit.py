"""The kernel of orthogonal matching pursuit, for one source or several on a shared support.

LANES signals advance together. Each step shortlists atoms in int16 (`_screen`), chooses among them
in floating point, and extends the inverse Cholesky factor of the support's Gram matrix, with one
signal in each lane of a vector. No signal's result depends on its neighbours.

Residuals are not formed at each step: the chosen atoms stay *pending*, and their effect is read
from the Gram matrix. A signal is *rebased*, that is replaced by its true residual, once too few
digits of it remain. This keeps int16 selective, and float32 accurate, for long codes.

A set of lanes is an integer with one bit a lane.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDE, WIDTH
from sparsefuse._numba.references import by_reference
from sparsefuse.sparse import _screen as screen
from sparsefuse.sparse._atoms import dot, peaks_of, products
from sparsefuse.sparse._layout import (
    DEPENDENCE,
    FULL_SCALE,
    LANES,
    ROUNDING,
    SQUARE,
    ZERO_ROWS,
    Atoms,
    Workspace,
)

_HEADROOM = 1.25  # Coefficients up to this many times a signal's norm fit in int16.


@kernel
def pursue(
    signals: NDArray[Any],
    atoms: Atoms,
    max_error: float,
    work: Workspace,
    indptr: NDArray[np.int32],
    indices: NDArray[np.int32],
    coefs: NDArray[Any],
) -> int:
    """Code `signals` (n_sources, n_signals, n_features) as CSR.

    Return how many miss `max_error`, or -1 if any is not finite.
    """
    atoms, work = by_reference(atoms), by_reference(work)
    _, n_signals, n_features = signals.shape
    limit, n_unmet = len(work.support), 0
    # Past this, correlating afresh is cheaper than a row of the Gram matrix for each atom.
    max_pending = n_features * (3 if len(atoms.rows) <= 256 else 1) // 4 if len(atoms.gram) else 0
    for first in range(0, n_signals, LANES):
        n_lanes = min(LANES, n_signals - first)
        active = rebased = (1 << n_lanes) - 1
        if active & ~_start(signals, first, n_lanes, max_error, work):
            return -1
        for n_chosen in range(limit):
            if rebased:
                active &= ~_renew(rebased, atoms, work)
                screen.correlate(rebased & active, atoms, work)
            if not active:
                break
            _choose(active, rebased, n_chosen, atoms, work)
            _measure(active, n_chosen, atoms, work)
            active = _extend(active, n_chosen, work)
            if n_chosen + 1 < limit:
                finished, inexact = _review(n_chosen + 1, work)
                active &= ~finished
                rebased = active & inexact if n_chosen < max_pending else active
                if rebased:
                    _rebase(rebased, n_chosen + 1, atoms, work)
        _write(first, n_lanes, atoms, work, indptr, indices, coefs)
        if max_error:
            strongest, doubt = _energy_left(work)
            noise = simd.load(work.noise, (), LANES) * simd.load(work.bases, (), LANES)
            enough = simd.load(work.goals, (), LANES) + doubt + 2 * simd.sqrt(noise)
            n_unmet += simd.bit_count((strongest > enough) & ((1 << n_lanes) - 1))
    return n_unmet


@inlined
def _start(
    signals: NDArray[Any], first: int, n_lanes: int, max_error: float, work: Workspace
) -> int:
    """Load a batch, scaled so that no square overflows; return the lanes that are finite."""
    n_sources, _, n_features = signals.shape
    for lane in range(n_lanes):
        peaks = simd.zeros(signals, WIDTH)
        for source in range(n_sources):
            peaks = simd.maximum(peaks, peaks_of(signals[source], first + lane))
        simd.store(work.partials, (lane,), peaks)
    units = simd.power_of_two_below(simd.maxima(simd.load(work.partials, (), SQUARE)))
    simd.store(work.units, (), units)
    simd.store(work.scales, (), 1 / units)

    energies = simd.zeros(signals, LANES)
    for source in range(n_sources):
        for lane in range(n_lanes):
            squares = simd.zeros(signals, WIDTH)
            for start in range(0, n_features, WIDTH):
                values = simd.load(signals, (source, first + lane, start), WIDTH)
                values *= work.scales[lane]
                simd.store(work.signals, (source, lane, start), values)
                squares += values * values
            simd.store(work.partials, (lane,), squares)
        simd.store(work.energies, (source,), simd.totals(simd.load(work.partials, (), SQUARE)))
        energies += simd.load(work.energies, (source,), LANES)

    goals = max_error / units
    floors = simd.sqrt(energies) * (ROUNDING * simd.epsilon(signals))
    simd.store(work.goals, (), goals * goals)
    simd.store(work.floors, (), floors)
    simd.store(work.noise, (), floors * floors)
    simd.store(work.traces, (), simd.zeros(work.traces, LANES))
    simd.store(work.counts, (), simd.zeros(work.counts, LANES))
    return energies >= 0


@inlined
def _renew(lanes: int, atoms: Atoms, work: Workspace) -> int:
    """Round newly based signals to int16; return the lanes that have nothing left to explain."""
    strongest = norms = simd.zeros(work.energies, LANES)
    for source in range(len(work.signals)):
        energies = simd.load(work.energies, (source,), LANES)
        strongest = simd.maximum(strongest, energies)
        norms += simd.sqrt(energies)
    # Products halve correlations, so scores fit while the norms sum to twice the range.
    scales = (FULL_SCALE / _HEADROOM) / simd.maximum(simd.sqrt(strongest), norms * 0.5)
    simd.store(work.scales, (), simd.where(lanes, scales, simd.load(work.scales, (), LANES)))
    simd.store(work.bases, (), simd.where(lanes, strongest, simd.load(work.bases, (), LANES)))
    screen.round_signals(lanes, norms * scales, atoms, work)
    enough = simd.maximum(simd.load(work.goals, (), LANES), simd.load(work.noise, (), LANES))
    return lanes & (enough >= strongest)


@inlined
def _choose(active: int, rebased: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Add each lane's best atom to its support. Lanes just `rebased` have no pending atoms."""
    screen.score(active, rebased, n_chosen, atoms, work)
    contested = screen.nominate(active, n_chosen, work)
    simd.store(work.bests, (), simd.zeros(work.bests, LANES) - 1)
    for index in range(screen.shortlist(contested, work)):
        atom, lane = divmod(np.uint32(work.shortlist[index]), np.uint32(LANES))
        score = work.bests.dtype.type(0)
        for source in range(len(work.signals)):
            correlation = dot(atoms.rows, atom, work.signals[source], lane)
            for slot in range(0 if rebased >> lane & 1 else n_chosen):
                overlap = simd.item(atoms.gram, (atom, work.support[slot, lane]))
                correlation -= overlap * work.coefs[source, slot, lane]
            score += abs(correlation)
        best, leader = work.bests[lane], work.support[n_chosen, lane]
        work.support[n_chosen, lane] = simd.either(score > best, np.int32(atom), leader)
        work.bests[lane] = max(score, best)


@inlined
def _measure(active: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Find the new atoms' exact correlations with the signals, and overlaps with the supports."""
    for source in range(len(work.signals)):
        for lane in simd.set_bits(active):
            sums = products(atoms.rows, work.support[n_chosen, lane], work.signals[source], lane)
            simd.store(work.partials, (lane,), sums)
        simd.store(work.correlations, (source,), simd.totals(simd.load(work.partials, (), SQUARE)))
    rows = simd.load(work.support, (n_chosen,), LANES) * len(atoms.gram)
    for slot in range(n_chosen):
        if len(atoms.gram):
            offsets = rows + simd.load(work.support, (slot,), LANES)
            simd.store(work.overlaps, (slot,), simd.gather(atoms.gram, offsets))
        else:
            for lane in simd.set_bits(active):
                earlier, atom = work.support[slot, lane], work.support[n_chosen, lane]
                work.overlaps[slot, lane] = dot(atoms.rows, earlier, atoms.rows, atom)


@inlined
def _orthogonalise(n_chosen: int, work: Workspace) -> Any:
    """Put in the factor's next row the weights of the new atom's part off the support's span.

    Return that part's energy. Rows are taken four at a time from the last, to share the loads.
    """
    factor, newest = work.factor, ZERO_ROWS + n_chosen
    zero = simd.zeros(factor, LANES)
    distance = zero + 1
    for slot in range(n_chosen):
        simd.store(factor, (newest, slot), zero)
    simd.store(factor, (newest, n_chosen), distance)
    for row in range(n_chosen - 1, -1, -4):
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
    return distance


@inlined
def _extend(active: int, n_chosen: int, work: Workspace) -> int:
    """Project onto the enlarged supports; return the lanes where the new atom was of use."""
    zero, newest = simd.zeros(work.factor, LANES), ZERO_ROWS + n_chosen
    distance = _orthogonalise(n_chosen, work)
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
def _energy_left(work: Workspace) -> tuple[Any, Any]:
    """Return the largest of the sources' residual energies, and a bound on its rounding error."""
    strongest = simd.zeros(work.coefs, LANES)
    for source in range(len(work.signals)):
        strongest = simd.maximum(strongest, simd.load(work.energies, (source,), LANES))
    growth = (simd.load(work.traces, (), LANES) + 4) * (ROUNDING * simd.epsilon(work.coefs))
    return strongest, simd.load(work.bases, (), LANES) * growth


@inlined
def _review(n_chosen: int, work: Workspace) -> tuple[int, int]:
    """Round the coefficients to int16; return the lanes that are finished, and those to rebase."""
    strongest, doubt = _energy_left(work)
    overflowed = screen.round_coefs(n_chosen, work)
    bases, goals = simd.load(work.bases, (), LANES), simd.load(work.goals, (), LANES)
    # Shortlists lengthen with each atom, so an early rebase pays if enough steps remain.
    shrinkage = (5 + n_chosen) / 150 if len(work.support) - n_chosen >= 8 else 1 / 40
    inexact = simd.maximum(goals, bases * (shrinkage * shrinkage)) >= strongest - doubt
    return goals >= strongest + doubt, inexact | overflowed


@inlined
def _rebase(lanes: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Replace signals by their residuals, and bank their coefficients."""
    sizes, n_features = simd.load(work.bases, (), LANES), work.signals.shape[2]
    whole = n_features - n_features % WIDE
    for source in range(len(work.signals)):
        signals = work.signals[source]
        for lane in simd.set_bits(lanes):
            for start in range(0, whole, WIDE):
                _subtract_wide(source, lane, start, n_chosen, atoms, work)
            for start in range(whole, n_features, WIDTH):
                _subtract_narrow(source, lane, start, n_chosen, atoms, work)
            work.energies[source, lane] = dot(signals, lane, signals, lane)
        for slot in range(n_chosen):
            at = source, slot
            coefs = simd.load(work.coefs, at, LANES)
            moved = simd.where(lanes, coefs, 0)
            sizes += moved * moved
            simd.store(work.coefs, at, coefs - moved)
            simd.store(work.banked, at, simd.load(work.banked, at, LANES) + moved)
    rounding = ROUNDING * simd.epsilon(work.coefs)
    noise = sizes * simd.load(work.traces, (), LANES) * (rounding * rounding)
    simd.store(work.noise, (), simd.load(work.noise, (), LANES) + simd.where(lanes, noise, 0))


def _subtractor(width: int) -> Any:
    """Compile the subtraction of a lane's pending atoms from `width` of its features."""

    @inlined
    def subtract(
        source: int, lane: int, start: int, n_chosen: int, atoms: Atoms, work: Workspace
    ) -> None:
        values = simd.load(work.signals, (source, lane, start), width)
        for slot in range(n_chosen):
            atom = simd.load(atoms.rows, (simd.item(work.support, (slot, lane)), start), width)
            values -= atom * simd.item(work.coefs, (source, slot, lane))
        simd.store(work.signals, (source, lane, start), values)

    return subtract


_subtract_wide, _subtract_narrow = _subtractor(WIDE), _subtractor(WIDTH)


@inlined
def _write(
    first: int,
    n_lanes: int,
    atoms: Atoms,
    work: Workspace,
    indptr: NDArray[np.int32],
    indices: NDArray[np.int32],
    coefs: NDArray[Any],
) -> None:
    for lane in range(n_lanes):
        start = np.uint32(indptr[first + lane])
        indptr[first + lane + 1] = start + work.counts[lane]
        for source in range(len(coefs)):
            for slot in range(work.counts[lane]):
                atom = work.support[slot, lane]
                value = work.banked[source, slot, lane] + work.coefs[source, slot, lane]
                value *= work.units[lane]
                indices[start + slot] = atom
                coefs[source, start + slot] = value * simd.item(atoms.inverse_norms, (atom,))
