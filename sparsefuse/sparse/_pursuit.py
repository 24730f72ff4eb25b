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

from sparsefuse import _simd as simd
from sparsefuse._jit import inlined, kernel
from sparsefuse._matmul import WIDTH
from sparsefuse.sparse import _screen as screen
from sparsefuse.sparse._atoms import dot, peaks_of
from sparsefuse.sparse._layout import DEPENDENCE, FULL_SCALE, LANES, ROUNDING, Atoms, Workspace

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
) -> bool:
    """Code `signals` (n_sources, n_signals, n_features) as CSR; return whether all are finite."""
    _, n_signals, n_features = signals.shape
    limit = len(work.support)
    # Past this, correlating afresh is cheaper than a row of the Gram matrix for each atom.
    max_pending = n_features // (2 if len(atoms.rows) <= 256 else 4) if len(atoms.gram) else 0
    for first in range(0, n_signals, LANES):
        n_lanes = min(LANES, n_signals - first)
        active = rebased = (1 << n_lanes) - 1
        if active & ~_start(signals, first, n_lanes, max_error, work):
            return False
        for n_chosen in range(limit):
            if rebased:
                active &= ~_renew(rebased, work)
                screen.correlate(rebased & active, atoms, work)
            if not active:
                break
            _choose(active, n_chosen, n_chosen if n_chosen <= max_pending else 0, atoms, work)
            active = _extend(active, n_chosen, work)
            if n_chosen + 1 < limit:
                finished, inexact = _review(n_chosen + 1, work)
                active &= ~finished
                rebased = active & inexact if n_chosen < max_pending else active
                if rebased:
                    _rebase(rebased, n_chosen + 1, atoms, work)
        _write(first, n_lanes, atoms, work, indptr, indices, coefs)
    return True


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
        work.units[lane] = simd.largest(peaks)
    units = simd.power_of_two_below(simd.load(work.units, (), LANES))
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
            work.energies[source, lane] = simd.total(squares)
        energies += simd.load(work.energies, (source,), LANES)

    goals = max_error / units
    floors = simd.sqrt(energies) * (ROUNDING * np.finfo(signals.dtype).eps)
    simd.store(work.goals, (), goals * goals)
    simd.store(work.floors, (), floors)
    simd.store(work.noise, (), floors * floors)
    simd.store(work.traces, (), simd.zeros(work.traces, LANES))
    simd.store(work.counts, (), simd.zeros(work.counts, LANES))
    return energies >= 0


@inlined
def _renew(lanes: int, work: Workspace) -> int:
    """Round newly based signals to int16; return the lanes that have nothing left to explain."""
    n_sources, _, n_features = work.signals.shape
    strongest = norms = simd.zeros(work.energies, LANES)
    for source in range(n_sources):
        energies = simd.load(work.energies, (source,), LANES)
        strongest = simd.maximum(strongest, energies)
        norms += simd.sqrt(energies)
    # Products halve correlations, so scores fit while the norms sum to twice the range.
    scales = (FULL_SCALE / _HEADROOM) / simd.maximum(simd.sqrt(strongest), norms * 0.5)
    simd.store(work.scales, (), simd.where(lanes, scales, simd.load(work.scales, (), LANES)))
    simd.store(work.bases, (), simd.where(lanes, strongest, simd.load(work.bases, (), LANES)))
    for source in range(n_sources):
        for lane in simd.set_bits(lanes):
            scale = work.scales[lane]
            for start in range(0, n_features, WIDTH):
                values = simd.load(work.signals, (source, lane, start), WIDTH) * scale
                simd.store(work.coarse_signals, (source, lane, start), simd.to_int16(values))
    enough = simd.maximum(simd.load(work.goals, (), LANES), simd.load(work.noise, (), LANES))
    return lanes & (enough >= strongest)


@inlined
def _choose(active: int, n_chosen: int, n_pending: int, atoms: Atoms, work: Workspace) -> None:
    """Add each lane's best atom to its support, with its exact correlations and overlaps."""
    screen.score(active, n_pending, atoms, work)
    for lane in simd.set_bits(screen.nominate(active, n_pending, n_chosen, work)):
        best_atom, best_score = 0, -1.0
        for index in range(screen.shortlist(lane, work)):
            atom = work.shortlist[index]
            score = 0.0
            for source in range(len(work.signals)):
                correlation = dot(atoms.rows, atom, work.signals[source], lane)
                for slot in range(n_pending):
                    overlap = simd.item(atoms.gram, (work.support[slot, lane], atom))
                    correlation -= overlap * work.coefs[source, slot, lane]
                score += abs(correlation)
            best_atom += (score > best_score) * (atom - best_atom)
            best_score = max(score, best_score)
        work.support[n_chosen, lane] = best_atom

    for source in range(len(work.signals)):
        for lane in simd.set_bits(active):
            atom = work.support[n_chosen, lane]
            work.correlations[source, lane] = dot(atoms.rows, atom, work.signals[source], lane)
    for slot in range(n_chosen):
        if len(atoms.gram):
            for lane in range(LANES):
                pair = work.support[slot, lane], work.support[n_chosen, lane]
                work.overlaps[slot, lane] = simd.item(atoms.gram, pair)
        else:
            for lane in simd.set_bits(active):
                earlier, atom = work.support[slot, lane], work.support[n_chosen, lane]
                work.overlaps[slot, lane] = dot(atoms.rows, earlier, atoms.rows, atom)


