"""OMP on CUDA, with the steps and stopping rules of `sparse._pursuit` but no int16 screen.

A team of threads codes each signal. The teams of a warp advance together, so they share each read
of the dictionary and each instruction of the bookkeeping. A team that has finished takes steps of
length zero. No signal's result depends on its neighbours.
"""

import math
from typing import Any, NamedTuple

from numpy import int32

from sparsefuse._numba.simd import padded
from sparsefuse.sparse.cuda._platform import N_TEAMS, TEAM, WARP, cuda, device_function
from sparsefuse.sparse.cuda._teams import (
    ROUNDS,
    any_team,
    member,
    ops,
    team,
    team_item,
    team_max,
    team_sum,
)

at, like, span, long_span = ops.at, ops.like, ops.span, ops.long_span

PANEL = WARP * N_TEAMS
"""Atoms handled at once: a row for each thread of the warp, or a tile for each of a team."""
NOT_FINITE = -1
"""The count of a signal that holds NaN or infinity."""


class Sizes(NamedTuple):
    n_sources: Any
    n_signals: Any
    n_features: Any
    n_atoms: Any  # A multiple of PANEL
    limit: Any
    has_gram: Any
    share: Any  # This and the next are from `scratch_sizes`.
    scratch: Any


class Dictionary(NamedTuple):
    rows: Any  # (n_atoms, n_features), of unit norm
    panels: Any  # (n_atoms / PANEL, n_features, PANEL)
    gram: Any  # (n_atoms, n_atoms)
    inverse_norms: Any


class Tolerances(NamedTuple):
    max_error: Any
    rounding: Any
    dependence: Any
    tiny: Any


class PaddedCodes(NamedTuple):
    """Codes with zeros in their unused slots."""

    counts: Any  # (n_signals,)
    indices: Any  # (n_signals, limit)
    coefs: Any  # (n_sources, n_signals, limit)


class _Work(NamedTuple):
    """A team's state; `sparse._layout.Workspace` explains the names."""

    targets: Any  # (n_sources, n_features), N_TEAMS apart: the teams' values are interleaved
    correlations: Any  # (n_sources, n_atoms), with the targets
    coefs: Any  # (n_sources, limit)
    banked: Any  # (n_sources, limit)
    energies: Any  # (n_sources,)
    steps: Any  # (n_sources,)
    support: Any  # (limit,)
    overlaps: Any  # (limit,)
    alongs: Any  # (limit,)
    factor: Any  # A lower triangle, by rows


def scratch_sizes(n_sources: int, n_features: int, n_atoms: int, limit: int) -> tuple[int, int]:
    """Return the values that a team needs besides its targets, and all that a block needs."""
    size = n_sources * (n_atoms + 2 * limit + 2) + 3 * limit + limit * (limit + 1) // 2
    share = padded(size - TEAM, WARP) + TEAM  # Each team then starts in its own memory banks.
    return share, N_TEAMS * (share + n_sources * n_features)


@device_function
def _lay_out(scratch: Any, sizes: Sizes) -> _Work:
    correlations = at(scratch, N_TEAMS * sizes.n_sources * sizes.n_features + team() * sizes.share)
    coefs = at(correlations, sizes.n_sources * sizes.n_atoms)
    banked = at(coefs, sizes.n_sources * sizes.limit)
    energies = at(banked, sizes.n_sources * sizes.limit)
    steps = at(energies, sizes.n_sources)
    support = at(steps, sizes.n_sources)
    overlaps = at(support, sizes.limit)
    alongs = at(overlaps, sizes.limit)
    return _Work(
        at(scratch, team()),
        correlations,
        coefs,
        banked,
        energies,
        steps,
        ops.as_integers(support),
        overlaps,
        alongs,
        at(alongs, sizes.limit),
    )


