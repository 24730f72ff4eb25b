"""scikit-learn transformers over `omp` and `learn_dictionary`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sparsefuse.sparse._learn import learn_dictionary
from sparsefuse.sparse._omp import omp

_DTYPES = [np.float64, np.float32]


class _Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    n_nonzero_coefs: int | None
    max_error: float | None
    sparse_output: bool
    n_threads: int | None

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Set `components_`, the atoms, of shape (n_atoms, n_features)."""
        self.components_ = self._atoms(validate_data(self, X, dtype=_DTYPES))
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return the OMP codes, of shape (n_samples, n_atoms)."""
        check_is_fitted(self)
        codes = omp(
            validate_data(self, X, dtype=_DTYPES, reset=False),
            self.components_,
            n_nonzero_coefs=self.n_nonzero_coefs,
            max_error=self.max_error,
            n_threads=self.n_threads,
        )
        return codes if self.sparse_output else codes.toarray()

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """Return the signals that dense or sparse codes stand for."""
        check_is_fitted(self)
        return check_array(X, accept_sparse=True) @ self.components_

    def _atoms(self, signals: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _learn(self, signals: NDArray[Any], method: str, *unused: str) -> NDArray[Any]:
        settings = self.get_params()
        for name in "sparse_output", *unused:
            del settings[name]
        if isinstance(settings["random_state"], np.random.RandomState | None):
            settings["random_state"] = check_random_state(settings["random_state"]).randint(2**31)
        return learn_dictionary(signals, method=method, **settings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class OMPCoder(_Coder):
    """Code samples by `omp` in a fixed dictionary; by default, in the samples given to `fit`.

    Codes are dense unless `sparse_output` is set. The other parameters are those of `omp`.
    """

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        n_nonzero_coefs: int | None = None,
        max_error: float | None = None,
        sparse_output: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.n_nonzero_coefs = n_nonzero_coefs
        self.max_error = max_error
        self.sparse_output = sparse_output
        self.n_threads = n_threads

    def _atoms(self, signals: NDArray[Any]) -> NDArray[Any]:
        atoms = check_array(signals if self.dictionary is None else self.dictionary, copy=True)
        if atoms.shape[1] != signals.shape[1]:
            raise ValueError(
                f"X has {signals.shape[1]} features, but the atoms have {atoms.shape[1]}"
            )
        return atoms


class KSVD(_Coder):
    """Learn a dictionary by K-SVD and code in it, with the parameters of `learn_dictionary`."""

    def __init__(
        self,
        n_atoms: int = 256,
        *,
        n_iterations: int = 80,
        batch_size: int | None = None,
        random_state: Any = 0,
        n_nonzero_coefs: int | None = None,
        max_error: float | None = None,
        sparse_output: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.n_iterations = n_iterations
        self.batch_size = batch_size
        self.random_state = random_state
        self.n_nonzero_coefs = n_nonzero_coefs
        self.max_error = max_error
        self.sparse_output = sparse_output
        self.n_threads = n_threads

    def _atoms(self, signals: NDArray[Any]) -> NDArray[Any]:
        return self._learn(signals, "ksvd")


class SparseAutoencoder(_Coder):
    """Learn a dictionary by a sparse autoencoder, and code in it by `omp`."""

    def __init__(
        self,
        n_atoms: int = 256,
        *,
        n_steps: int = 2500,
        sparsity: float | None = None,
        sparsity_weight: float = 1.0,
        weight_decay: float | None = None,
        random_state: Any = 0,
        n_nonzero_coefs: int | None = None,
        max_error: float | None = None,
        sparse_output: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.n_steps = n_steps
        self.sparsity = sparsity
        self.sparsity_weight = sparsity_weight
        self.weight_decay = weight_decay
        self.random_state = random_state
        self.n_nonzero_coefs = n_nonzero_coefs
        self.max_error = max_error
        self.sparse_output = sparse_output
        self.n_threads = n_threads

    def _atoms(self, signals: NDArray[Any]) -> NDArray[Any]:
        return self._learn(signals, "sae", "n_nonzero_coefs", "max_error")
