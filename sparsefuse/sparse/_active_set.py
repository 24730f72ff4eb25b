"""One signal's least squares on a support that atoms join and leave. The plain solvers share it.

With G the support's Gram matrix, `factor` is any square F with F'F = G⁻¹. An atom joins by a new
row, and leaves by a reflection that gathers its column into the last row. Either way, that one row
says how the coefficients and all atoms' correlations change.

The lasso also follows `slopes`, G⁻¹ signs, and each atom's `drifts`, its overlap with them. At a
penalty λ, the coefficients are `coefs - λ slopes`, and the correlations `correlations + λ drifts`.

The support's algebra is in float64. What spans all atoms has the signals' dtype.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, subroutine
from sparsefuse._numba.matmul import WIDE, WIDTH

DONE, UNMET, NOT_FINITE, NEEDS_ROOM, NEEDS_DIGITS = range(5)
"""How a signal's coding ends."""
ROUNDING = 32  # Epsilons of a signal's norm, under which a correlation counts as none
_SINGLE_DIGITS = 1e3  # Float32 serves while rounding errors grow less than this.
_DEPENDENT, _STALE = 1e14, 1e6  # Growths at which an atom may not join, and a factor is rebuilt
ENERGY, LEFT, GROWTH, N_OBSERVED = range(4)
"""Of `totals`: the signal's energy, the residual's, and the sum of all steps' growth of errors."""
_RACE_BYTES = 2 * simd.REGISTER_BYTES
_LANES = 8


class Dictionary(NamedTuple):
    """Padded with zeros to whole vectors."""

    rows: NDArray[Any]
    columns: NDArray[Any]
    gram: NDArray[Any]
    """Without rows if it would not pay, or if signals are masked."""
    ridge: float


class ActiveSet(NamedTuple):
    support: NDArray[np.int32]
    signs: NDArray[np.float64]
    coefs: NDArray[np.float64]
    slopes: NDArray[np.float64]
    energies: NDArray[np.float64]
    kept: NDArray[np.float64]
    """The solver's own, one for each atom of the support."""
    factor: NDArray[np.float64]
    transposed: NDArray[np.float64]
    small: NDArray[np.float64]
    """Scratch: three rows as long as the support."""
    first: NDArray[Any]
    """The atoms' correlations with the signal itself."""
    correlations: NDArray[Any]
    drifts: NDArray[Any]
    hurdles: NDArray[Any]
    """The solver's own measure of each atom, infinite for one that may not join."""
    lanes: NDArray[Any]
    """0, 1, 2, and so on, as floats."""
    mask: NDArray[Any]
    """1 for each observed feature."""
    observed: NDArray[np.int32]
    blend: NDArray[Any]
    weights: NDArray[Any]
    totals: NDArray[np.float64]


def new_active_set(atoms: Dictionary, room: int) -> ActiveSet:
    (n_atoms, n_features), dtype = atoms.rows.shape, atoms.rows.dtype
    width = simd.padded(room, _LANES)
    arrays = [
        np.zeros(room, np.int32),
        *simd.aligned_zeros((5, width), np.float64),
        *simd.aligned_zeros((2, room, width + _LANES), np.float64),
        simd.aligned_zeros((3, width), np.float64),
        *simd.aligned_zeros((4, n_atoms), dtype),
        np.arange(WIDE, dtype=dtype),
        np.ones(n_features, dtype),
        np.arange(n_features, dtype=np.int32),
        simd.aligned_zeros((n_features,), dtype),
        np.zeros(max(room, n_features), dtype),
        np.array([0.0, 0, 0, n_features]),
    ]
    return ActiveSet._make(arrays)


@inlined
def start(signal: NDArray[Any], first: NDArray[Any], work: ActiveSet) -> float:
    """Empty the support, and return the signal's energy."""
    squares = simd.zeros(signal, WIDTH)
    for at in range(0, len(signal), WIDTH):
        values = simd.load(signal, (at,), WIDTH)
        squares += values * values
    work.totals[ENERGY] = simd.total(squares)
    _empty(first, work)
    return work.totals[ENERGY]


