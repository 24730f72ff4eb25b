"""The kernel of orthogonal matching pursuit, for one source or several on a shared support.

LANES signals are loaded together, and advance in groups of up to all of them. Each step shortlists
atoms in int16 (`_screen`), chooses among them in floating point, and extends the inverse Cholesky
factor of the support's Gram matrix (`_factor`), with one signal in each lane of a vector.

Residuals are not formed at each step: the chosen atoms stay *pending*, and their effect is read
from the Gram matrix. A signal is *rebased*, that is replaced by its true residual, once too few
digits of it remain. This keeps int16 selective, and float32 accurate, for long codes.

To change it, know that:
- A set of lanes is an integer with one bit a lane. Vector stores also write the idle lanes, with
  anything up to NaN. So a sum over lanes, or an index taken from an idle one, must be masked.
- No signal's result may depend on its neighbours or on the group's size, since those vary with the
  blocks and threads. So each decision to rebase reads the lane's own state alone.
- Nothing is bounds-checked. `_layout` pads every array to the vectors that read it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import hints, simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDE, WIDTH
from sparsefuse._numba.references import by_reference
from sparsefuse.sparse import _screen as screen
from sparsefuse.sparse._atoms import dot, products
from sparsefuse.sparse._factor import extend
from sparsefuse.sparse._layout import (
    CACHE_BYTES,
    FULL_SCALE,
    LANES,
    ROUNDING,
    SQUARE,
    Atoms,
    Workspace,
)

_HEADROOM = 1.25  # Coefficients up to this many times a signal's norm fit in int16.
_LEAST_SHARE = 1 / 40  # Of a signal's norm. A smaller residual has too few digits.


@kernel
def pursue(
    signals: NDArray[Any],
    atoms: Atoms,
    max_error: float,
    group_size: int,
    work: Workspace,
    indptr: NDArray[np.int32],
    indices: NDArray[np.int32],
    coefs: NDArray[Any],
) -> int:
    """Code `signals` (n_sources, n_signals, n_features) as CSR.

    Return how many miss `max_error`, or -1 if any is not finite.
    """
    hints.leave_loops()
    atoms, work = by_reference(atoms), by_reference(work)
    n_signals, n_unmet = signals.shape[1], 0
    for first in range(0, n_signals, LANES):
        n_lanes = min(LANES, n_signals - first)
        lanes = (1 << n_lanes) - 1
        if lanes & ~_start(signals, first, n_lanes, max_error, work):
            return -1
        finished = 0
        for lane in range(0, n_lanes, group_size):
            group = lanes & ((1 << group_size) - 1) << lane
            finished |= _advance(group & ~finished, 0 if lane else lanes, atoms, work)
            _write(first, group, atoms, work, indptr, indices, coefs)
            n_unmet += simd.bit_count(group & _unmet(work)) if max_error else 0
    return n_unmet


@inlined
def _advance(active: int, fresh: int, atoms: Atoms, work: Workspace) -> int:
    """Code the `active` lanes to the end; return those of all lanes that `_renew` found finished.

    The first group renews every `fresh` lane, so that they share a pass over the dictionary.
    """
    simd.store(work.pending_errors, (), simd.zeros(work.pending_errors, LANES))
    rebased = unscored = active
    n_chosen = inexact = spent = int(np.int64(0))  # A literal would be compiled for as well.
    while active:
        if inexact:
            _rebase(inexact, n_chosen, atoms, work)
        if inexact | fresh:
            spent |= _renew(inexact | fresh, atoms, work)
            active, rebased, fresh = active & ~spent, rebased | inexact, 0
        screen.score(active & unscored, rebased, n_chosen, atoms, work)
        contested = screen.nominate(active, n_chosen, work)
        if atoms.n_columns:
            _choose_among_all(contested, rebased, n_chosen, atoms, work)
        else:
            n_listed = screen.shortlist(contested, work)
            unscored = inexact = contested & ~rebased & _worth_rebasing(n_chosen, atoms, work)
            if inexact:
                continue
            _choose(n_listed, rebased, n_chosen, atoms, work)
        _measure(active, n_chosen, atoms, work)
        active = extend(active, n_chosen, work)
        n_chosen += 1
        if n_chosen == len(work.support):
            break
        finished, inexact = _review(n_chosen, atoms, work)
        rebased, unscored, active = 0, active, active & ~finished
        inexact = active & inexact if n_chosen <= atoms.max_pending else active
    return spent


@inlined
def _worth_rebasing(n_chosen: int, atoms: Atoms, work: Workspace) -> int:
    """Shortlists lengthen as a residual shrinks. A rebase is due once they would cost as much."""
    (n_atoms, n_features), itemsize = atoms.rows.shape, atoms.rows.itemsize
    if atoms.is_small:  # See `_review`.
        return 0
    # Costs are in bytes read.
    rebasing = n_features * (n_chosen * itemsize + n_atoms)
    checking = 250 + 32 * n_chosen + n_features * itemsize
    n_checks = simd.load(work.n_checked, (), LANES) + simd.load(work.n_listed, (), LANES)
    has_shrunk = simd.load(work.bases, (), LANES) > 4 * _energy_left(work)[0]
    return has_shrunk & (n_checks * checking > rebasing)


@inlined
def _unmet(work: Workspace) -> int:
    strongest, doubt = _energy_left(work)
    noise = simd.load(work.noise, (), LANES) * simd.load(work.bases, (), LANES)
    return strongest > simd.load(work.goals, (), LANES) + doubt + 2 * simd.sqrt(noise)


@inlined
def _start(
    signals: NDArray[Any], first: int, n_lanes: int, max_error: float, work: Workspace
) -> int:
    """Load a batch, scaled so that no square overflows; return the lanes that are finite."""
    n_sources, _, n_given = signals.shape
    n_features, whole = work.signals.shape[2], n_given - n_given % WIDTH
    for source in range(n_sources if whole < n_given else 0):
        for lane in range(n_lanes):
            simd.store(work.signals, (source, lane, whole), simd.zeros(signals, WIDTH))
            for at in range(whole, n_given):
                work.signals[source, lane, at] = simd.item(signals, (source, first + lane, at))
    for lane in range(n_lanes):
        peaks = simd.zeros(signals, WIDTH) + simd.smallest_normal(signals)
        for source in range(n_sources):
            for start in range(0, n_features, WIDTH):
                if start < whole:
                    values = simd.load(signals, (source, first + lane, start), WIDTH)
                    simd.store(work.signals, (source, lane, start), values)
                else:
                    values = simd.load(work.signals, (source, lane, start), WIDTH)
                peaks = simd.maximum(peaks, abs(values))
        simd.store(work.partials, (lane,), peaks)
    units = simd.power_of_two_below(simd.maxima(simd.load(work.partials, (), SQUARE)))
    simd.store(work.units, (), units)
    simd.store(work.scales, (), 1 / units)

    energies = simd.zeros(signals, LANES)
    for source in range(n_sources):
        for lane in range(n_lanes):
            squares = simd.zeros(signals, WIDTH)
            for start in range(0, n_features, WIDTH):
                values = simd.load(work.signals, (source, lane, start), WIDTH) * work.scales[lane]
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
    """Correlate newly based signals; return the lanes that have nothing left to explain."""
    strongest = norms = simd.zeros(work.energies, LANES)
    for source in range(len(work.signals)):
        energies = simd.load(work.energies, (source,), LANES)
        strongest = simd.maximum(strongest, energies)
        norms += simd.sqrt(energies)
    # Products halve correlations, so scores fit while the norms sum to twice the range.
    scales = (FULL_SCALE / _HEADROOM) / simd.maximum(simd.sqrt(strongest), norms * 0.5)
    simd.store(work.scales, (), simd.where(lanes, scales, simd.load(work.scales, (), LANES)))
    simd.store(work.bases, (), simd.where(lanes, strongest, simd.load(work.bases, (), LANES)))
    simd.store(work.n_checked, (), simd.where(lanes, 0, simd.load(work.n_checked, (), LANES)))
    enough = simd.maximum(simd.load(work.goals, (), LANES), simd.load(work.noise, (), LANES))
    finished = lanes & (enough >= strongest)
    if atoms.n_columns:
        screen.correlate_exactly(lanes & ~finished, atoms, work)
    else:
        screen.round_signals(lanes & ~finished, norms * scales, atoms, work)
        screen.correlate(lanes & ~finished, atoms, work)
    return finished


@inlined
def _choose(n_listed: int, rebased: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Put the best of each shortlist in the support. Lanes just `rebased` have no pending atoms."""
    simd.store(work.bests, (), simd.zeros(work.bests, LANES) - 1)
    for index in range(n_listed):
        atom, lane = divmod(np.uint32(work.shortlist[index]), np.uint32(LANES))
        score = work.bests.dtype.type(0)
        for source in range(len(work.signals)):
            correlation = dot(atoms.rows, atom, work.signals[source], lane)
            for slot in range(0 if rebased >> lane & 1 else n_chosen):
                overlap = _overlap(atom, simd.item(work.support, (slot, lane)), atoms)
                correlation -= overlap * work.coefs[source, slot, lane]
            score += abs(correlation)
        best, leader = work.bests[lane], work.support[n_chosen, lane]
        work.support[n_chosen, lane] = simd.either(score > best, np.int32(atom), leader)
        work.bests[lane] = max(score, best)
        work.n_checked[lane] += 1


