"""Sparse codes of several sources on one support, and what fusion does with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse._numba.matmul import WIDE


class Codes(NamedTuple):
    """Codes in CSR form. `coefs` has a row for each source."""

    indptr: NDArray[np.int32]
    indices: NDArray[np.int32]
    coefs: NDArray[Any]


def l1_norms(codes: Codes) -> NDArray[Any]:
    """Return the norms, of shape (n_sources, n_signals)."""
    norms = np.empty((len(codes.coefs), len(codes.indptr) - 1), codes.coefs.dtype)
    _sum_magnitudes(codes.indptr, codes.coefs, norms)
    return norms


def unite(separate: Sequence[Codes], n_atoms: int) -> Codes:
    """Put sources that were coded one by one on the union of their supports."""
    indptrs = np.cumsum([0] + [len(codes.indices) for codes in separate[:-1]])[:, np.newaxis]
    indptrs = indptrs + np.stack([codes.indptr for codes in separate])
    indices = np.concatenate([codes.indices for codes in separate])
    coefs = np.concatenate([codes.coefs[0] for codes in separate])
    united = Codes(
        np.zeros_like(separate[0].indptr),
        np.zeros_like(indices),
        np.zeros((len(separate), len(coefs)), coefs.dtype),
    )
    _unite(indptrs, indices, coefs, np.full(n_atoms, -1), united)
    size = united.indptr[-1]
    return Codes(united.indptr, united.indices[:size], united.coefs[:, :size].copy())


@kernel
def add_atoms(
    signals: NDArray[Any], codes: Codes, coefs: NDArray[Any], dictionary: NDArray[Any]
) -> None:
    """Add to `signals` what `coefs`, on the support of `codes`, stand for."""
    n_signals, n_features = signals.shape
    whole = n_features - n_features % WIDE
    for signal in range(n_signals):
        first, stop = codes.indptr[signal], codes.indptr[signal + 1]
        for start in range(0, whole, WIDE):
            values = simd.load(signals, (signal, start), WIDE)
            for at in range(first, stop):
                atom = simd.load(dictionary, (simd.item(codes.indices, (at,)), start), WIDE)
                values += atom * simd.item(coefs, (at,))
            simd.store(signals, (signal, start), values)
        if whole < n_features:
            rest = signals[signal, whole:]
            for at in range(first, stop):
                entries, coef = dictionary[codes.indices[at], whole:], coefs[at]
                for feature in range(len(rest)):
                    rest[feature] += entries[feature] * coef


@kernel
def _sum_magnitudes(indptr: NDArray[np.int32], coefs: NDArray[Any], norms: NDArray[Any]) -> None:
    for source in range(len(norms)):
        for signal in range(norms.shape[1]):
            norm = norms.dtype.type(0)
            for at in range(indptr[signal], indptr[signal + 1]):
                norm += abs(simd.item(coefs, (source, at)))
            norms[source, signal] = norm


@kernel
def _unite(
    indptrs: NDArray[Any],
    indices: NDArray[np.int32],
    coefs: NDArray[Any],
    places: NDArray[Any],
    united: Codes,
) -> None:
    size = 0
    for signal in range(indptrs.shape[1] - 1):
        for source in range(len(indptrs)):
            for at in range(indptrs[source, signal], indptrs[source, signal + 1]):
                atom = indices[at]
                if places[atom] < united.indptr[signal]:
                    places[atom], united.indices[size] = size, atom
                    size += 1
                united.coefs[source, places[atom]] = coefs[at]
        united.indptr[signal + 1] = size
