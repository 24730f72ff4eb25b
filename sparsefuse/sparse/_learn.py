"""Dictionary learning: the public function."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._threads import thread_count
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._autoencoder import train_autoencoder
from sparsefuse.sparse._ksvd import train_ksvd

_TRAINERS: dict[str, Any] = {"sae": train_autoencoder, "ksvd": train_ksvd}


def learn_dictionary(
    signals: ArrayLike,
    n_atoms: int = 256,
    *,
    method: str = "sae",
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
    **options: Any,
) -> NDArray[Any]:
    """Learn atoms in which `signals` are sparse.

    Parameters
    ----------
    signals : array_like of shape (n_signals, n_features)
        Taken as given: remove the means of image patches first.
    n_atoms : int, default=256
    method : {"sae", "ksvd"}, default="sae"
        A sparse autoencoder, or K-SVD.
    random_state : int, Generator or None, default=0
        On one machine, a seed gives the same atoms at any `n_threads`.
    **options
        The method's settings, listed in docs/sparse-coding.md.

    Returns
    -------
    dictionary : ndarray of shape (n_atoms, n_features)
        Unit-norm atoms; float32 for float32 signals, otherwise float64.
    """
    return train(signals, n_atoms, method, random_state, n_threads, options)[0]


def train(
    signals: ArrayLike,
    n_atoms: int,
    method: str,
    random_state: int | np.random.Generator | None,
    n_threads: int | None,
    options: dict[str, Any],
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return what `learn_dictionary` does, and the loss curve."""
    trainer = _TRAINERS[_checks.one_of(method, _TRAINERS, "method")]
    _checks.known_options(options, inspect.getfullargspec(trainer).kwonlyargs, method)
    n_atoms = _checks.positive_int(n_atoms, "n_atoms")
    signals = _checks.real_array(signals, "signals", ("n_signals", "n_features"))
    if signals.size == 0:
        raise ValueError(f"signals must not be empty, got shape {signals.shape}")
    _checks.require_finite(signals, "signals")
    signals = signals.astype(_checks.float_dtype(signals), copy=False)
    rng = np.random.default_rng(random_state)
    atoms, losses = trainer(signals, n_atoms, rng, thread_count(n_threads), **options)
    return unit_rows(atoms).astype(signals.dtype), losses