@inlined
def _extend(active: int, n_chosen: int, work: Workspace) -> int:
    """Project onto the enlarged supports; return the lanes where the new atom was of use."""
    zero = simd.zeros(work.factor, LANES)
    newest = n_chosen * (n_chosen + 1) // 2

    # The factor's new row expresses the part of the new atom that is off the support's span.
    distance = zero + 1
    for slot in range(n_chosen):
        row = slot * (slot + 1) // 2
        along = zero
        for other in range(slot + 1):
            overlaps = simd.load(work.overlaps, (other,), LANES)
            along += simd.load(work.factor, (row + other,), LANES) * overlaps
        distance -= along * along
        simd.store(work.factor, (newest + slot,), zero)
        for other in range(slot + 1):
            values = simd.load(work.factor, (newest + other,), LANES)
            values -= along * simd.load(work.factor, (row + other,), LANES)
            simd.store(work.factor, (newest + other,), values)
    simd.store(work.factor, (newest + n_chosen,), zero + 1)
    growth = zero
    for slot in range(n_chosen + 1):
        values = simd.load(work.factor, (newest + slot,), LANES)
        growth += values * values

    score = zero
    for source in range(len(work.signals)):
        correlations = simd.load(work.correlations, (source,), LANES)
        for slot in range(n_chosen):
            overlaps = simd.load(work.overlaps, (slot,), LANES)
            correlations -= simd.load(work.coefs, (source, slot), LANES) * overlaps
        simd.store(work.correlations, (source,), correlations)
        score += abs(correlations)

    is_independent = distance > growth * (DEPENDENCE * np.finfo(work.factor.dtype).eps)
    useful = active & is_independent & (score > simd.load(work.floors, (), LANES))
    counts = simd.where(useful, n_chosen + 1, simd.load(work.counts, (), LANES))
    simd.store(work.counts, (), counts)

    inverse = simd.where(useful, 1 / simd.sqrt(distance), 0)
    simd.store(work.traces, (), simd.load(work.traces, (), LANES) + growth * inverse * inverse)
    for slot in range(n_chosen + 1):
        values = simd.load(work.factor, (newest + slot,), LANES) * inverse
        simd.store(work.factor, (newest + slot,), simd.where(useful, values, 0))
    for source in range(len(work.signals)):
        steps = simd.where(useful, simd.load(work.correlations, (source,), LANES) * inverse, 0)
        energies = simd.load(work.energies, (source,), LANES) - steps * steps
        simd.store(work.energies, (source,), energies)
        simd.store(work.coefs, (source, n_chosen), zero)
        simd.store(work.banked, (source, n_chosen), zero)
        for slot in range(n_chosen + 1):
            values = simd.load(work.coefs, (source, slot), LANES)
            values += steps * simd.load(work.factor, (newest + slot,), LANES)
            simd.store(work.coefs, (source, slot), values)
    return useful


@inlined
def _review(n_chosen: int, work: Workspace) -> tuple[int, int]:
    """Round the coefficients to int16; return the lanes that are finished, and those to rebase."""
    strongest = peaks = simd.zeros(work.coefs, LANES)
    scales = simd.load(work.scales, (), LANES)
    for source in range(len(work.signals)):
        strongest = simd.maximum(strongest, simd.load(work.energies, (source,), LANES))
        for slot in range(n_chosen):
            values = simd.load(work.coefs, (source, slot), LANES) * scales
            peaks = simd.maximum(peaks, abs(values))
            simd.store(work.coarse_coefs, (source, slot), simd.to_int16(values))
    bases, goals = simd.load(work.bases, (), LANES), simd.load(work.goals, (), LANES)
    doubt = (
        bases
        * (simd.load(work.traces, (), LANES) + 4)
        * (ROUNDING * np.finfo(work.coefs.dtype).eps)
    )
    # Shortlists lengthen with each atom, so an early rebase pays if enough steps remain.
    shrinkage = (5 + n_chosen) / 200 if len(work.support) - n_chosen >= 8 else 1 / 40
    inexact = simd.maximum(goals, bases * (shrinkage * shrinkage)) >= strongest - doubt
    return goals >= strongest + doubt, inexact | (peaks > FULL_SCALE)


@inlined
def _rebase(lanes: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Replace signals by their residuals, and bank their coefficients."""
    sizes = simd.load(work.bases, (), LANES)
    for source in range(len(work.signals)):
        signals = work.signals[source]
        for lane in simd.set_bits(lanes):
            for start in range(0, signals.shape[1], WIDTH):
                values = simd.load(signals, (lane, start), WIDTH)
                for slot in range(n_chosen):
                    atom = simd.load(atoms.rows, (work.support[slot, lane], start), WIDTH)
                    values -= atom * work.coefs[source, slot, lane]
                simd.store(signals, (lane, start), values)
            work.energies[source, lane] = dot(signals, lane, signals, lane)
        for slot in range(n_chosen):
            at = source, slot
            coefs = simd.load(work.coefs, at, LANES)
            moved = simd.where(lanes, coefs, 0)
            sizes += moved * moved
            simd.store(work.coefs, at, coefs - moved)
            simd.store(work.banked, at, simd.load(work.banked, at, LANES) + moved)
            coarse = simd.load(work.coarse_coefs, at, LANES)
            simd.store(work.coarse_coefs, at, simd.where(lanes, 0, coarse))
    noise = (
        sizes * simd.load(work.traces, (), LANES) * (ROUNDING * np.finfo(work.coefs.dtype).eps) ** 2
    )
    simd.store(work.noise, (), simd.load(work.noise, (), LANES) + simd.where(lanes, noise, 0))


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
