"""What online learning keeps of past signals, and the atoms that best fit it.

With C the codes of signals X, the error ½‖X - C D‖² depends on D only through C'C and C'X.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDTH, matmul
from sparsefuse.sparse._atoms import dot
from sparsefuse.sparse._codes import Codes

_NEGLIGIBLE = 1e-20  # Left to fade further, a sum would turn subnormal, which is slow.
_GROUP = 8  # Atoms that share one matrix product


class Surrogate(NamedTuple):
    """Padded with zeros to whole vectors."""

    atoms: NDArray[Any]
    pairs: NDArray[Any]
    """C'C"""
    targets: NDArray[Any]
    """C'X"""

    @classmethod
    def at(cls, atoms: NDArray[Any]) -> Surrogate:
        height, width = (simd.padded(side, WIDTH) for side in atoms.shape)
        new = cls(*(simd.aligned_zeros((height, x), atoms.dtype) for x in (width, height, width)))
        new.atoms[: len(atoms), : atoms.shape[1]] = atoms
        return new

    def fade(self, factor: float) -> None:
        _fade(self.pairs, factor)
        _fade(self.targets, factor)

    def add(self, signals: NDArray[Any], codes: Codes) -> None:
        _add(signals, codes, self.pairs, self.targets)

    def refit(self, is_positive: bool) -> None:
        """Move each atom in turn to its best place on the unit sphere."""
        _refit(*self, is_positive, np.empty_like(self.atoms[:_GROUP]))

    def replace(self, atoms: NDArray[Any]) -> None:
        """Take other atoms, and forget the past of those that differ by more than rounding."""
        ours = self.atoms[: len(atoms), : atoms.shape[1]]
        for atom in np.flatnonzero(np.abs(atoms - ours).max(axis=1) > 1e-5):
            self.targets[:] -= np.outer(self.pairs[atom], self.atoms[atom])
            self.pairs[atom] = self.pairs[:, atom] = self.targets[atom] = 0
            ours[atom] = atoms[atom]


@inlined
def _add_row(rows: NDArray[Any], row: int, factor: Any, others: NDArray[Any], other: int) -> None:
    for at in range(0, rows.shape[1], WIDTH):
        values = simd.load(others, (other, at), WIDTH) * factor
        simd.store(rows, (row, at), simd.load(rows, (row, at), WIDTH) + values)


@kernel
def _fade(sums: NDArray[Any], factor: float) -> None:
    for row in range(len(sums)):
        for at in range(0, sums.shape[1], WIDTH):
            values = simd.load(sums, (row, at), WIDTH) * factor
            simd.store(sums, (row, at), simd.if_greater(abs(values), _NEGLIGIBLE, values, 0))


@kernel
def _add(signals: NDArray[Any], codes: Codes, pairs: NDArray[Any], targets: NDArray[Any]) -> None:
    for signal in range(len(signals)):
        span = slice(codes.indptr[signal], codes.indptr[signal + 1])
        support, coefs = codes.indices[span], codes.coefs[0, span]
        for slot in range(len(support)):
            atom, coef = support[slot], coefs[slot]
            _add_row(targets, atom, coef, signals, signal)
            for other in range(len(support)):
                pairs[np.uint32(atom), np.uint32(support[other])] += coef * coefs[other]


@kernel
def _refit(
    atoms: NDArray[Any],
    pairs: NDArray[Any],
    targets: NDArray[Any],
    is_positive: bool,
    fits: NDArray[Any],
) -> None:
    """Algorithm 2 of Mairal et al. `fits` holds a group's rows of `pairs @ atoms`."""
    floor = 0.0 if is_positive else -math.inf
    for first in range(0, len(atoms), _GROUP):
        matmul(pairs[first : first + _GROUP], atoms, fits)
        for slot in range(_GROUP):
            atom = first + slot
            if pairs[atom, atom] == 0:
                continue
            for at in range(0, atoms.shape[1], WIDTH):
                pull = simd.load(targets, (atom, at), WIDTH) - simd.load(fits, (slot, at), WIDTH)
                best = simd.load(atoms, (atom, at), WIDTH) + pull * (1 / pairs[atom, atom])
                simd.store(fits, (slot, at), simd.maximum(best, floor))
            norm = math.sqrt(dot(fits, slot, fits, slot))
            if not 0 < norm < math.inf:
                continue
            for at in range(0, atoms.shape[1], WIDTH):
                best = simd.load(fits, (slot, at), WIDTH) * (1 / norm)
                simd.store(fits, (slot, at), best - simd.load(atoms, (atom, at), WIDTH))
                simd.store(atoms, (atom, at), best)
            for later in range(slot + 1, _GROUP):
                _add_row(fits, later, pairs[first + later, atom], fits, slot)
