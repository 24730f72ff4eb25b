"""scikit-learn transformers over `omp`, `lasso` and `learn_dictionary`.

They are dataclasses only to be spared writing each `__init__`.
"""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsefuse import _checks
from sparsefuse._threads import thread_count
from sparsefuse.sparse._lasso import lasso_coder
from sparsefuse.sparse._limits import limits_for
from sparsefuse.sparse._omp import omp_coder
from sparsefuse.sparse._signals import Signals, atoms_for
from sparsefuse.sparse.learning._learn import options_of, train
from sparsefuse.sparse.learning._online import OnlineLearner
from sparsefuse.sparse.learning._training_set import is_stream, refuse_mask

_MANY_SIGNALS = 2**20  # What a coder that is kept should expect


class _Prepared(NamedTuple):
    settings: tuple[Any, ...]
    atoms: NDArray[Any]
    coder: Any


# Held outside the estimators, so that it is never pickled or copied, and `transform` alters none.
_prepared: WeakKeyDictionary[_Transformer, _Prepared] = WeakKeyDictionary()


@dataclass(eq=False, repr=False, kw_only=True)
class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    max_error: float | None = None
    positive: bool = False
    sparse_output: bool = False
    n_threads: int | None = None

    def transform(self, X: ArrayLike, mask: ArrayLike | None = None) -> Any:
        """Return codes of shape (n_samples, n_atoms). A masked array brings its `mask`."""
        samples = X
        if not self._is_as_fitted(X):  # scikit-learn's checks take longer than coding a signal.
            check_is_fitted(self)
            samples = self._validated(X, reset=False)
        if np.ma.is_masked(X):
            samples = np.ma.array(samples, mask=np.ma.getmask(X))
        signals, n_threads = Signals.of(samples, mask), thread_count(self.n_threads)
        atoms = atoms_for(signals, self.components_)
        code = signals.coded if self.sparse_output else signals.coded_densely
        return code(self._kept_coder(atoms, signals), len(atoms), n_threads)

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """Return the signals that dense or sparse codes stand for."""
        check_is_fitted(self)
        return check_array(X, accept_sparse=True) @ self.components_

    def _is_as_fitted(self, X: Any) -> bool:
        fitted = vars(self)
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.size > 0
        has_width = is_plain and X.shape[1:] == (fitted.get("n_features_in_"),)
        return has_width and "components_" in fitted and "feature_names_in_" not in fitted

    def _validated(self, X: Any, reset: bool = True) -> Any:
        """Neither cast nor scan the samples: they are checked as they are read."""
        return validate_data(
            self, _checks.untracked(X), reset=reset, accept_sparse="csr", ensure_all_finite=False
        )

    def _kept_coder(self, atoms: NDArray[Any], signals: Signals) -> Any:
        settings = signals.dtype, signals.mask is None, *self._settings()
        kept = _prepared.get(self)
        if not (kept and kept.settings == settings and np.array_equal(kept.atoms, atoms)):
            atoms = atoms.copy()  # `components_` may be changed in place.
            kept = _prepared[self] = _Prepared(settings, atoms, self._coder(atoms, signals))
        return kept.coder

    def _settings(self) -> tuple[Any, ...]:
        """The parameters that `_coder` depends on."""
        raise NotImplementedError

    def _coder(self, atoms: NDArray[Any], signals: Signals) -> Any:
        raise NotImplementedError

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class _ByOMP(_Transformer):
    n_nonzero_coefs: int | None = None

    def _settings(self) -> tuple[Any, ...]:
        return self.n_nonzero_coefs, self.max_error, _checks.boolean(self.positive, "positive")

    def _coder(self, atoms: NDArray[Any], signals: Signals) -> Any:
        limits = limits_for(atoms.shape, self.n_nonzero_coefs, self.max_error)
        n_threads = thread_count(self.n_threads)
        return omp_coder(atoms, signals, _MANY_SIGNALS, limits, self.positive, n_threads)


@dataclass(eq=False, repr=False, kw_only=True)
class _ByLasso(_Transformer):
    penalty: float | None = None
    ridge: float = 0.0

    def _settings(self) -> tuple[Any, ...]:
        return self.penalty, self.max_error, self.ridge, self.positive

    def _coder(self, atoms: NDArray[Any], signals: Signals) -> Any:
        return lasso_coder(atoms, signals.dtype, _MANY_SIGNALS, *self._settings())


