"""Running a solver that takes one signal at a time over blocks, in as few digits as will do."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDE, WIDTH, multiply
from sparsefuse.sparse import _active_set as sets
from sparsefuse.sparse._active_set import ActiveSet, Dictionary
from sparsefuse.sparse._atoms import peaks_of
from sparsefuse.sparse._codes import Codes

_FIRST_ROOM = 48  # Atoms a code
_MAX_GRAM_BYTES = 2**28
_CORRELATIONS_AT_ONCE = 2**17


class Goal(NamedTuple):
    penalty: float
    max_error: float
    is_bounded: bool
    """Whether there is a `max_error`."""
    n_atoms: int
    is_positive: bool


class Block(NamedTuple):
    signals: NDArray[Any]
    """Zero where they are not observed, and divided by their `units`."""
    units: NDArray[np.float64]
    masks: NDArray[Any]
    """No rows, or one for each signal."""
    firsts: NDArray[Any]
    """The signals' correlations with the atoms."""
    squares: NDArray[Any]
    """The atoms' energies: one row, or under each signal's mask."""
    ends: NDArray[np.int8]
    indptr: NDArray[np.int32]
    indices: NDArray[np.int32]
    coefs: NDArray[Any]


class _Rows(NamedTuple):
    indptr: NDArray[Any]
    indices: NDArray[np.int32]
    data: NDArray[np.float64]

    def filled(self, empty: NDArray[np.intp], others: _Rows) -> _Rows:
        """Put other rows in the place of these empty ones."""
        counts = np.diff(self.indptr)
        counts[empty] = np.diff(others.indptr)
        places = self.indptr[empty].repeat(counts[empty])
        return _Rows(
            np.cumulative_sum(counts, dtype=np.int32, include_initial=True),
            np.insert(self.indices, places, others.indices),
            np.insert(self.data, places, others.data),
        )