@inlined
def _choose_among_all(
    lanes: int, rebased: int, n_chosen: int, atoms: Atoms, work: Workspace
) -> None:
    """With exact `firsts`, whole vectors of atoms cost about what single ones do."""
    for lane in simd.set_bits(lanes):
        best = -1.0
        for start in range(0, atoms.n_columns, WIDTH):
            scores = simd.zeros(work.firsts, WIDTH)
            for source in range(len(work.signals)):
                values = simd.load(work.firsts, (source, lane, start), WIDTH)
                for slot in range(0 if rebased >> lane & 1 else n_chosen):
                    atom = simd.item(work.support, (slot, lane))
                    row = simd.load(atoms.gram, (atom, start), WIDTH)
                    values -= row * simd.item(work.coefs, (source, slot, lane))
                scores += abs(values)
            top = simd.largest(scores)
            if top > best:
                best, work.support[n_chosen, lane] = top, start + simd.lowest_bit(scores >= top)


@inlined
def _measure(active: int, n_chosen: int, atoms: Atoms, work: Workspace) -> None:
    """Find the new atoms' exact correlations with the signals, and overlaps with the supports."""
    newest = work.support[n_chosen]
    if atoms.coarse_gram.size > CACHE_BYTES and n_chosen + 1 < len(work.support):
        screen.prefetch_rows(active, newest, atoms)
    for source in range(len(work.signals)):
        if atoms.n_columns:
            for lane in simd.set_bits(active):
                work.correlations[source, lane] = work.firsts[source, lane, newest[lane]]
            continue
        for lane in simd.set_bits(active):
            sums = products(atoms.rows, newest[lane], work.signals[source], lane)
            simd.store(work.partials, (lane,), sums)
        simd.store(work.correlations, (source,), simd.totals(simd.load(work.partials, (), SQUARE)))
    if len(atoms.gram) and 2 * simd.bit_count(active) > LANES:
        rows = simd.load(newest, (), LANES) * atoms.gram.shape[1]
        for slot in range(n_chosen):
            offsets = rows + simd.load(work.support, (slot,), LANES)
            simd.store(work.overlaps, (slot,), simd.gather(atoms.gram, offsets))
        return
    for lane in simd.set_bits(active):
        for slot in range(n_chosen):
            work.overlaps[slot, lane] = _overlap(newest[lane], work.support[slot, lane], atoms)


