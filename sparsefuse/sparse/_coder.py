"""OMP over blocks of signals, for callers whose arguments are already checked."""

import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse.sparse._atoms import prepare_atoms
from sparsefuse.sparse._codes import Codes, unite
from sparsefuse.sparse._layout import CACHE_BYTES, LANES, new_workspace
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse._pursuit import pursue

# About two milliseconds: long enough to hide Python, short enough to balance threads.
_WORK_PER_BLOCK = 2**26
_FIRST_ROOM = 256  # Atoms a code


class Coder:
    """A dictionary and limits, prepared once for any number of blocks and threads."""

    def __init__(
        self,
        dictionary: NDArray[Any],
        dtype: DTypeLike,
        limits: Limits,
        n_signals: int,
        n_threads: int | None,
    ) -> None:
        self.limit, self.max_error = limits
        self.atoms = prepare_atoms(dictionary, dtype, n_signals, self.limit, n_threads)
        may_stop_early = self.max_error > 0 or self.limit == min(dictionary.shape)
        self._room = _FIRST_ROOM if may_stop_early else self.limit
        self._length = 0 if self.max_error else self.limit  # Of the latest codes
        self._local = threading.local()

    def block_size(self, n_sources: int) -> int:
        n_atoms, n_features = self.atoms.rows.shape
        work_per_signal = n_sources * (n_atoms + 64) * (n_features + self.limit**2)
        return 256 * (1 + _WORK_PER_BLOCK // work_per_signal // 256)

    def encode(self, signals: NDArray[Any]) -> Codes:
        """Code a block of shape (n_sources, n_signals, n_features) on the calling thread."""
        return self.counted(signals)[0]

    def counted(self, signals: NDArray[Any]) -> tuple[Codes, int]:
        """As `encode`. Also return the number of signals that missed `max_error`."""
        signals = _checks.kernel_array(signals, self.atoms.rows.dtype)
        # The Cholesky factor grows as the square of a code's length, so room comes as it is needed.
        while (limit := self._room) < self.limit:
            codes, n_unmet = self._pursue(signals, limit)
            if np.diff(codes.indptr).max(initial=0) < limit:
                return codes, n_unmet
            self._room = max(self._room, 2 * limit)
        return self._pursue(signals, self.limit)

    def _pursue(self, signals: NDArray[Any], limit: int) -> tuple[Codes, int]:
        n_sources, n_signals, _ = signals.shape
        workspaces, key = vars(self._local), str(n_sources)
        if (work := workspaces.get(key)) is None or len(work.support) != limit:
            work = workspaces[key] = new_workspace(self.atoms, n_sources, limit)
        indptr = np.zeros(n_signals + 1, np.int32)
        indices = np.empty(n_signals * limit, np.int32)
        coefs = np.empty((n_sources, len(indices)), signals.dtype)
        settings = self.atoms, self.max_error, self._group_size(), work
        if (n_unmet := pursue(signals, *settings, indptr, indices, coefs)) < 0:
            raise _checks.not_finite("signals")
        size = indptr[-1]
        self._length = int(size) // max(n_signals, 1)
        return Codes(indptr, indices[:size], np.ascontiguousarray(coefs[:, :size])), n_unmet

    def _group_size(self) -> int:
        """As many signals advance together as can keep their Gram rows in the cache."""
        gram, length = self.atoms.coarse_gram, self._length
        if length > 1.5 * self.atoms.max_pending:  # They share passes over the dictionary instead.
            return LANES
        factor = length**2 * self.atoms.rows.itemsize // 2
        rows = gram.strides[0] * length if gram.nbytes > CACHE_BYTES // 2 else 0
        return min(1 << (CACHE_BYTES // (rows + factor + 1) >> 1).bit_length(), LANES)

    def encode_separately(self, signals: NDArray[Any]) -> Codes:
        """Like `encode`, but each source chooses its own atoms."""
        return unite([self.encode(each[np.newaxis]) for each in signals], len(self.atoms.rows))