class PlainCoder:
    """A dictionary and a goal, prepared once for any number of blocks and threads."""

    def __init__(
        self,
        solve: Callable[..., None],
        dictionary: NDArray[Any],
        dtype: DTypeLike,
        goal: Goal,
        n_signals: int,
        ridge: float = 0.0,
    ) -> None:
        """`n_signals` is how many unmasked ones to expect."""
        _checks.require_finite(dictionary, "dictionary")
        atoms = dictionary.astype(np.float64)
        peaks = np.abs(atoms).max(axis=1, keepdims=True)
        # Pursuit compares directions. The lasso weighs atoms by their norms, so all share a scale.
        atoms /= (scales := _powers_of_two(peaks if goal.n_atoms else peaks.max(keepdims=True)))
        norms = np.linalg.norm(atoms, axis=1, keepdims=True)
        atoms /= (more := _powers_of_two(norms if goal.n_atoms else norms.max(keepdims=True)))
        self._scales = (scales * more)[:, 0]
        self._goal = goal._replace(penalty=goal.penalty / float(self._scales[0]))
        self._ridge = ridge and ridge / float(self._scales[0]) ** 2
        self._solve, self._atoms, self._dtype = solve, atoms, np.dtype(dtype)
        self._wants_gram = 8 * n_signals > len(atoms)
        self._layouts: dict[Any, tuple[Dictionary, NDArray[Any]]] = {}
        self._lock, self._local, self._room = threading.Lock(), threading.local(), _FIRST_ROOM
        self.limit = goal.n_atoms or min(dictionary.shape)

    def block_size(self, n_sources: int = 1) -> int:
        return min(max(_CORRELATIONS_AT_ONCE // len(self._atoms) // 4 * 4, 16), 1024)

    def counted(
        self, signals: NDArray[Any], masks: NDArray[Any] | None = None
    ) -> tuple[Codes, int]:
        """Code one source's block. Also return the number of signals that missed `max_error`."""
        codes, ends = self._solved(signals[0], masks, self._dtype)
        coefs = codes.data / self._scales[codes.indices if len(self._scales) > 1 else 0]
        return Codes(codes.indptr, codes.indices, coefs.astype(self._dtype)[np.newaxis]), int(
            ends.sum()
        )

    def _solved(
        self, signals: NDArray[Any], masks: Any, dtype: np.dtype[Any]
    ) -> tuple[_Rows, NDArray[Any]]:
        """Those that need more room, or else more digits, are solved again."""
        atoms, squares = self._layout(dtype, masks is not None)
        block = self._block(signals, masks, atoms, squares, room := self._room)
        self._solve(block, atoms, self._goal, self._work(atoms, room))
        ends, size = block.ends, block.indptr[-1]
        codes = _Rows(block.indptr, block.indices[:size], block.coefs[:size])
        if ends.max(initial=0) <= sets.UNMET:
            return codes, ends
        if sets.NOT_FINITE in ends:
            raise _checks.not_finite("signals")
        if sets.NEEDS_ROOM in ends:
            self._room = max(self._room, 2 * room)
        elif dtype == np.float64:
            raise ValueError("the lasso's path does not end; add a ridge, however small")
        else:
            dtype = np.dtype(np.float64)
        again = np.flatnonzero(ends > sets.UNMET)
        more, ends[again] = self._solved(
            signals[again], None if masks is None else masks[again], dtype
        )
        return codes.filled(again, more), ends

    def _layout(self, dtype: np.dtype[Any], is_masked: bool) -> tuple[Dictionary, NDArray[Any]]:
        """Return the atoms, and the squares of their columns."""
        with self._lock:
            if (dtype, is_masked) not in self._layouts:
                n_atoms, n_features = self._atoms.shape
                shape = simd.padded(n_atoms, WIDE), simd.padded(n_features, WIDTH)
                has_gram = (
                    self._wants_gram
                    and not is_masked
                    and shape[0] ** 2 * dtype.itemsize <= _MAX_GRAM_BYTES
                )
                rows, columns, gram = (
                    simd.aligned_zeros(each, dtype)
                    for each in (
                        shape,
                        (shape[1], shape[0] + WIDTH),
                        (shape[0] * has_gram, shape[0] + WIDTH),
                    )
                )
                rows[:n_atoms, :n_features] = self._atoms
                columns[:, : shape[0]] = rows.T
                multiply(rows[: len(gram)], columns, gram)
                squares = np.square(columns[:, : shape[0]])
                self._layouts[dtype, is_masked] = (
                    Dictionary(rows, columns, gram, self._ridge),
                    squares if is_masked else squares.sum(axis=0, keepdims=True),
                )
            return self._layouts[dtype, is_masked]

    def _work(self, atoms: Dictionary, room: int) -> ActiveSet:
        known, key = vars(self._local), str(id(atoms))
        if key not in known or len(known[key].support) != room:
            known[key] = sets.new_active_set(atoms, room)
        return known[key]

    def _block(
        self, signals: NDArray[Any], masks: Any, atoms: Dictionary, squares: NDArray[Any], room: int
    ) -> Block:
        (count, n_features), (n_atoms, width) = signals.shape, atoms.rows.shape
        height, dtype = simd.padded(count, 4), atoms.rows.dtype
        padded = simd.aligned_zeros((height, width), dtype)
        seen = simd.aligned_zeros((height * (masks is not None), width), dtype)
        padded[:count, :n_features] = signals
        if masks is not None:
            seen[:count, :n_features] = masks
            multiply(seen, squares, squares := simd.aligned((height, n_atoms), dtype))
        _rescale(padded, seen, units := np.empty(height))
        multiply(padded, atoms.columns, firsts := simd.aligned((height, n_atoms), dtype))
        codes = (
            np.zeros(count + 1, np.int32),
            np.empty(count * room, np.int32),
            np.empty(count * room),
        )
        return Block(padded, units, seen, firsts, squares, np.empty(count, np.int8), *codes)


def _powers_of_two(sizes: NDArray[Any]) -> NDArray[Any]:
    """Dividing by them loses no digit."""
    return np.ldexp(1.0, np.frexp(sizes)[1] - 1)


@kernel
def _rescale(signals: NDArray[Any], masks: NDArray[Any], units: NDArray[np.float64]) -> None:
    """Clear what is not observed, and bring each peak near 1, so that no square overflows."""
    for row in range(len(signals)):
        for at in range(0, signals.shape[1] if len(masks) else 0, WIDTH):
            seen, values = simd.load(masks, (row, at), WIDTH), simd.load(signals, (row, at), WIDTH)
            simd.store(signals, (row, at), simd.if_greater(seen, 0, values, 0))
        units[row] = unit = simd.largest(simd.power_of_two_below(peaks_of(signals, row)))
        for at in range(0, signals.shape[1], WIDTH):
            simd.store(signals, (row, at), simd.load(signals, (row, at), WIDTH) * (1 / unit))


@inlined
def observe(block: Block, index: int, work: ActiveSet) -> None:
    if len(block.masks):
        count = 0
        for feature in range(len(work.mask)):
            work.mask[feature], work.observed[count] = block.masks[index, feature], feature
            count += block.masks[index, feature] > 0
        work.totals[sets.N_OBSERVED] = count


@inlined
def write(block: Block, index: int, count: int, work: ActiveSet) -> None:
    size = block.indptr[index]
    for slot in range(count):
        block.indices[size], block.coefs[size] = (
            work.support[slot],
            work.kept[slot] * block.units[index],
        )
        size += work.kept[slot] != 0
    block.indptr[index + 1] = size
