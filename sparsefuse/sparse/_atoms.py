"""Laying a dictionary out for the OMP kernel."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDTH, matmul
from sparsefuse._threads import map_blocks
from sparsefuse.sparse._layout import BLOCK, CACHE_BYTES, FULL_SCALE, PANEL, Atoms

_MAX_GRAM_BYTES = 2**30


def prepare_atoms(
    dictionary: NDArray[Any], dtype: DTypeLike, n_signals: int, limit: int, n_threads: int | None
) -> Atoms:
    """Lay out `dictionary` for about `n_signals` codes of `limit` atoms."""
    n_atoms, itemsize = simd.padded(len(dictionary), BLOCK), np.dtype(dtype).itemsize
    n_features = simd.padded(dictionary.shape[1], WIDTH)
    n_panels = simd.padded(len(dictionary), PANEL) // PANEL
    # Without a Gram matrix each selection costs one pass over the dictionary, in int16.
    pays = n_atoms * itemsize * (0.15 + 16 / n_features) < n_signals * (limit - 1)
    n_gram = n_atoms if pays and n_atoms**2 * 2 <= _MAX_GRAM_BYTES else 0
    # The exact one spares only a dot product for each pair of a code's atoms.
    is_exact = 8 * n_gram**2 < n_signals * limit**2 * n_features
    is_exact &= n_gram**2 * itemsize <= _MAX_GRAM_BYTES
    # With few atoms, exact products with all cost less than one for each that is chosen.
    n_columns = simd.padded(len(dictionary), WIDTH)
    most = min(64 * max(limit, 8), 4 * CACHE_BYTES // n_features) // itemsize
    has_columns = n_gram > 0 and is_exact and n_features >= 128 and n_columns <= most
    atoms = Atoms(
        rows=simd.aligned_zeros((n_atoms, n_features), dtype),
        inverse_norms=np.zeros(n_atoms, dtype),
        coarse_panels=simd.aligned_zeros((n_panels, n_features // 2, 2 * PANEL), np.int16),
        coarse_error=0.0,
        columns=simd.aligned_zeros((n_features * has_columns, n_columns | WIDTH), dtype),
        n_columns=n_columns * has_columns,
        is_small=n_atoms * n_features <= 2**15,
        max_pending=_max_pending(n_atoms, n_features, itemsize) if n_gram else 0,
        gram=simd.aligned((n_gram * is_exact, n_atoms + WIDTH), dtype),
        # An odd stride spreads a column over the cache.
        coarse_gram=simd.aligned((n_gram, n_atoms + simd.CACHE_LINE), np.int16),
    )
    atoms.rows[: len(dictionary), : dictionary.shape[1]] = dictionary
    pairs = np.empty(n_features // 2, np.int32)
    panels = atoms.coarse_panels.view(np.int32)
    error = _normalise(atoms.rows, atoms.inverse_norms, pairs.view(np.int16), pairs, panels)
    if math.isnan(error):
        raise _checks.not_finite("dictionary")
    if has_columns:
        atoms.columns[:, :n_columns] = atoms.rows[:n_columns].T
    if n_gram:
        _fill_gram(atoms, n_threads)
    return atoms._replace(coarse_error=error)


def _max_pending(n_atoms: int, n_features: int, itemsize: int) -> int:
    """A pending atom costs its Gram row. Afresh, it costs its own row, and all cost a product."""
    extra_bytes = max(2 * n_atoms - 2 * n_features * itemsize, 1)
    return min(n_atoms * n_features // (2 * extra_bytes), n_features * 3 // 4)


def unit_rows(atoms: NDArray[Any]) -> NDArray[np.float64]:
    """Scale each row to unit norm; zero rows stay zero."""
    atoms = np.array(atoms, np.float64, order="C")
    norms = np.linalg.norm(atoms, axis=1, keepdims=True)
    return np.divide(atoms, norms, out=atoms, where=norms > 0)


def _fill_gram(atoms: Atoms, n_threads: int | None) -> None:
    def fill(block: int) -> None:
        columns = simd.aligned((atoms.rows.shape[1], BLOCK + WIDTH), atoms.rows.dtype)
        columns[:, :BLOCK] = atoms.rows[block * BLOCK : (block + 1) * BLOCK].T
        tile, mirror = simd.aligned((2, BLOCK, BLOCK + WIDTH), atoms.rows.dtype)
        _fill_blocks(block, columns, tile, mirror, atoms)

    is_large = len(atoms.rows) * atoms.rows.size > 2**25
    list(map_blocks(fill, range(len(atoms.rows) // BLOCK), n_threads if is_large else 1))


@kernel
def _fill_blocks(
    block: int, columns: NDArray[Any], tile: NDArray[Any], mirror: NDArray[Any], atoms: Atoms
) -> None:
    """Fill one column of blocks from the diagonal down, and its mirror image."""
    for other in range(block, len(atoms.rows) // BLOCK):
        matmul(atoms.rows[other * BLOCK : (other + 1) * BLOCK], columns, tile[:, :BLOCK])
        _put_block(tile, other, block, atoms)
        if other != block:
            for row in range(BLOCK):
                for column in range(BLOCK):
                    mirror[row, column] = simd.item(tile, (column, row))
            _put_block(mirror, block, other, atoms)


@inlined
def _put_block(tile: NDArray[Any], down: int, across: int, atoms: Atoms) -> None:
    for row in range(BLOCK):
        values, atom = simd.load(tile, (row,), BLOCK), down * BLOCK + row
        if len(atoms.gram):
            simd.store(atoms.gram, (atom, across * BLOCK), values)
        simd.store(atoms.coarse_gram, (atom, across * BLOCK), simd.to_int16(values * FULL_SCALE))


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
