"""What the public solvers share: checking signals and atoms, and gathering the blocks' codes."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse

from sparsefuse import _checks
from sparsefuse._threads import map_blocks, spans
from sparsefuse.sparse._codes import Codes


class Signals(NamedTuple):
    rows: Any
    """An array, or a SciPy sparse one, of shape (n_signals, n_features)."""
    mask: NDArray[np.bool_] | None
    is_single: bool

    @classmethod
    def of(cls, signals: Any, mask: ArrayLike | None = None) -> Signals:
        """A masked array's mask joins `mask`."""
        if isinstance(signals, list | tuple) and any(map(np.ma.is_masked, signals)):
            signals = np.ma.asarray(signals)
        rows = signals if issparse(signals) else np.asarray(_checks.untracked(signals))
        if is_single := rows.ndim == 1:
            rows = rows.reshape(1, -1)
        rows = _checks.real_array(rows, "signals", ("n_signals", "n_features"), lambda x: x)
        seen = ~np.ma.getmaskarray(signals) if np.ma.is_masked(signals) else None
        if mask is not None:
            given, shape = np.asarray(mask), rows.shape[is_single:]
            if given.shape != shape or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
                raise ValueError(
                    f"mask must have the signals' shape, {shape}, and be true where they are "
                    f"observed; got {given.dtype} of shape {given.shape}"
                )
            seen = given.astype(bool) if seen is None else seen & (given != 0)
        rows = csr_array(rows) if issparse(rows) else rows
        return cls(rows, None if seen is None else seen.reshape(rows.shape), is_single)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The one to compute in."""
        return _checks.float_dtype(self.rows)

    @property
    def n_unmasked(self) -> int:
        return self.rows.shape[0] if self.mask is None else 0

    def coded(self, coder: Any, n_atoms: int, n_threads: int, warns: bool = True) -> csr_array:
        """It `warns` of a `max_error` that is missed."""
        parts, n_signals = self._parts(coder, n_threads, warns), self.rows.shape[0]
        (arrays,) = joined(parts, (1, n_signals), self.dtype, coder.limit)
        return csr_array(arrays, shape=(n_signals, n_atoms)[self.is_single :])

    def coded_densely(self, coder: Any, n_atoms: int, n_threads: int) -> NDArray[Any]:
        dense, start = np.zeros((self.rows.shape[0], n_atoms), self.dtype), 0
        for indptr, indices, coefs in self._parts(coder, n_threads, True):
            rows = np.arange(start, start := start + len(indptr) - 1)
            dense[rows.repeat(indptr[1:] - indptr[:-1]), indices] = coefs[0]
        return dense

    def _parts(self, coder: Any, n_threads: int, warns: bool) -> Iterator[Codes]:
        def code(block: slice) -> tuple[Codes, int]:
            rows = self.rows[block].toarray() if issparse(self.rows) else self.rows[block]
            masks = [] if self.mask is None else [self.mask[block]]
            codes, n_unmet = coder.counted(rows[np.newaxis], *masks)
            return codes, n_unmet * warns

        blocks = spans(self.rows.shape[0], coder.block_size(1))
        return reported(map_blocks(code, blocks, n_threads))


def reported(parts: Iterable[tuple[Codes, int]]) -> Iterator[Codes]:
    """Take blocks' codes with their counts of missed bounds, and warn once of them all."""
    n_signals = n_unmet = 0
    for codes, n_missed in parts:
        n_signals, n_unmet = n_signals + len(codes.indptr) - 1, n_unmet + n_missed
        yield codes
    if n_unmet:
        warnings.warn(
            f"{n_unmet} of {n_signals} signals did not reach max_error; they need more atoms, or a "
            "dictionary that spans them",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def require_match(signals: tuple[int, ...], dictionary: tuple[int, ...]) -> None:
    """Take their shapes."""
    if min(dictionary) > 0 and dictionary[1] == signals[-1]:
        return
    fits = {
        "dictionary.T": dictionary[0] == signals[-1],
        "signals.T": len(signals) == 2 and signals[0] == dictionary[1],
        "signals.T and dictionary.T": len(signals) == 2 and signals[0] == dictionary[0],
    }
    hint = next(
        (f". Atoms and signals are rows, so try the transpose: {x}" for x in fits if fits[x]), ""
    )
    raise ValueError(
        f"dictionary must have shape (n_atoms, {signals[-1]}) to match signals of shape {signals}, "
        f"and not be empty; got {dictionary}{hint * (min(dictionary) > 0)}"
    )


def atoms_for(signals: Signals, dictionary: Any) -> NDArray[Any]:
    dense = dictionary.toarray() if issparse(dictionary) else dictionary
    atoms = _checks.real_array(dense, "dictionary", ("n_atoms", "n_features"))
    require_match(signals.rows.shape[signals.is_single :], atoms.shape)
    return atoms


def joined(
    parts: Iterable[Codes], shape: tuple[int, int], dtype: Any, limit: int, xp: Any = np
) -> list[Any]:
    """Return each source's CSR arrays. Copying blocks as they come lets their memory be reused."""
    n_sources, n_signals = shape
    indptr = xp.zeros(n_signals + 1, np.int32 if n_signals * limit < 2**31 else np.int64)
    dtypes = [np.int32] + [dtype] * n_sources
    wholes = [xp.empty(n_signals * min(limit, 32), each) for each in dtypes]
    row = size = 0
    for part in parts:
        rows = indptr[row + 1 : row + len(part.indptr)]
        rows[:] = part.indptr[1:]
        rows += size
        row, start, size = row + len(rows), size, size + len(part.indices)
        if size > len(wholes[0]):
            wholes = [
                xp.concatenate([each[:start], xp.empty(2 * size - start, each.dtype)])
                for each in wholes
            ]
        for whole, piece in zip(wholes, [part.indices, *part.coefs], strict=True):
            whole[start:size] = piece
    is_snug = size >= 0.9 * len(wholes[0])
    indices, first, *others = (each[:size] if is_snug else each[:size].copy() for each in wholes)
    # SciPy sorts indices in place, so each source needs its own.
    return [(first, indices, indptr), *((coefs, indices.copy(), indptr.copy()) for coefs in others)]
