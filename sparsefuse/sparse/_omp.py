"""Orthogonal matching pursuit: the public functions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._tasks import DEVICES
from sparsefuse._threads import map_blocks, spans, thread_count
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import Codes
from sparsefuse.sparse._limits import limits_for


def omp(
    signals: ArrayLike,
    dictionary: ArrayLike,
    *,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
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
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" also takes CuPy and torch arrays on the GPU, and for such signals returns a
        `cupyx.scipy.sparse.csr_matrix` there.

    Returns
    -------
    codes : scipy.sparse.csr_array of shape (n_signals, n_atoms)
        `codes @ dictionary` approximates `signals`. Rows list atoms in the order chosen.

    Examples
    --------
    >>> omp([[3.0, 0.0, 1.0]], 2 * np.eye(3), n_nonzero_coefs=1).toarray()
    array([[1.5, 0. , 0. ]])
    """
    stacked = _checked(signals, "signals", ("n_signals", "n_features"), device)[np.newaxis]
    return _encode(stacked, dictionary, n_nonzero_coefs, max_error, n_threads, device)[0]


def simultaneous_omp(
    stacked: ArrayLike,
    dictionary: ArrayLike,
    *,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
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
    stacked = _checked(stacked, "stacked", ("n_sources", "n_signals", "n_features"), device)
    if len(stacked) == 0:
        raise ValueError("stacked must hold at least one source")
    return _encode(stacked, dictionary, n_nonzero_coefs, max_error, n_threads, device)


def _checked(value: Any, name: str, axes: tuple[str, ...], device: str) -> Any:
    is_cuda = _checks.one_of(device, DEVICES, "device") == "cuda"
    if not _is_on_gpu(value):
        return _checks.real_array(value, name, axes)
    if not is_cuda:
        raise OptionError(f'{name} is on the GPU; pass device="cuda"')
    from sparsefuse.sparse.cuda._platform import xp

    # DLPack makes our stream wait for the one that is still writing the array.
    convert = xp.from_dlpack if hasattr(value, "__dlpack__") else xp.asanyarray
    return _checks.real_array(value, name, axes, convert)


def _is_on_gpu(value: Any) -> bool:
    return hasattr(_checks.untracked(value), "__cuda_array_interface__")


def _encode(
    stacked: NDArray[Any],
    dictionary: ArrayLike,
    n_nonzero_coefs: int | None,
    max_error: float | None,
    n_threads: int | None,
    device: str,
) -> list[csr_array]:
    atoms = _checked(dictionary, "dictionary", ("n_atoms", "n_features"), device)
    n_sources, n_signals, n_features = stacked.shape
    if atoms.size == 0 or atoms.shape[1] != n_features:
        raise ValueError(
            f"dictionary must have shape (n_atoms, {n_features}) to match the signals' features, "
            f"and not be empty; got {atoms.shape}"
        )
    limits, dtype = (
        limits_for(atoms.shape, n_nonzero_coefs, max_error),
        _checks.float_dtype(stacked),
    )
    n_threads, xp, sparse_type = thread_count(n_threads), np, csr_array
    if device == "cpu":
        coder = Coder(atoms, dtype, limits, n_signals, n_threads)
        blocks = [stacked[:, block] for block in spans(n_signals, coder.block_size(n_sources))]
        parts = map_blocks(coder.encode, blocks, n_threads)
    else:
        from sparsefuse.sparse.cuda import _coder, _platform

        on_gpu = _coder.CudaCoder(atoms, dtype, limits, n_signals, n_threads)
        parts = (
            on_gpu.encode(stacked[:, at]) for at in spans(n_signals, on_gpu.block_size(n_sources))
        )
        if _is_on_gpu(stacked):
            xp, sparse_type = _platform.xp, _platform.csr_matrix
        else:
            parts = (Codes(*map(_platform.to_host, part)) for part in parts)
    joined = _join(parts, stacked, limits.n_atoms, xp)
    return [sparse_type(arrays, shape=(n_signals, len(atoms))) for arrays in joined]


def _join(parts: Iterable[Codes], stacked: NDArray[Any], limit: int, xp: Any) -> list[Any]:
    """Return each source's CSR arrays. Copying blocks as they come lets their memory be reused."""
    n_sources, n_signals, _ = stacked.shape
    indptr = xp.zeros(n_signals + 1, np.int32 if n_signals * limit < 2**31 else np.int64)
    dtypes = [np.int32] + [_checks.float_dtype(stacked)] * n_sources
    wholes = [xp.empty(n_signals * min(limit, 32), dtype) for dtype in dtypes]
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