def pursue(
    signals: Any,
    atoms: Dictionary,
    sizes: Sizes,
    tolerances: Tolerances,
    spill: Any,
    codes: PaddedCodes,
) -> None:
    """Code `signals` (n_sources, n_signals, n_features), in shared memory or else in `spill`."""
    if spill is None:
        scratch = ops.shared_memory(signals)
    else:
        scratch = at(spill, cuda.blockIdx.x * sizes.scratch)
    work = _lay_out(scratch, sizes)
    signal, is_real = team_item(sizes.n_signals)
    zero, one, rounding = like(signals, 0), like(signals, 1), tolerances.rounding

    unit = _start(at(signals, signal * sizes.n_features), tolerances.tiny, work, sizes)
    base, total = _measure(True, work, sizes)
    goal = like(signals, (tolerances.max_error / unit) * (tolerances.max_error / unit))
    floor = like(signals, math.sqrt(total)) * rounding
    noise, trace, count = floor * floor, zero, int32(0)
    is_finite = total < like(signals, math.inf)
    is_active = is_fresh = is_finite and base > max(goal, noise)

    for n_chosen in span(0, sizes.limit, 1):
        if not any_team(is_active):
            break
        if any_team(is_fresh):
            _correlate(scratch, atoms.panels, sizes)
        n_pending = n_chosen if is_active and not is_fresh else int32(0)
        atom, score = _best_atom(n_pending, atoms.gram, work, sizes)
        _find_overlaps(atom, n_chosen, atoms, work, sizes)
        distance, growth = _orthogonalise(n_chosen, work)
        is_active = is_active and score > floor and distance > growth * tolerances.dependence
        inverse = one / like(signals, math.sqrt(distance)) if is_active else zero
        trace += growth * inverse * inverse
        count = int32(count + is_active)
        strongest = _project(atom, n_chosen, inverse, work, sizes)

        doubt = base * (trace + like(signals, 4)) * rounding
        is_active = is_active and count < sizes.limit and strongest + doubt > goal
        is_inexact = strongest - doubt <= max(goal, base * like(signals, 1 / 1024))
        is_fresh = is_active and (is_inexact or not sizes.has_gram)
        if any_team(is_fresh):
            moved = _rebase(is_fresh, count, atoms.rows, work, sizes)
            strongest = _measure(is_fresh, work, sizes)[0]
            if is_fresh:
                noise += (base + moved) * trace * rounding * rounding
                base = strongest
                is_active = is_fresh = base > max(goal, noise)

    if is_real:
        if member() == 0:
            codes.counts[signal] = count if is_finite else NOT_FINITE
        _write(signal, count, unit, atoms.inverse_norms, work, sizes, codes)


@device_function
def _start(signal: Any, tiny: Any, work: _Work, sizes: Sizes) -> Any:
    """Load a signal, divided by a power of two so that no square overflows; return that power."""
    peak = tiny
    for source in span(0, sizes.n_sources, 1):
        values = at(signal, source * sizes.n_signals * sizes.n_features)
        for feature in long_span(member(), sizes.n_features, TEAM):
            peak = max(peak, abs(values[feature]))
    unit = like(signal, math.ldexp(like(signal, 1), math.frexp(team_max(peak))[1] - 1))
    scale = like(signal, 1) / unit
    for source in span(0, sizes.n_sources, 1):
        values = at(signal, source * sizes.n_signals * sizes.n_features)
        targets = at(work.targets, source * sizes.n_features * N_TEAMS)
        for feature in long_span(member(), sizes.n_features, TEAM):
            targets[feature * N_TEAMS] = values[feature] * scale
    for place in span(member(), sizes.n_sources * sizes.limit, TEAM):
        work.coefs[place] = work.banked[place] = 0
    return unit


@device_function
def _measure(is_fresh: bool, work: _Work, sizes: Sizes) -> tuple[Any, Any]:
    """Return the largest and the sum of the targets' energies, and store them if they are fresh."""
    strongest = total = like(work.targets, 0)
    for source in span(0, sizes.n_sources, 1):
        targets = at(work.targets, source * sizes.n_features * N_TEAMS)
        energy = like(targets, 0)
        for feature in span(member(), sizes.n_features, TEAM):
            energy += targets[feature * N_TEAMS] * targets[feature * N_TEAMS]
        energy = team_sum(energy)
        strongest, total = max(strongest, energy), total + energy
        if is_fresh and member() == 0:
            work.energies[source] = energy
    return strongest, total


@device_function
def _correlate(scratch: Any, panels: Any, sizes: Sizes) -> None:
    """Correlate all teams' targets at once. Those that are not fresh get the same values again."""
    mine = cuda.threadIdx.x * N_TEAMS
    correlations = at(scratch, N_TEAMS * sizes.n_sources * sizes.n_features + mine)
    for first in span(0, sizes.n_atoms, PANEL):
        columns = at(panels, first * sizes.n_features + mine)
        for source in span(0, sizes.n_sources, 1):
            targets = at(scratch, source * sizes.n_features * N_TEAMS)
            sums = ops.zero_tile(panels)
            for feature in long_span(0, sizes.n_features, 1):
                weights = ops.load_row(at(targets, feature * N_TEAMS))
                sums = ops.add_outer(sums, weights, ops.load_row(at(columns, feature * PANEL)))
            ops.store_tile(at(correlations, source * sizes.n_atoms + first), sizes.share, sums)
    cuda.syncthreads()


@device_function
def _best_atom(n_pending: int, gram: Any, work: _Work, sizes: Sizes) -> tuple[Any, Any]:
    """Return the atom of the largest summed correlation with the residuals, the first of a tie."""
    best_atom, best_score = int32(0), like(gram, 0)
    for first in span(member() * N_TEAMS, sizes.n_atoms, PANEL):
        scores = ops.zero_tile(gram)
        for source in span(0, sizes.n_sources, 1):
            sums = ops.load_tile(at(work.correlations, source * sizes.n_atoms + first), WARP)
            coefs = at(work.coefs, source * sizes.limit)
            for slot in long_span(0, n_pending, 1):
                overlaps = ops.load_tile(at(gram, work.support[slot] * sizes.n_atoms + first), WARP)
                sums = ops.add_outer(sums, (-coefs[slot],), overlaps)
            scores = ops.add_magnitudes(scores, sums)
        offset, score = ops.largest(scores, WARP)
        if score > best_score:
            best_atom, best_score = int32(first + offset), score
    for turn in range(ROUNDS):
        rival, score = ops.exchange(best_atom, 1 << turn), ops.exchange(best_score, 1 << turn)
        if (score > best_score) | ((score == best_score) & (rival < best_atom)):
            best_atom, best_score = rival, score
    return best_atom, best_score


