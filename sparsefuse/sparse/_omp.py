"""Orthogonal matching pursuit: the public functions."""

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
from sparsefuse.sparse._limits import Limits, limits_for
from sparsefuse.sparse._plain import Goal, PlainCoder
from sparsefuse.sparse._signals import Signals, atoms_for, joined, reported, require_match


def omp(
    signals: ArrayLike,
    dictionary: ArrayLike,
    *,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    mask: ArrayLike | None = None,
    positive: bool = False,
    n_threads: int | None = None,
    device: str = "cpu",
) -> csr_array:
    """Code each signal with a few atoms, by orthogonal matching pursuit.

    Each step adds the atom whose direction is most correlated with the residual, then refits all
    coefficients by least squares. A signal stops at the first limit it reaches, or once only
    rounding error is left to explain. With neither limit, it gets at most 8 atoms.

    Parameters
    ----------
    signals : array_like or sparse array of shape (n_signals, n_features) or (n_features,)
        Taken as given: no mean is removed. Float32 gives float32 codes, and integers float64. A
        masked array brings its mask.
    dictionary : array_like of shape (n_atoms, n_features)
        Atoms of any norm.
    n_nonzero_coefs : int, optional
        The most atoms that a signal may use.
    max_error : float, optional
        Stop once the residual's norm (not its square) is at most this. It is a warning if a signal
        does not get there.
    mask : array_like of bool, optional
        Of the signals' shape, and true where they are observed. Only those features count, in the
        residual and in the atoms' norms; `codes @ dictionary` fills in the others.
    positive : bool, default=False
        Allow no negative coefficient. Each refit is then non-negative least squares.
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
    _checks.boolean(positive, "positive")
    if device != "cpu" or _is_on_gpu(signals) or _is_on_gpu(dictionary):
        stacked = _checked(signals, "signals", ("n_signals", "n_features"), device)[np.newaxis]
        if device == "cuda" and (positive or mask is not None or np.ma.is_masked(signals)):
            raise OptionError('masks and positive=True need device="cpu"')
        return _encode(stacked, dictionary, n_nonzero_coefs, max_error, n_threads, device)[0]
    atoms = atoms_for(given := Signals.of(signals, mask), dictionary)
    limits, n_threads = limits_for(atoms.shape, n_nonzero_coefs, max_error), thread_count(n_threads)
    coder = omp_coder(atoms, given, given.n_unmasked, limits, positive, n_threads)
    return given.coded(coder, len(atoms), n_threads)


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
    if np.ma.is_masked(stacked):
        raise ValueError("simultaneous_omp takes no masks; fill the gaps, or use omp")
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


def omp_coder(
    atoms: NDArray[Any],
    signals: Signals,
    n_signals: int,
    limits: Limits,
    is_positive: bool,
    n_threads: int,
) -> Coder | PlainCoder:
    """Prepare for `n_signals` like these."""
    if signals.mask is None and not is_positive:
        return Coder(atoms, signals.dtype, limits, n_signals, n_threads)
    from sparsefuse.sparse._greedy import pick

    goal = Goal(0.0, limits.max_error, limits.max_error > 0, limits.n_atoms, is_positive)
    return PlainCoder(pick, atoms, signals.dtype, goal, n_signals)


def _encode(
    stacked: NDArray[Any],
    dictionary: ArrayLike,
    n_nonzero_coefs: int | None,
    max_error: float | None,
    n_threads: int | None,
    device: str,
) -> list[csr_array]:
    """For several sources, or on a GPU."""
    atoms = _checked(dictionary, "dictionary", ("n_atoms", "n_features"), device)
    require_match(stacked.shape, atoms.shape)
    n_sources, n_signals, _ = stacked.shape
    limits, dtype = (
        limits_for(atoms.shape, n_nonzero_coefs, max_error),
        _checks.float_dtype(stacked),
    )
    n_threads, xp, sparse_type = thread_count(n_threads), np, csr_array
    if device == "cpu":
        coder = Coder(atoms, dtype, limits, n_signals, n_threads)
        blocks = [stacked[:, block] for block in spans(n_signals, coder.block_size(n_sources))]
        parts = reported(map_blocks(coder.counted, blocks, n_threads))
    else:
        from sparsefuse.sparse.cuda import _coder, _platform

        on_gpu = _coder.CudaCoder(atoms, dtype, limits, n_signals, n_threads)
        parts = (
            on_gpu.encode(stacked[:, at]) for at in spans(n_signals, on_gpu.block_size(n_sources))
        )
        if _is_on_gpu(stacked):
            xp, sparse_type = _platform.xp, _platform.csr_matrix
        else:
            parts = (Codes(*map(_platform.to_host, each)) for each in parts)
    sources = joined(parts, (n_sources, n_signals), dtype, limits.n_atoms, xp)
    return [sparse_type(arrays, shape=(n_signals, len(atoms))) for arrays in sources]
