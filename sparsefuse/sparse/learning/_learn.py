"""Dictionary learning: the public function."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._threads import thread_count
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse.learning._autoencoder import train_autoencoder
from sparsefuse.sparse.learning._ksvd import train_ksvd
from sparsefuse.sparse.learning._online import OnlineLearner
from sparsefuse.sparse.learning._training_set import refuse_mask, training_set, transpose_hint

_DEFAULT_N_ATOMS = 256


def learn_dictionary(
    signals: ArrayLike | Iterable[ArrayLike],
    n_atoms: int | None = None,
    *,
    method: str = "ksvd",
    init: ArrayLike | None = None,
    callback: Callable[[float], object] | None = None,
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
    **options: Any,
) -> NDArray[Any]:
    """Learn atoms in which `signals` are sparse.

    Parameters
    ----------
    signals : array_like or sparse array of shape (n_signals, n_features), or an iterator of such
        Taken as given: remove the means of image patches first. Memory does not grow with the
        length of a memory map or an iterator. Masked values are refused.
    n_atoms : int, optional
        As many as `init` has, or else 256.
    method : {"ksvd", "online", "sae"}, default="ksvd"
        K-SVD, for `omp`; online learning, for `lasso`; or a sparse autoencoder.
    init : array_like of shape (n_atoms, n_features), optional
        Atoms to start from, of any norm. By default they start at signals.
    callback : callable, optional
        Is called with each step's loss.
    random_state : int, Generator or None, default=0
        On one machine, a seed gives the same atoms at any `n_threads`.
    **options
        The method's settings, listed in docs/dictionaries.md.

    Returns
    -------
    dictionary : ndarray of shape (n_atoms, n_features)
        Unit-norm atoms; float32 for float32 signals, otherwise float64.

    Examples
    --------
    >>> signals = [[3, 4], [6, 8], [2, 0], [5, 0]]
    >>> sorted(learn_dictionary(signals, 2).round(3).tolist())
    [[0.6, 0.8], [1.0, 0.0]]
    """
    options |= {"init": init, "callback": callback}
    return train(signals, n_atoms, method, random_state, n_threads, options)[0]


def train(
    signals: Any,
    n_atoms: int | None,
    method: str,
    random_state: int | np.random.Generator | None,
    n_threads: int | None,
    options: dict[str, Any],
    learner: OnlineLearner | None = None,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return what `learn_dictionary` does, and the loss curve. A `learner` is resumed."""
    trainers = _trainers(learner)
    _check_options(options, _checks.one_of(method, trainers, "method"))
    if (callback := options.get("callback")) is not None and not callable(callback):
        raise OptionError(f"callback must be a function of the loss, got {callback!r}")
    if n_atoms is not None:
        n_atoms = _checks.positive_int(n_atoms, "n_atoms")
    signals, init = training_set(signals), options.get("init")
    if init is not None:
        init = _checked_init(init, n_atoms, signals.n_features).astype(signals.dtype)
        n_atoms = len(init)
    atoms, losses = trainers[method](
        signals,
        n_atoms or _DEFAULT_N_ATOMS,
        np.random.default_rng(random_state),
        thread_count(n_threads),
        **options | {"init": init, "callback": callback},
    )
    return unit_rows(atoms).astype(signals.dtype), losses


def options_of(method: str) -> dict[str, Any]:
    """Return a method's options, with their defaults."""
    return inspect.getfullargspec(_trainers()[method]).kwonlydefaults or {}


def _trainers(learner: OnlineLearner | None = None) -> dict[str, Any]:
    online = (learner or OnlineLearner()).train
    return {"ksvd": train_ksvd, "online": online, "sae": train_autoencoder}


def _check_options(options: dict[str, Any], method: str) -> None:
    try:
        _checks.known_options(options, options_of(method), method)
    except OptionError as error:
        if not (fitting := [x for x in _trainers() if options.keys() <= options_of(x).keys()]):
            raise
        advice = " or ".join(f'method="{x}" (-m {x})' for x in reversed(fitting))
        raise OptionError(f"{error}. For those given, add {advice}") from None


def _checked_init(init: Any, n_atoms: int | None, n_features: int) -> NDArray[Any]:
    refuse_mask(init, "init")
    axes = "n_atoms", "n_features"
    atoms = _checks.real_array(init.toarray() if issparse(init) else init, "init", axes)
    if atoms.shape != (n_atoms or len(atoms) or 1, n_features):
        fits = n_atoms in (None, atoms.shape[1])
        raise ValueError(
            f"init must have shape ({n_atoms or 'n_atoms'}, {n_features}) to match the signals, "
            f"got {atoms.shape}{transpose_hint(atoms.shape, n_features) * fits}"
        )
    _checks.require_finite(atoms, "init")
    return unit_rows(atoms / (float(np.abs(atoms).max()) or 1.0))
