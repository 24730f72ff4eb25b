"""The lasso: the public function."""

from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import csr_array

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._threads import thread_count
from sparsefuse.sparse._homotopy import follow
from sparsefuse.sparse._plain import Goal, PlainCoder
from sparsefuse.sparse._signals import Signals, atoms_for

DEFAULT_PENALTY = 0.1


def lasso(
    signals: ArrayLike,
    dictionary: ArrayLike,
    *,
    penalty: float | None = None,
    max_error: float | None = None,
    ridge: float = 0.0,
    positive: bool = False,
    mask: ArrayLike | None = None,
    n_threads: int | None = None,
) -> csr_array:
    """Minimise ½‖signal - code @ dictionary‖² + penalty · ‖code‖₁ + ½ ridge · ‖code‖², exactly.

    Parameters
    ----------
    signals : array_like or sparse array of shape (n_signals, n_features) or (n_features,)
        Float32 gives float32 codes, and integers float64. A masked array brings its mask.
    dictionary : array_like of shape (n_atoms, n_features)
        Atoms are taken at their own norms, so a longer one is cheaper to use.
    penalty : float, optional
        0.1 unless `max_error` is given.
    max_error : float, optional
        In place of `penalty`: give each signal the largest one that leaves a residual of at most
        this norm. That code has the least l1 norm of all within the bound; 0 is basis pursuit. It
        is a warning if a signal does not get there.
    ridge : float, default=0
    positive : bool, default=False
        Allow no negative coefficient.
    mask : array_like of bool, optional
        Of the signals' shape, and true where they are observed.
    n_threads : int, optional
        All cores by default. The result does not depend on it.

    Returns
    -------
    codes : scipy.sparse.csr_array of shape (n_signals, n_atoms)

    Examples
    --------
    >>> import numpy as np
    >>> lasso([[3.0, 0.5, -2.0]], np.eye(3), penalty=1).toarray()
    array([[ 2.,  0., -1.]])
    """
    atoms = atoms_for(given := Signals.of(signals, mask), dictionary)
    settings = penalty, max_error, ridge, positive
    coder = lasso_coder(atoms, given.dtype, given.n_unmasked, *settings)
    return given.coded(coder, len(atoms), thread_count(n_threads))


def lasso_coder(
    atoms: NDArray[Any],
    dtype: DTypeLike,
    n_signals: int,
    penalty: float | None,
    max_error: float | None,
    ridge: float,
    positive: bool,
) -> PlainCoder:
    """Check the settings, and prepare for about `n_signals` unmasked signals."""
    if penalty is not None and max_error is not None:
        raise OptionError("give either penalty or max_error, not both")
    if max_error is None:
        penalty = _checks.non_negative(DEFAULT_PENALTY if penalty is None else penalty, "penalty")
    bound = 0.0 if max_error is None else _checks.non_negative(max_error, "max_error")
    goal = Goal(
        penalty or 0.0, bound, max_error is not None, 0, _checks.boolean(positive, "positive")
    )
    return PlainCoder(follow, atoms, dtype, goal, n_signals, _checks.non_negative(ridge, "ridge"))
