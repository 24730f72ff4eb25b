import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsefuse as sf
from sparsefuse.sparse import _estimators
from sparsefuse.sparse.learning._learn import options_of
from tests.sparse.test_omp import problem

SIGNALS, ATOMS = problem(200, 12, 30)
CODERS = {sf.OMPCoder: sf.omp, sf.LassoCoder: sf.lasso}
LEARNERS = {
    sf.KSVD: ("ksvd", sf.omp),
    sf.OnlineDictionary: ("online", sf.lasso),
    sf.SparseAutoencoder: ("sae", sf.omp),
}
every_coder = pytest.mark.parametrize(("coder", "function"), CODERS.items())


@parametrize_with_checks(
    [
        sf.OMPCoder(),
        sf.OMPCoder(positive=True),
        sf.LassoCoder(),
        sf.KSVD(6, n_iterations=3),
        sf.OnlineDictionary(6, n_steps=3),
        sf.SparseAutoencoder(6, n_steps=9),
    ]
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def options(function):
    return inspect.getfullargspec(function).kwonlydefaults


@pytest.mark.parametrize("estimator", CODERS | LEARNERS)
def test_parameters_are_the_functions_options(estimator):
    if estimator in CODERS:
        expected = options(CODERS[estimator]) | {"dictionary": None}
    else:
        method, coder = LEARNERS[estimator]
        expected = options(coder) | options(sf.learn_dictionary) | options_of(method)
        expected["n_atoms"] = None
    # A mask goes to `transform`, losses to `loss_curve_`, and estimators run on the CPU.
    for name in "mask", "callback", "device", "method":
        expected.pop(name, None)
    assert estimator().get_params() == expected | {"sparse_output": False}


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (sf.KSVD, {"n_iterations": 4, "relaxation": 1.5, "positive": True, "init": ATOMS}),
        (sf.OnlineDictionary, {"n_steps": 4, "ridge": 0.1, "positive_atoms": True, "n_atoms": 9}),
        (sf.SparseAutoencoder, {"n_steps": 4, "optimizer": "sgd", "random_state": 5}),
    ],
)
@pytest.mark.parametrize("given", [lambda: SIGNALS, lambda: iter(SIGNALS)])
def test_fit_is_learn_dictionary(estimator, settings, given):
    fitted, losses = estimator(**settings).fit(given()), []
    method, _ = LEARNERS[estimator]
    atoms = sf.learn_dictionary(given(), method=method, callback=losses.append, **settings)
    assert_array_equal(fitted.components_, atoms)
    assert_array_equal(fitted.loss_curve_, losses)
    assert fitted.transform(SIGNALS).shape == (200, len(atoms))


@pytest.mark.parametrize(
    "coder",
    [
        sf.OMPCoder(sf.dct_dictionary(), sparse_output=True),
        sf.LassoCoder(sf.dct_dictionary()),
        sf.KSVD(64),
        sf.OnlineDictionary(64, n_steps=20),
        sf.SparseAutoencoder(64, n_steps=600),
    ],
)
def test_estimators_work_in_a_pipeline(coder):
    digits, labels = load_digits(return_X_y=True)
    digits = (digits - digits.mean(axis=0)) / 16
    pipeline = make_pipeline(coder, LogisticRegression(max_iter=500)).fit(digits[::2], labels[::2])
    assert pipeline.score(digits[1::2], labels[1::2]) > 0.7
    function = sf.lasso if hasattr(coder, "penalty") else sf.omp
    expected = function(digits, coder.components_) @ coder.components_
    assert_allclose(coder.inverse_transform(coder.transform(digits)), expected, atol=1e-10)


@every_coder
def test_a_dictionary_is_prepared_once(coder, function):
    name = f"{function.__name__}_coder"
    with mock.patch.object(_estimators, name, wraps=getattr(_estimators, name)) as prepare:
        fitted = coder(ATOMS).fit(SIGNALS)
        for count in 1, 200, 7:
            fitted.transform(SIGNALS[:count])
    assert prepare.call_count == 1


