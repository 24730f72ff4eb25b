"""OMP over blocks of signals, for callers whose arguments are already checked."""

import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _checks
from sparsefuse.sparse._atoms import prepare_atoms
from sparsefuse.sparse._codes import Codes, unite
from sparsefuse.sparse._layout import new_workspace
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse._pursuit import pursue

# About two milliseconds: long enough to hide Python, short enough to balance threads.
_WORK_PER_BLOCK = 2**26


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
        self.atoms = prepare_atoms(dictionary, dtype, n_signals * (self.limit - 1), n_threads)
        self._local = threading.local()

    def block_size(self, n_sources: int) -> int:
        n_atoms, n_features = self.atoms.rows.shape
        work_per_signal = n_sources * (n_atoms + 64) * (n_features + self.limit**2)
        return 256 * (1 + _WORK_PER_BLOCK // work_per_signal // 256)

    def encode(self, signals: NDArray[Any]) -> Codes:
        """Code a block of shape (n_sources, n_signals, n_features) on the calling thread."""
        n_sources, n_signals, n_features = signals.shape
        dtype = self.atoms.rows.dtype
        if padding := self.atoms.rows.shape[1] - n_features:
            signals = np.concatenate([signals, np.zeros((n_sources, n_signals, padding), dtype)], 2)
        signals = _checks.kernel_array(signals, dtype)
        workspaces = vars(self._local)
        if (work := workspaces.get(str(n_sources))) is None:
            work = workspaces[str(n_sources)] = new_workspace(self.atoms, n_sources, self.limit)
        indptr = np.zeros(n_signals + 1, np.int32)
        indices = np.empty(n_signals * self.limit, np.int32)
        coefs = np.empty((n_sources, len(indices)), dtype)
        if not pursue(signals, self.atoms, self.max_error, work, indptr, indices, coefs):
            raise _checks.not_finite("signals")
        return Codes(indptr, indices[: indptr[-1]], np.ascontiguousarray(coefs[:, : indptr[-1]]))

    def encode_separately(self, signals: NDArray[Any]) -> Codes:
        """Like `encode`, but each source chooses its own atoms."""
        return unite([self.encode(each[np.newaxis]) for each in signals], len(self.atoms.rows))