@device_function
def _find_overlaps(atom: int, n_chosen: int, atoms: Dictionary, work: _Work, sizes: Sizes) -> None:
    for slot in span(member(), n_chosen, TEAM):
        if sizes.has_gram:
            work.overlaps[slot] = atoms.gram[work.support[slot] * sizes.n_atoms + atom]
        else:
            earlier = at(atoms.rows, work.support[slot] * sizes.n_features)
            newest = at(atoms.rows, atom * sizes.n_features)
            work.overlaps[slot] = _dot(earlier, newest, sizes.n_features)
    if member() == 0:
        work.support[n_chosen] = atom
    cuda.syncthreads()


@device_function
def _orthogonalise(n_chosen: int, work: _Work) -> tuple[Any, Any]:
    """Add a row to the factor; return the atom's squared distance from the span, and the row's."""
    zero, one = like(work.factor, 0), like(work.factor, 1)
    explained = growth = zero
    for slot in span(member(), n_chosen, TEAM):
        work.alongs[slot] = along = _dot(work.overlaps, _factor_row(work, slot), slot + 1)
        explained += along * along
    cuda.syncthreads()
    for other in span(member(), n_chosen + 1, TEAM):
        value = one if other == n_chosen else zero
        row = _factor_row(work, other)
        for slot in span(other, n_chosen, 1):
            value -= work.alongs[slot] * row[other]
            row = at(row, slot + 1)
        row[other] = value
        growth += value * value
    return one - team_sum(explained), team_sum(growth)


@device_function
def _project(atom: int, n_chosen: int, inverse: Any, work: _Work, sizes: Sizes) -> Any:
    """Step along the new direction; return the largest energy that remains."""
    strongest = like(work.energies, 0)
    for source in span(member(), sizes.n_sources, TEAM):
        pending = _dot(work.overlaps, at(work.coefs, source * sizes.limit), n_chosen)
        step = (work.correlations[source * sizes.n_atoms + atom] - pending) * inverse
        work.steps[source] = step
        work.energies[source] = energy = work.energies[source] - step * step
        strongest = max(strongest, energy)
    cuda.syncthreads()
    row = _factor_row(work, n_chosen)
    for slot in span(member(), n_chosen + 1, TEAM):
        row[slot] = value = row[slot] * inverse
        for source in span(0, sizes.n_sources, 1):
            work.coefs[source * sizes.limit + slot] += work.steps[source] * value
    return team_max(strongest)


@device_function
def _rebase(is_fresh: bool, count: int, rows: Any, work: _Work, sizes: Sizes) -> Any:
    """Replace the targets by their residuals; bank the coefficients, and return their energy."""
    n_sources, energy = sizes.n_sources * is_fresh, like(rows, 0)
    for source in span(0, n_sources, 1):
        targets = at(work.targets, source * sizes.n_features * N_TEAMS)
        coefs = at(work.coefs, source * sizes.limit)
        for feature in span(member(), sizes.n_features, TEAM):
            value = targets[feature * N_TEAMS]
            for slot in span(0, count, 1):
                value -= coefs[slot] * rows[work.support[slot] * sizes.n_features + feature]
            targets[feature * N_TEAMS] = value
    cuda.syncthreads()
    for place in span(member(), n_sources * sizes.limit, TEAM):
        energy += work.coefs[place] * work.coefs[place]
        work.banked[place] += work.coefs[place]
        work.coefs[place] = 0
    return team_sum(energy)


@device_function
def _write(
    signal: int,
    count: int,
    unit: Any,
    inverse_norms: Any,
    work: _Work,
    sizes: Sizes,
    codes: PaddedCodes,
) -> None:
    for slot in span(member(), count, TEAM):
        codes.indices[signal * sizes.limit + slot] = atom = work.support[slot]
        for source in span(0, sizes.n_sources, 1):
            place = source * sizes.limit + slot
            value = (work.banked[place] + work.coefs[place]) * unit * inverse_norms[atom]
            codes.coefs[(source * sizes.n_signals + signal) * sizes.limit + slot] = value


@device_function
def _factor_row(work: _Work, slot: int) -> Any:
    return at(work.factor, (slot * (slot + 1)) >> 1)


@device_function
def _dot(left: Any, right: Any, length: int) -> Any:
    total = like(left, 0)
    for index in span(0, length, 1):
        total += left[index] * right[index]
    return total