@inlined
def _empty(first: NDArray[Any], work: ActiveSet) -> None:
    for at in range(0, len(first), WIDE):
        values = simd.load(first, (at,), WIDE)
        simd.store(work.first, (at,), values)
        simd.store(work.correlations, (at,), values)
        simd.store(work.drifts, (at,), simd.zeros(first, WIDE))
    work.totals[LEFT], work.totals[GROWTH] = work.totals[ENERGY], 0


@inlined
def needs_digits(is_bounded: bool, enough: float, work: ActiveSet) -> bool:
    """Whether float32 is too coarse for the steps so far, or to tell when `enough` is left."""
    is_fine = is_bounded and enough * _SINGLE_DIGITS < work.totals[ENERGY]
    return work.first.itemsize == 4 and (is_fine or work.totals[GROWTH] > _SINGLE_DIGITS)


@inlined
def first_leader(work: ActiveSet) -> Any:
    """For each lane, a leader holds the start of the best run so far, and its score's terms."""
    zero = simd.zeros(work.first, simd.lanes_in(work.first, _RACE_BYTES))
    return zero, zero, zero + 1


@inlined
def challenged(leader: Any, at: int, sizes: Any, gaps: Any) -> Any:
    """The atoms from `at` score sizes / gaps. Comparing products spares the division."""
    starts, top, under = leader
    ours, theirs = sizes * under, top * gaps
    return (
        simd.if_greater(ours, theirs, at, starts),
        simd.if_greater(ours, theirs, sizes, top),
        simd.if_greater(ours, theirs, gaps, under),
    )


@inlined
def winner(leader: Any, work: ActiveSet) -> tuple[int, float]:
    """Return the first of the best atoms, and its score."""
    starts, top, under = leader
    atoms, scores = starts + simd.load(work.lanes, (), simd.lanes_of(top)), top / under
    best = simd.largest(scores)
    negated = simd.if_greater(best - scores, 0, -math.inf, 0 - atoms)
    return int(-simd.largest(negated)), np.float64(best)


@subroutine
def join(atom: int, sign: float, n: int, is_last: bool, atoms: Dictionary, work: ActiveSet) -> int:
    """Add an atom to a support of `n`, unless it lies in their span; return the new size.

    If it `is_last`, the correlations are not brought up to date.
    """
    overlaps, along, row = work.small[0], work.small[1], work.factor[n]
    for slot in range(n):
        overlaps[slot] = _overlap(atom, work.support[slot], atoms, work)
    work.energies[n] = distance = size = _overlap(atom, atom, atoms, work) + atoms.ridge
    _combine(overlaps, work.transposed, n, along)
    _combine(along, work.factor, n, row)
    for slot in range(n):
        distance -= along[slot] * along[slot]
        size += row[slot] * row[slot] * work.energies[slot]
    is_independent = distance * _DEPENDENT > size
    work.totals[GROWTH] += size / distance if is_independent else _STALE
    if not is_independent:
        return n
    scale = 1 / math.sqrt(distance)
    for slot in range(n):
        work.transposed[slot, n] = row[slot] = -scale * row[slot]
        work.transposed[n, slot] = work.factor[slot, n] = 0
    work.transposed[n, n] = row[n] = scale
    work.support[n], work.signs[n] = atom, sign
    work.coefs[n] = work.slopes[n] = 0
    fit, lean = scale * work.correlations[atom], scale * (sign - work.drifts[atom])
    work.totals[LEFT] -= fit * fit
    _move(n, fit, lean, work)
    if not is_last:
        _spread(n, fit, lean, atoms, work)
    return n + 1


@subroutine
def leave(slot: int, n: int, atoms: Dictionary, work: ActiveSet) -> int:
    """Remove an atom from a support of `n`, and return the new size. The last takes its slot."""
    is_stale = work.totals[GROWTH] > _STALE  # A reflection would leave few digits.
    if not is_stale:
        _reflect(slot, n, atoms, work)
    work.support[slot] = work.support[n - 1]
    for values in work.signs, work.coefs, work.slopes, work.energies, work.kept:
        values[slot] = values[n - 1]
    if not is_stale:
        return n - 1
    _empty(work.first, work)
    count = 0
    for at in range(n - 1):
        work.kept[count] = work.kept[at]
        count = join(work.support[at], work.signs[at], count, False, atoms, work)
    return count


