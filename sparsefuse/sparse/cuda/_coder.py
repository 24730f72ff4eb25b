"""OMP over blocks of signals on the GPU."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsefuse import _checks
from sparsefuse._numba.simd import padded
from sparsefuse.sparse._atoms import prepare_atoms
from sparsefuse.sparse._codes import Codes
from sparsefuse.sparse._layout import DEPENDENCE, ROUNDING
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.cuda import _pursuit as pursuit
from sparsefuse.sparse.cuda._launch import launch
from sparsefuse.sparse.cuda._platform import N_TEAMS, TEAM, require_gpu, to_host, xp
from sparsefuse.sparse.cuda._pursuit import PANEL, PaddedCodes, Sizes
from sparsefuse.sparse.cuda._teams import member, ops, team_item

MAX_SHARED_BYTES = 48 * 2**10
BYTES_PER_BLOCK = 2**29
"""Of signals, codes and scratch on the card at once, so that a batch of any size is streamed."""
_MAX_GRAM_ATOMS = 4096


class CudaCoder:
    """A dictionary, from the host or the device, prepared once and kept on the device."""

    def __init__(
        self,
        dictionary: Any,
        dtype: DTypeLike,
        limits: Limits,
        n_signals: int,
        n_threads: int | None = None,
    ) -> None:
        require_gpu()
        self.limit, self.dtype = limits.n_atoms, np.dtype(dtype)
        self.n_atoms, self.n_features = padded(len(dictionary), PANEL), dictionary.shape[1]
        wants_gram = self.n_atoms <= min(n_signals * (self.limit - 1), _MAX_GRAM_ATOMS)
        atoms = prepare_atoms(to_host(dictionary), dtype, sys.maxsize * wants_gram, 2, n_threads)
        rows = atoms.rows[: self.n_atoms, : self.n_features]
        panels = rows.reshape(-1, PANEL, self.n_features).swapaxes(1, 2)
        gram = atoms.gram[: self.n_atoms, : self.n_atoms]
        self.atoms = pursuit.Dictionary(
            *(on_device(each, dtype) for each in (rows, panels, gram, atoms.inverse_norms))
        )
        info = np.finfo(rows.dtype)
        self.tolerances = pursuit.Tolerances(
            np.float64(limits.max_error), ROUNDING * info.eps, DEPENDENCE * info.eps, info.tiny
        )

    def block_size(self, n_sources: int) -> int:
        values = n_sources * (self.n_features + 3 * self.limit)
        if self._spills(sizes := self._sizes(n_sources, 0)):
            values += int(sizes.scratch) // N_TEAMS
        return max(BYTES_PER_BLOCK // (values * self.dtype.itemsize), 1)

    def encode(self, signals: Any) -> Codes:
        """Code a block of shape (n_sources, n_signals, n_features), into device arrays."""
        n_sources, n_signals, _ = signals.shape
        codes = self.encode_padded(on_device(signals, self.dtype))
        if codes.counts.min() == pursuit.NOT_FINITE:
            raise _checks.not_finite("signals")
        indptr = xp.zeros(n_signals + 1, np.int32)
        xp.cumsum(codes.counts, dtype=np.int32, out=indptr[1:])
        size = int(indptr[-1])
        packed = Codes(indptr, xp.empty(size, np.int32), xp.empty((n_sources, size), self.dtype))
        launch(pack, n_signals * TEAM, codes, self._sizes(n_sources, n_signals), packed)
        return packed

    def encode_padded(self, signals: Any) -> PaddedCodes:
        """Code a contiguous block that is on the device."""
        n_sources, n_signals, _ = signals.shape
        codes = PaddedCodes(
            xp.empty(n_signals, np.int32),
            xp.zeros((n_signals, self.limit), np.int32),
            xp.zeros((n_sources, n_signals, self.limit), self.dtype),
        )
        sizes = self._sizes(n_sources, n_signals)
        spill, n_bytes = None, int(sizes.scratch) * self.dtype.itemsize
        if self._spills(sizes):
            spill, n_bytes = xp.empty((-(-n_signals // N_TEAMS), sizes.scratch), self.dtype), 0
        arguments = signals, self.atoms, sizes, self.tolerances, spill, codes
        launch(pursuit.pursue, n_signals * TEAM, *arguments, shared_bytes=n_bytes)
        return codes

    def _sizes(self, n_sources: int, n_signals: int) -> Sizes:
        shape = self.n_features, self.n_atoms, self.limit
        scratch = pursuit.scratch_sizes(n_sources, *shape)
        if scratch[1] >= 2**31:
            raise ValueError(f"codes of up to {self.limit} atoms are too long for the GPU")
        return Sizes(*map(np.int32, (n_sources, n_signals, *shape, len(self.atoms.gram), *scratch)))

    def _spills(self, sizes: Sizes) -> bool:
        return int(sizes.scratch) * self.dtype.itemsize > MAX_SHARED_BYTES


def on_device(array: Any, dtype: DTypeLike) -> Any:
    if isinstance(array, np.ndarray):
        array = _checks.kernel_array(array, dtype)
    return xp.ascontiguousarray(xp.asarray(array), dtype)


def pack(codes: PaddedCodes, sizes: Sizes, packed: Codes) -> None:
    """Copy the used slots to the places that `packed.indptr` gives."""
    signal, is_real = team_item(sizes.n_signals)
    start, size = packed.indptr[signal], packed.indptr[sizes.n_signals]
    for slot in ops.span(member(), codes.counts[signal] * is_real, TEAM):
        packed.indices[start + slot] = codes.indices[signal * sizes.limit + slot]
        for source in ops.span(0, sizes.n_sources, 1):
            place = (source * sizes.n_signals + signal) * sizes.limit + slot
            packed.coefs[source * size + start + slot] = codes.coefs[place]
