import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn.linear_model import ElasticNet, LassoLars

import sparsefuse as sf
from tests.sparse.problems import problems

RNG = np.random.default_rng(0)
ATOMS, SIGNALS = RNG.standard_normal((50, 20)), RNG.standard_normal((9, 20))


def violation(problem, codes, penalties, ridge, positive):
    """How far each code is from the conditions that make it the minimum."""
    dense = codes.toarray().astype(float)
    pulls = problem.residuals(codes) @ problem.atoms.T.astype(float) - ridge * dense
    idle = (pulls if positive else np.abs(pulls)) - penalties
    return np.where(dense != 0, np.abs(pulls - penalties * np.sign(dense)), idle).max(axis=1)


def strengths(problem):
    norms = (np.linalg.norm(x.astype(float), axis=1) for x in problem[:2])
    return next(norms), next(norms).max()


@settings(max_examples=300)
@given(
    problems(),
    st.sampled_from([1, 0.3, 0.05, 1e-3]),
    st.sampled_from([0, 0, 1e-4, 1]),
    st.booleans(),
)
def test_codes_are_optimal(problem, share, ridge, positive):
    sizes, norm = strengths(problem)
    penalty, ridge = share * sizes.mean() * norm / 4, ridge * norm**2
    options = {"ridge": ridge, "positive": positive, "mask": problem.mask}
    codes = sf.lasso(*problem[:2], penalty=penalty, **options)
    assert codes.dtype == problem.signals.dtype
    assert (codes.data > 0).all() or not positive
    assert (
        violation(problem, codes, penalty, ridge, positive) <= problem.rounding * sizes * norm
    ).all()


@settings(max_examples=150)
@given(problems(), st.sampled_from([1.2, 0.6, 0.1]), st.sampled_from([0, 0.1]), st.booleans())
def test_an_error_bound_is_met_exactly_or_reported(problem, share, ridge, positive):
    sizes, norm = strengths(problem)
    bound, ridge = share * sizes.mean(), ridge * norm**2
    with warnings.catch_warnings(record=True) as reports:
        warnings.simplefilter("always")
        codes = sf.lasso(
            *problem[:2], max_error=bound, ridge=ridge, positive=positive, mask=problem.mask
        )
    residuals, dense = problem.residuals(codes), codes.toarray().astype(float)
    errors = np.linalg.norm(residuals, axis=1)
    # Near twins can meet a bound only by coefficients too large for the dtype to cancel.
    slack = problem.rounding * (sizes + np.abs(dense).sum(axis=1) * norm)
    assert (errors >= bound - slack)[dense.any(axis=1)].all()
    assert reports or (errors <= bound + slack).all()
    assert not reports or (errors > bound - slack).any()
    pulls = residuals @ problem.atoms.T.astype(float) - ridge * dense
    penalties = (pulls if positive else np.abs(pulls)).max(axis=1, keepdims=True).clip(0)
    assert (violation(problem, codes, penalties, ridge, positive) <= 2 * slack * norm).all()


@given(problems(["plain"], masks=[False]), st.booleans())
def test_the_objective_is_no_worse_than_scikit_learns(problem, positive):
    sizes, norm = strengths(problem)
    signals, atoms = problem.signals[:3] / sizes.mean(), problem.atoms / norm
    peer = LassoLars(0.05 / atoms.shape[1], fit_intercept=False, positive=positive)
    both = (
        sf.lasso(signals, atoms, penalty=0.05, positive=positive).toarray(),
        peer.fit(atoms.T, signals.T).coef_,
    )
    ours, theirs = (np.sum((signals - x @ atoms) ** 2) / 2 + 0.05 * np.abs(x).sum() for x in both)
    assert ours <= theirs + 1e-9


def test_a_ridge_gives_the_elastic_net():
    peer = ElasticNet((0.5 + 2) / 20, l1_ratio=0.2, fit_intercept=False, tol=1e-13, max_iter=10**5)
    codes = sf.lasso(SIGNALS, ATOMS, penalty=0.5, ridge=2).toarray()
    assert np.count_nonzero(codes, axis=1).max() > 20
    assert_allclose(codes, peer.fit(ATOMS.T, SIGNALS.T).coef_, atol=1e-9)


def test_no_error_at_all_is_basis_pursuit():
    peer = optimize.linprog(np.ones(100), A_eq=np.vstack([ATOMS, -ATOMS]).T, b_eq=SIGNALS[0]).x
    assert_allclose(
        sf.lasso(SIGNALS[0], ATOMS, max_error=0).toarray(), peer[:50] - peer[50:], atol=1e-9
    )


def test_no_penalty_and_no_sign_is_non_negative_least_squares():
    codes = sf.lasso(SIGNALS, ATOMS[:12], penalty=0, positive=True).toarray()
    assert_allclose(codes, [optimize.nnls(ATOMS[:12].T, x)[0] for x in SIGNALS], atol=1e-10)


def test_long_codes_do_not_depend_on_the_threads():
    atoms, signals = (np.float32(RNG.standard_normal((n, 128))) for n in (300, 700))
    one, two = (sf.lasso(signals, atoms, penalty=1, n_threads=n) for n in (1, 2))
    assert np.diff(one.indptr).min() > 64
    assert_array_equal(one.toarray(), two.toarray())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"penalty": 1, "max_error": 1}, "not both"),
        ({"penalty": -1}, "penalty"),
        ({"ridge": np.nan}, "ridge"),
        ({"signals": SIGNALS * np.inf}, "infinity in signals"),
        ({"dictionary": ATOMS * np.nan}, "infinity in dictionary"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        sf.lasso(**{"signals": SIGNALS, "dictionary": ATOMS} | options)