@inlined
def _reflect(slot: int, n: int, atoms: Dictionary, work: ActiveSet) -> None:
    last, mirror, image, factor = n - 1, work.small[0], work.small[1], work.factor
    energy = 0.0
    for row in range(n):
        mirror[row] = work.transposed[slot, row]
        energy += mirror[row] * mirror[row]
    norm = math.copysign(math.sqrt(energy), mirror[last])
    mirror[last] += norm
    _combine(mirror, factor, n, image)
    for row in range(n):
        share = mirror[row] / (norm * mirror[last])
        for at in range(0, n, _LANES):
            change = simd.load(image, (at,), _LANES) * share
            simd.store(factor, (row, at), simd.load(factor, (row, at), _LANES) - change)
    fit = lean = 0.0
    for at in range(n):
        fit += factor[last, at] * work.first[work.support[at]]
        lean += factor[last, at] * work.signs[at]
    work.totals[LEFT] += fit * fit
    _move(last, -fit, -lean, work)
    _spread(last, -fit, -lean, atoms, work)
    for row in range(last):
        factor[row, slot] = factor[row, last]
        for at in range(last):
            work.transposed[at, row] = factor[row, at]


@inlined
def _overlap(atom: int, other: int, atoms: Dictionary, work: ActiveSet) -> float:
    if len(atoms.gram):
        return np.float64(simd.item(atoms.gram, (atom, other)))
    sums = simd.zeros(atoms.rows, WIDTH)
    for at in range(0, len(work.mask), WIDTH):
        seen = simd.load(atoms.rows, (atom, at), WIDTH) * simd.load(work.mask, (at,), WIDTH)
        sums += seen * simd.load(atoms.rows, (other, at), WIDTH)
    return np.float64(simd.total(sums))


@inlined
def _combine(weights: NDArray[Any], rows: NDArray[Any], n: int, out: NDArray[Any]) -> None:
    """Set the first `n` of `out` to `weights @ rows`, of `n` each."""
    for at in range(0, n, 2 * _LANES):
        low = high = simd.zeros(rows, _LANES)
        for row in range(n):
            weight = simd.item(weights, (row,))
            low += simd.load(rows, (row, at), _LANES) * weight
            high += simd.load(rows, (row, at + _LANES), _LANES) * weight
        simd.store(out, (at,), low)
        if at + _LANES < n:
            simd.store(out, (at + _LANES,), high)


@inlined
def _move(last: int, fit: float, lean: float, work: ActiveSet) -> None:
    """Go along the factor's row `last`: the coefficients by `fit`, and the slopes by `lean`."""
    for at in range(0, last + 1, _LANES):
        row = simd.load(work.factor, (last, at), _LANES)
        simd.store(work.coefs, (at,), simd.load(work.coefs, (at,), _LANES) + row * fit)
        simd.store(work.slopes, (at,), simd.load(work.slopes, (at,), _LANES) + row * lean)


@inlined
def _spread(last: int, fit: float, lean: float, atoms: Dictionary, work: ActiveSet) -> None:
    """Let all atoms' correlations and drifts follow that `_move`."""
    row, weights, count = work.factor[last], work.weights, last + 1
    for slot in range(count):
        weights[slot] = row[slot]
    for slot in range(count if atoms.ridge else 0):
        work.correlations[work.support[slot]] -= fit * atoms.ridge * row[slot]
        work.drifts[work.support[slot]] += lean * atoms.ridge * row[slot]
    matrix, chosen = atoms.gram, work.support
    if not len(matrix):  # Go through the features.
        for at in range(0, len(work.blend), WIDTH):
            blend = simd.zeros(weights, WIDTH)
            for slot in range(count):
                blend += simd.load(atoms.rows, (chosen[slot], at), WIDTH) * weights[slot]
            simd.store(work.blend, (at,), blend)
        matrix, chosen, count = atoms.columns, work.observed, int(work.totals[N_OBSERVED])
        for slot in range(count):
            weights[slot] = work.blend[chosen[slot]]
    for at in range(0, len(work.first), WIDE):
        total = simd.zeros(weights, WIDE)
        for slot in range(count):
            values = simd.load(matrix, (simd.item(chosen, (slot,)), at), WIDE)
            total += values * simd.item(weights, (slot,))
        simd.store(
            work.correlations, (at,), simd.load(work.correlations, (at,), WIDE) - total * fit
        )
        simd.store(work.drifts, (at,), simd.load(work.drifts, (at,), WIDE) + total * lean)