@every_coder
def test_a_coder_follows_every_change(coder, function):
    fitted, settings = coder(ATOMS).fit(SIGNALS), {}

    def check(signals=SIGNALS):
        expected = function(signals, fitted.components_, **settings).toarray()
        assert_allclose(fitted.transform(signals), expected, atol=1e-3, strict=True)

    check()
    own = [{"ridge": 0.5}, {"penalty": 0.4}] if coder is sf.LassoCoder else [{"n_nonzero_coefs": 2}]
    for change in {"max_error": 2.0}, {"max_error": None}, {"positive": True}, *own:
        fitted.set_params(**change)
        settings |= change
        check()
    fitted.components_[:9] *= -2
    check()
    fitted.components_ = ATOMS[:5]
    check()
    assert len(fitted.get_feature_names_out()) == 5
    check(SIGNALS.astype(np.float32))


@every_coder
def test_a_used_coder_is_pickled_cloned_and_shared_by_threads(coder, function):
    fitted = coder(ATOMS).fit(SIGNALS)
    size, expected = len(pickle.dumps(fitted)), fitted.transform(SIGNALS)
    assert len(pickle.dumps(fitted)) == size
    assert_array_equal(clone(fitted).fit_transform(SIGNALS), expected)
    loaded = pickle.loads(pickle.dumps(fitted))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(loaded.transform, np.split(SIGNALS, 40)))
    assert_array_equal(np.vstack(parts), expected)


@every_coder
def test_masks_are_honoured_or_refused(coder, function):
    masked = np.ma.masked_invalid(np.where(SIGNALS > 1, np.nan, SIGNALS))
    fitted, expected = coder(ATOMS).fit(masked), function(masked, ATOMS).toarray()
    fitted.transform(SIGNALS)
    assert_allclose(fitted.transform(masked), expected, atol=1e-9)
    assert_allclose(fitted.transform(SIGNALS, mask=~masked.mask), expected, atol=1e-9)
    for fit in coder().fit, sf.KSVD().fit, sf.OnlineDictionary().partial_fit:
        with pytest.raises(ValueError, match="no masked values"):
            fit(masked)


def test_tensors_are_taken():
    tensor = pytest.importorskip("torch").tensor(SIGNALS, requires_grad=True)
    learner = sf.KSVD(5, n_iterations=2)
    assert_array_equal(learner.fit_transform(tensor), clone(learner).fit_transform(SIGNALS))


def test_partial_fit_goes_on_where_it_stopped():
    learner = sf.OnlineDictionary(4, batch_size=50)
    whole = clone(learner).fit(iter([SIGNALS]))
    learner.fit(iter([SIGNALS[:50]])).partial_fit(SIGNALS[50:100])
    with pytest.raises(ValueError, match="NaN"):
        learner.partial_fit(np.vstack([SIGNALS, SIGNALS * np.nan]))
    learner = pickle.loads(pickle.dumps(learner)).partial_fit(SIGNALS[100:])
    assert_array_equal(learner.components_, whole.components_)
    assert_array_equal(learner.loss_curve_, whole.loss_curve_)


def test_partial_fit_follows_changed_atoms_and_fit_starts_anew():
    learner = sf.OnlineDictionary(30, n_steps=2).partial_fit(SIGNALS)
    learner.components_ = ATOMS
    fresh = sf.OnlineDictionary(init=ATOMS).partial_fit(SIGNALS)
    assert_allclose(learner.partial_fit(SIGNALS).components_, fresh.components_, atol=1e-9)
    assert_array_equal(learner.fit(SIGNALS).components_, clone(learner).fit(SIGNALS).components_)


def test_an_iterator_is_not_transformed_once_it_is_spent():
    with pytest.raises(ValueError, match="only once"):
        sf.KSVD().fit_transform(iter([SIGNALS]))
