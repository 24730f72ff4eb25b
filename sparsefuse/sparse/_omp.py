"""Orthogonal matching pursuit: the public functions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from sparsefuse import _checks
from sparsefuse._threads import map_blocks, spans
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import Codes

# About two milliseconds: long enough to hide Python, short enough to balance threads.
_WORK_PER_BLOCK = 2**26


def omp(
    signals: ArrayLike,
    dictionary: ArrayLike,
    *,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    n_threads: int | None = None,
) -> csr_array:
    """Code each signal with a few atoms, by orthogonal matching pursuit.

    Each step adds the atom whose direction is most correlated with the residual, then refits all
    coefficients by least squares. A signal stops at the first limit it reaches, or once only
    rounding error is left to explain. With neither limit, it gets at most 8 atoms.

    Parameters
    ----------
    signals : array_like of shape (n_signals, n_features)
        Taken as given: no mean is removed. Float32 is coded in float32, integers in float64.
    dictionary : array_like of shape (n_atoms, n_features)
        Atoms of any norm.
    n_nonzero_coefs : int, optional
        The most atoms that a signal may use.
    max_error : float, optional
        Stop once the residual's norm (not its square) is at most this.
    n_threads : int, optional
        All cores by default. The result does not depend on it.

    Returns
    -------
    codes : scipy.sparse.csr_array of shape (n_signals, n_atoms)
        `codes @ dictionary` approximates `signals`. Rows list atoms in the order chosen.

    Examples
    --------
    >>> omp([[3.0, 0.0, 1.0]], 2 * np.eye(3), n_nonzero_coefs=1).toarray()
    array([[1.5, 0. , 0. ]])
    """
    stacked = _checks.real_array(signals, "signals", ("n_signals", "n_features"))[np.newaxis]
    return _encode(stacked, dictionary, n_nonzero_coefs, max_error, n_threads)[0]


def simultaneous_omp(
    stacked: ArrayLike,
    dictionary: ArrayLike,
    *,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    n_threads: int | None = None,
) -> list[csr_array]:
    """Code several sources' views of each signal with the same atoms.

    Each step adds the atom with the largest sum of absolute correlations over the sources (Tropp,
    Gilbert and Strauss, 2006). `max_error` must hold for every source. The rest is as in `omp`.

    Parameters
    ----------
    stacked : array_like of shape (n_sources, n_signals, n_features)
    dictionary : array_like of shape (n_atoms, n_features)

    Returns
    -------
    codes : list of scipy.sparse.csr_array of shape (n_signals, n_atoms)
        One for each source, with equal `indices` and `indptr`.
    """
    stacked = _checks.real_array(stacked, "stacked", ("n_sources", "n_signals", "n_features"))
    if len(stacked) == 0:
        raise ValueError("stacked must hold at least one source")
    return _encode(stacked, dictionary, n_nonzero_coefs, max_error, n_threads)


def _encode(
    stacked: NDArray[Any],
    dictionary: ArrayLike,
    n_nonzero_coefs: int | None,
    max_error: float | None,
    n_threads: int | None,
) -> list[csr_array]:
    dictionary = _checks.real_array(dictionary, "dictionary", ("n_atoms", "n_features"))
    n_sources, n_signals, n_features = stacked.shape
    if dictionary.size == 0 or dictionary.shape[1] != n_features:
        raise ValueError(
            f"dictionary must have shape (n_atoms, {n_features}) to match the signals' features, "
            f"and not be empty; got {dictionary.shape}"
        )
    coder = Coder(
        dictionary,
        _checks.float_dtype(stacked),
        n_nonzero_coefs=n_nonzero_coefs,
        max_error=max_error,
        n_signals=n_signals,
        n_threads=n_threads,
    )
    work_per_signal = n_sources * (len(dictionary) + 64) * (n_features + coder.limit**2)
    block_size = 256 * (1 + _WORK_PER_BLOCK // work_per_signal // 256)
    blocks = spans(n_signals, block_size)
    parts = map_blocks(lambda block: coder.encode(stacked[:, block]), blocks, n_threads)
    return _assemble(parts, stacked, len(dictionary), coder.limit)


def _assemble(
    parts: Iterable[Codes], stacked: NDArray[Any], n_atoms: int, limit: int
) -> list[csr_array]:
    """Join blocks as they come, so that their memory is reused rather than freshly paged in."""
    n_sources, n_signals, _ = stacked.shape
    indptr = np.zeros(n_signals + 1, np.int32 if n_signals * limit < 2**31 else np.int64)
    indices = np.empty(n_signals * min(limit, 32), np.int32)
    coefs = [np.empty(len(indices), _checks.float_dtype(stacked)) for _ in range(n_sources)]
    row = size = 0
    for part in parts:
        rows = indptr[row + 1 : row + len(part.indptr)]
        np.add(part.indptr[1:], indptr[row], out=rows)
        row, start, size = row + len(rows), size, int(rows[-1])
        for whole, piece in zip([indices, *coefs], [part.indices, *part.coefs], strict=True):
            if size > len(whole):
                whole.resize(2 * size, refcheck=False)
            whole[start:size] = piece
    for whole in indices, *coefs:
        whole.resize(size, refcheck=False)
    # SciPy sorts indices in place, so each source needs its own.
    supports = [(indices, indptr)] + [(indices.copy(), indptr.copy()) for _ in coefs[1:]]
    return [
        csr_array((values, *support), shape=(n_signals, n_atoms))
        for values, support in zip(coefs, supports, strict=True)
    ]
