"""Laying a dictionary out for the OMP kernel."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDTH, product, spaced_zeros
from sparsefuse._threads import map_blocks, spans
from sparsefuse.sparse._layout import BLOCK, FULL_SCALE, MAX_GRAM_ATOMS, PANEL, Atoms


def prepare_atoms(
    dictionary: NDArray[Any], dtype: DTypeLike, n_selections: int, n_threads: int | None
) -> Atoms:
    """Lay out `dictionary` for about `n_selections` choices after each signal's first."""
    n_atoms = simd.padded(len(dictionary), BLOCK)
    n_features = simd.padded(dictionary.shape[1], WIDTH)
    n_panels = simd.padded(len(dictionary), PANEL) // PANEL
    # Without a Gram matrix each selection costs one pass over the dictionary, in int16.
    passes_to_build = n_atoms * np.dtype(dtype).itemsize * (0.25 + 16 / n_features)
    n_gram = n_atoms if n_atoms <= MAX_GRAM_ATOMS and passes_to_build < n_selections else 0
    atoms = Atoms(
        rows=simd.aligned_zeros((n_atoms, n_features), dtype),
        inverse_norms=np.zeros(n_atoms, dtype),
        coarse_panels=simd.aligned_zeros((n_panels, n_features // 2, 2 * PANEL), np.int16),
        coarse_error=0.0,
        gram=simd.aligned_zeros((n_gram, n_atoms), dtype),
        coarse_gram=simd.aligned_zeros((n_atoms // BLOCK, n_gram, BLOCK), np.int16),
    )
    atoms.rows[: len(dictionary), : dictionary.shape[1]] = dictionary
    pairs = np.empty(n_features // 2, np.int32)
    panels = atoms.coarse_panels.view(np.int32)
    error = _normalise(atoms.rows, atoms.inverse_norms, pairs.view(np.int16), pairs, panels)
    if math.isnan(error):
        raise _checks.not_finite("dictionary")
    if n_gram:
        _fill_gram(atoms, n_threads)
    return atoms._replace(coarse_error=error)


def unit_rows(atoms: NDArray[Any]) -> NDArray[np.float64]:
    """Scale each row to unit norm; zero rows stay zero."""
    atoms = np.array(atoms, np.float64, order="C")
    norms = np.linalg.norm(atoms, axis=1, keepdims=True)
    return np.divide(atoms, norms, out=atoms, where=norms > 0)


def _fill_gram(atoms: Atoms, n_threads: int | None) -> None:
    n_atoms, n_features = atoms.rows.shape
    columns = spaced_zeros(n_features, n_atoms, atoms.rows.dtype)
    columns[:] = atoms.rows.T

    def fill(span: slice) -> None:
        strip = product(atoms.rows[span], columns[:, : span.stop])
        atoms.gram[: span.start, span] = strip[:, : span.start].T
        atoms.gram[span, : span.stop] = strip

    list(map_blocks(fill, spans(n_atoms, BLOCK), n_threads if n_atoms > 512 else 1))
    _coarsen(atoms.gram, atoms.coarse_gram)


@inlined
def peaks_of(rows: NDArray[Any], row: int) -> Any:
    """Return a positive vector whose largest lane is the row's largest magnitude."""
    peaks = simd.zeros(rows, WIDTH) + simd.smallest_normal(rows)
    for start in range(0, rows.shape[1], WIDTH):
        peaks = simd.maximum(peaks, abs(simd.load(rows, (row, start), WIDTH)))
    return peaks


@inlined
def products(left: NDArray[Any], left_row: int, right: NDArray[Any], right_row: int) -> Any:
    """Return a vector whose lanes sum to the rows' dot product."""
    sums = simd.zeros(left, WIDTH)
    for start in range(0, left.shape[1], WIDTH):
        values = simd.load(left, (left_row, start), WIDTH)
        sums += values * simd.load(right, (right_row, start), WIDTH)
    return sums


@inlined
def dot(left: NDArray[Any], left_row: int, right: NDArray[Any], right_row: int) -> Any:
    return simd.total(products(left, left_row, right, right_row))


@kernel
def _normalise(
    rows: NDArray[Any],
    inverse_norms: NDArray[Any],
    coarse: NDArray[np.int16],
    coarse_pairs: NDArray[np.int32],
    panels: NDArray[np.int32],
) -> float:
    """Scale `rows` to unit norm and pack them into `panels`.

    Return the largest norm of a packed row's rounding error, or NaN if a row is not finite.
    """
    worst = 0.0
    for atom in range(len(rows)):
        shrink = 1 / simd.largest(simd.power_of_two_below(peaks_of(rows, atom)))
        for start in range(0, rows.shape[1], WIDTH):
            simd.store(rows, (atom, start), simd.load(rows, (atom, start), WIDTH) * shrink)
        norm = math.sqrt(dot(rows, atom, rows, atom))
        if math.isnan(norm):
            return math.nan
        if norm == 0:
            continue
        inverse_norms[atom] = shrink / norm
        squares = simd.zeros(rows, WIDTH)
        for start in range(0, rows.shape[1], WIDTH):
            values = simd.load(rows, (atom, start), WIDTH) * (1 / norm)
            simd.store(rows, (atom, start), values)
            simd.store(coarse, (start,), simd.to_int16(values * FULL_SCALE))
            errors = simd.rounding_error(values * FULL_SCALE)
            squares += errors * errors
        worst = max(worst, simd.total(squares))
        for pair in range(len(coarse_pairs)):
            panels[atom // PANEL, pair, atom % PANEL] = coarse_pairs[pair]
    return math.sqrt(worst)


@kernel
def _coarsen(gram: NDArray[Any], coarse: NDArray[np.int16]) -> None:
    for row in range(len(gram)):
        for block in range(len(coarse)):
            values = simd.load(gram, (row, block * BLOCK), BLOCK)
            simd.store(coarse, (block, row), simd.to_int16(values * FULL_SCALE))