@dataclass(eq=False, repr=False)
class _Given(_Transformer):
    dictionary: ArrayLike | None = None

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Set `components_` to a copy of the dictionary, or without one, of the samples."""
        signals = Signals.of(self._validated(X))
        refuse_mask(X if self.dictionary is None else self.dictionary, "atoms")
        atoms = atoms_for(signals, signals.rows if self.dictionary is None else self.dictionary)
        _checks.require_finite(atoms, "atoms")
        self.components_ = atoms.copy()
        return self


@dataclass(eq=False, repr=False)
class _Learned(_Transformer):
    _method: ClassVar[str]
    n_atoms: int | None = None
    _: KW_ONLY
    init: ArrayLike | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn `components_` from what `learn_dictionary` takes, and set `loss_curve_`."""
        self.components_, self.loss_curve_ = self._train(self._training_signals(X))
        self.n_features_in_ = self.components_.shape[1]
        return self

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Learn from the samples, then code them."""
        if is_stream(X):
            raise ValueError("an iterator can be read only once; call fit, then transform")
        return self.fit(X).transform(X)

    def _training_signals(self, X: Any, reset: bool = True) -> Any:
        if is_stream(X):
            if reset:
                self.__dict__.pop("feature_names_in_", None)
            return X
        refuse_mask(X, "signals to learn from")
        return self._validated(X, reset)

    def _train(
        self, signals: Any, learner: OnlineLearner | None = None, **changes: Any
    ) -> tuple[NDArray[Any], NDArray[np.float64]]:
        options = {x: getattr(self, x) for x in options_of(self._method) if x != "callback"}
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | None):
            seed = check_random_state(seed).randint(2**31)
        return train(
            signals, self.n_atoms, self._method, seed, self.n_threads, options | changes, learner
        )


@dataclass(eq=False, repr=False)
class OMPCoder(_Given, _ByOMP):
    """Code samples by `omp` in a fixed dictionary; by default, in the samples given to `fit`.

    Codes are dense unless `sparse_output` is set. The other parameters are those of `omp`.

    Examples
    --------
    >>> OMPCoder(np.eye(3), n_nonzero_coefs=1).fit_transform([[3.0, 0.0, 1.0]])
    array([[3., 0., 0.]])
    """


@dataclass(eq=False, repr=False)
class LassoCoder(_Given, _ByLasso):
    """Code samples by `lasso` in a fixed dictionary; by default, in the samples given to `fit`.

    Codes are dense unless `sparse_output` is set. The other parameters are those of `lasso`.

    Examples
    --------
    >>> LassoCoder(np.eye(3), penalty=1).fit_transform([[3.0, 0.5, -2.0]])
    array([[ 2.,  0., -1.]])
    """


@dataclass(eq=False, repr=False, kw_only=True)
class KSVD(_Learned, _ByOMP):
    """Learn a dictionary by K-SVD, and code in it by `omp`.

    The parameters are those of `learn_dictionary` with `method="ksvd"`.

    Examples
    --------
    >>> KSVD(1, positive_atoms=True).fit([[3, 4], [6, 8]]).components_
    array([[0.6, 0.8]])
    """

    _method = "ksvd"
    n_iterations: int = 80
    batch_size: int | None = None
    relaxation: float = 3.0
    positive_atoms: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class OnlineDictionary(_Learned, _ByLasso):
    """Learn a dictionary a batch at a time, and code in it by `lasso`.

    The parameters are those of `learn_dictionary` with `method="online"`.

    Examples
    --------
    >>> learner = OnlineDictionary(init=[[1, 0]])
    >>> learner.partial_fit([[3, 4]]).partial_fit([[6, 8]]).components_
    array([[0.6, 0.8]])
    """

    _method = "online"
    n_steps: int | None = None
    batch_size: int | None = None
    positive_atoms: bool = False
    forgetting: float = 5.0

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Go on learning, from each of these samples once and in order."""
        is_first = not hasattr(self, "_learner")
        signals = self._training_signals(X, reset=is_first)
        # A copy, so that a batch that is refused leaves no trace.
        learner = OnlineLearner() if is_first else copy.deepcopy(self._learner)
        self.components_, losses = self._train(
            signals if is_stream(signals) else iter([signals]),
            learner,
            init=getattr(self, "components_", self.init),
            n_steps=None,
        )
        self.loss_curve_ = losses if is_first else np.concatenate([self.loss_curve_, losses])
        self.n_features_in_ = self.components_.shape[1]
        return self

    def _train(
        self, signals: Any, learner: OnlineLearner | None = None, **changes: Any
    ) -> tuple[NDArray[Any], NDArray[np.float64]]:
        learner = learner or OnlineLearner()
        trained = super()._train(signals, learner, **changes)
        self._learner = learner
        return trained


@dataclass(eq=False, repr=False, kw_only=True)
class SparseAutoencoder(_Learned, _ByOMP):
    """Learn a dictionary by a sparse autoencoder, and code in it by `omp`.

    The parameters are those of `learn_dictionary` with `method="sae"`, and of `omp`.

    Examples
    --------
    >>> SparseAutoencoder(5, n_steps=10).fit(np.eye(4)).components_.shape
    (5, 4)
    """

    _method = "sae"
    n_steps: int = 2500
    batch_size: int = 256
    learning_rate: float = 0.12
    rate_decay: float = 0.005
    weight_decay: float | None = None
    sparsity: float | None = None
    sparsity_weight: float = 1.0
    optimizer: str = "adam"
    whiten: bool = True