@inlined
def _overlap(atom: int, other: int, atoms: Atoms) -> Any:
    if len(atoms.gram):
        return simd.item(atoms.gram, (atom, other))
    return dot(atoms.rows, atom, atoms.rows, other)


@inlined
def _energy_left(work: Workspace) -> tuple[Any, Any]:
    """Return the largest of the sources' residual energies, and a bound on its rounding error."""
    strongest = simd.zeros(work.coefs, LANES)
    for source in range(len(work.signals)):
        strongest = simd.maximum(strongest, simd.load(work.energies, (source,), LANES))
    growth = (simd.load(work.traces, (), LANES) + 4) * (ROUNDING * simd.epsilon(work.coefs))
    return strongest, simd.load(work.bases, (), LANES) * growth


@inlined
def _review(n_chosen: int, atoms: Atoms, work: Workspace) -> tuple[int, int]:
    """Round the coefficients to int16; return the lanes that are finished, and those to rebase."""
    strongest, doubt = _energy_left(work)
    overflowed = screen.round_coefs(n_chosen, atoms, work)
    bases, goals = simd.load(work.bases, (), LANES), simd.load(work.goals, (), LANES)
    # Shortlists lengthen with each atom. Where a rebase is cheap, it pays not to wait for that.
    is_early = atoms.is_small and len(work.support) - n_chosen >= 8
    shrinkage = (5 + n_chosen) / 150 if is_early else _LEAST_SHARE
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
    lanes: int,
    atoms: Atoms,
    work: Workspace,
    indptr: NDArray[np.int32],
    indices: NDArray[np.int32],
    coefs: NDArray[Any],
) -> None:
    longest = 0
    for lane in simd.set_bits(lanes):
        indptr[first + lane + 1] = indptr[first + lane] + work.counts[lane]
        longest = max(longest, work.counts[lane])
    for source in range(len(coefs)):
        for slot in range(longest):
            at = source, slot
            values = simd.load(work.banked, at, LANES) + simd.load(work.coefs, at, LANES)
            simd.store(work.banked, at, values * simd.load(work.units, (), LANES))
        for lane in simd.set_bits(lanes):
            start = np.uint32(simd.item(indptr, (first + lane,)))
            for slot in range(work.counts[lane]):
                atom = simd.item(work.support, (0, slot * LANES + lane))
                value = simd.item(work.banked, (source, 0, slot * LANES + lane))
                indices[np.uint64(start + slot)] = atom
                coefs[source, np.uint64(start + slot)] = value * simd.item(
                    atoms.inverse_norms, (atom,)
                )
