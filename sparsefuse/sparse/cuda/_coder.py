"""OMP over blocks of signals on the GPU."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsefuse import _checks
from sparsefuse._simd import padded
from sparsefuse.sparse._codes import Codes
from sparsefuse.sparse._layout import MAX_GRAM_ATOMS
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.cuda import _pursuit as pursuit
from sparsefuse.sparse.cuda._platform import launch, max_blocks, require_gpu, xp

MAX_SHARED_BYTES = 2**15
BYTES_PER_BLOCK = 2**28
"""Of signals and codes on the card at once, so that a batch of any size is streamed."""


class CudaCoder:
    """A dictionary, from the host or the device, prepared once on the device."""

    def __init__(self, dictionary: Any, dtype: DTypeLike, limits: Limits, n_signals: int) -> None:
        require_gpu()
        self.limits, self.dtype = limits, np.dtype(dtype)
        n_atoms, n_features = dictionary.shape
        self.rows = xp.zeros((padded(n_atoms, pursuit.ATOMS_AT_ONCE), n_features), self.dtype)
        self.rows[:n_atoms] = self._on_device(dictionary)
        peaks = xp.abs(self.rows).max(axis=1, keepdims=True)
        if not xp.isfinite(peaks).all():
            raise _checks.not_finite("dictionary")
        peaks = xp.where(peaks > 0, peaks, 1)
        self.rows /= peaks  # So that no square overflows.
        norms = xp.maximum(xp.sqrt((self.rows * self.rows).sum(axis=1, keepdims=True)), 1)
        self.rows /= norms
        self.norms, self.columns = (peaks * norms).ravel(), xp.ascontiguousarray(self.rows.T)
        size = len(self.rows)
        has_gram = size <= min(MAX_GRAM_ATOMS, n_signals * (limits.n_atoms - 1))
        self.gram = xp.zeros((size * has_gram, size), self.dtype)
        if has_gram:
            launch(pursuit.fill_gram, size, self.rows, self.columns, self.gram)

    def block_size(self, n_sources: int) -> int:
        values = n_sources * (self.rows.shape[1] + 3 * self.limits.n_atoms)
        return max(BYTES_PER_BLOCK // (values * self.dtype.itemsize), 1)

    def encode(self, signals: Any) -> Codes:
        """Code a block of shape (n_sources, n_signals, n_features), into device arrays."""
        counts, indices, coefs = self.encode_padded(self._on_device(signals))
        if counts.min() == pursuit.NOT_FINITE:
            raise _checks.not_finite("signals")
        indptr = xp.zeros(len(counts) + 1, np.int32)
        indptr[1:] = xp.cumsum(counts)
        indices, coefs = indices.ravel(), coefs.reshape(len(coefs), -1)
        if int(indptr[-1]) < len(indices):
            used = xp.flatnonzero(xp.arange(self.limits.n_atoms) < counts[:, None])
            indices, coefs = indices[used], coefs[:, used]
        return Codes(indptr, indices, coefs / self.norms[indices])

    def encode_padded(self, signals: Any) -> tuple[Any, Any, Any]:
        """Return counts, indices and unit atoms' coefficients, zero-padded to the limit."""
        (n_sources, n_signals, n_features), limit = signals.shape, self.limits.n_atoms
        counts, indices = xp.empty(n_signals, np.int32), xp.zeros((n_signals, limit), np.int32)
        coefs = xp.zeros((n_sources, n_signals, limit), self.dtype)
        size = pursuit.scratch_size(n_sources, n_features, len(self.rows), limit)
        n_bytes = size * self.dtype.itemsize
        fits = n_bytes <= MAX_SHARED_BYTES
        n_blocks = min(n_signals, max_blocks(), max(BYTES_PER_BLOCK // n_bytes, 1))
        launch(
            pursuit.pursuit_kernel(self.dtype.name, fits),
            n_blocks,
            *(signals, self.rows, self.columns, self.gram, self.limits.max_error),
            xp.empty((2, 2) if fits else (n_blocks, size), self.dtype),
            *(counts, indices, coefs),
            shared_bytes=n_bytes * fits,
        )
        return counts, indices, coefs

    def _on_device(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            array = _checks.kernel_array(array, self.dtype)
        return xp.ascontiguousarray(xp.asarray(array), self.dtype)
