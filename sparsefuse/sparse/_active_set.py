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
SINGLE_DIGITS = 1e-3  # Float32 serves while no energy is this small a part of its whole.
_DEPENDENT = 1e-15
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
    scores: NDArray[Any]
    openness: NDArray[Any]
    """0 for an atom that may not join, or else the factor of its score."""
    mask: NDArray[Any]
    """1 for each observed feature."""
    observed: NDArray[np.int32]
    blend: NDArray[Any]
    weights: NDArray[Any]
    totals: NDArray[np.float64]
    """The residual's energy, and the number of observed features."""


def new_active_set(atoms: Dictionary, room: int) -> ActiveSet:
    (n_atoms, n_features), dtype = atoms.rows.shape, atoms.rows.dtype
    width = simd.padded(room, _LANES)
    return ActiveSet(
        np.zeros(room, np.int32),
        *simd.aligned_zeros((4, width), np.float64),
        *simd.aligned_zeros((2, room, width + _LANES), np.float64),
        simd.aligned_zeros((3, width), np.float64),
        *simd.aligned_zeros((5, n_atoms), dtype),
        np.ones(n_features, dtype),
        np.arange(n_features, dtype=np.int32),
        simd.aligned_zeros((n_features,), dtype),
        np.zeros(max(room, n_features), dtype),
        np.array([0.0, n_features]),
    )


@inlined
def start(signal: NDArray[Any], first: NDArray[Any], work: ActiveSet) -> float:
    """Empty the support, and return the signal's energy."""
    for at in range(0, len(first), WIDE):
        values = simd.load(first, (at,), WIDE)
        simd.store(work.first, (at,), values)
        simd.store(work.correlations, (at,), values)
        simd.store(work.drifts, (at,), simd.zeros(first, WIDE))
    squares = simd.zeros(signal, WIDTH)
    for at in range(0, len(signal), WIDTH):
        values = simd.load(signal, (at,), WIDTH)
        squares += values * values
    work.totals[0] = simd.total(squares)
    return work.totals[0]


@inlined
def best_atom(scores: NDArray[Any], tops: Any) -> tuple[int, float]:
    """`tops` is the running maximum of the scores' vectors."""
    top = simd.largest(tops)
    for at in range(0, len(scores), WIDE):
        found = simd.load(scores, (at,), WIDE) >= top
        if found:
            return at + simd.lowest_bit(found), np.float64(top)
    return 0, 0.0


@subroutine
def join(atom: int, sign: float, n: int, atoms: Dictionary, work: ActiveSet) -> float:
    """Add an atom to a support of `n`, and return its energy's share off their span.

    If that is 0, it lies in the span, and nothing has changed.
    """
    overlaps, along, row = work.small[0], work.small[1], work.factor[n]
    for slot in range(n):
        overlaps[slot] = _overlap(atom, work.support[slot], atoms, work)
    own = _overlap(atom, atom, atoms, work) + atoms.ridge
    _combine(overlaps, work.transposed, n, along)
    distance = own
    for slot in range(n):
        distance -= along[slot] * along[slot]
    if not distance > _DEPENDENT * own:
        return 0.0
    scale = 1 / math.sqrt(distance)
    _combine(along, work.factor, n, row)
    for slot in range(n):
        work.transposed[slot, n] = row[slot] = -scale * row[slot]
        work.transposed[n, slot] = work.factor[slot, n] = 0
    work.transposed[n, n] = row[n] = scale
    work.support[n], work.signs[n] = atom, sign
    work.coefs[n] = work.slopes[n] = work.kept[n] = 0
    fit, lean = scale * work.correlations[atom], scale * (sign - work.drifts[atom])
    work.totals[0] -= fit * fit
    _move(n, fit, lean, atoms, work)
    return distance / own


@subroutine
def leave(slot: int, n: int, atoms: Dictionary, work: ActiveSet) -> None:
    """Remove an atom from a support of `n`. The last takes its slot."""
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
    work.totals[0] += fit * fit
    _move(last, -fit, -lean, atoms, work)
    work.support[slot] = work.support[last]
    for values in work.signs, work.coefs, work.slopes, work.kept:
        values[slot] = values[last]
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
def _move(last: int, fit: float, lean: float, atoms: Dictionary, work: ActiveSet) -> None:
    """Go along the factor's row `last`: the coefficients by `fit`, and the slopes by `lean`."""
    row, weights, count = work.factor[last], work.weights, last + 1
    for slot in range(count):
        work.coefs[slot] += fit * row[slot]
        work.slopes[slot] += lean * row[slot]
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
        matrix, chosen, count = atoms.columns, work.observed, int(work.totals[1])
        for slot in range(count):
            weights[slot] = work.blend[chosen[slot]]
    for at in range(0, len(work.scores), WIDE):
        total = simd.zeros(weights, WIDE)
        for slot in range(count):
            values = simd.load(matrix, (simd.item(chosen, (slot,)), at), WIDE)
            total += values * simd.item(weights, (slot,))
        simd.store(
            work.correlations, (at,), simd.load(work.correlations, (at,), WIDE) - total * fit
        )
        simd.store(work.drifts, (at,), simd.load(work.drifts, (at,), WIDE) + total * lean)
