"""OMP with masks and signs, and what all the solvers accept."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import orthogonal_mp

import sparsefuse as sf
from tests.sparse.problems import problems

RNG = np.random.default_rng(0)
ATOMS, SIGNALS = RNG.standard_normal((50, 20)), RNG.standard_normal((9, 20))
MASK = RNG.random(SIGNALS.shape) < 0.7
SOLVERS = pytest.mark.parametrize("solve", [sf.omp, sf.lasso])


def plain_positive_omp(signal, atoms, limit):
    support, code = [], np.zeros(len(atoms))
    while len(support) < limit:
        scores = atoms @ (signal - code @ atoms) / np.linalg.norm(atoms, axis=1)
        if scores.max() < 1e-10:
            break
        support.append(scores.argmax())
        code[:] = 0
        code[support] = optimize.nnls(atoms[support].T, signal)[0]
        support = list(np.flatnonzero(code))
    return code


@given(st.integers(0, 2**32), st.integers(16, 70), st.integers(5, 140), st.integers(1, 4))
def test_a_mask_is_scikit_learn_on_the_observed_features(seed, n_features, n_atoms, limit):
    rng = np.random.default_rng(seed)
    signals, atoms = (rng.standard_normal((n, n_features)) for n in (5, n_atoms))
    mask = rng.permuted(np.tile(np.arange(n_features) % 2 == 0, (5, 1)), axis=1)
    codes = sf.omp(np.where(mask, signals, np.nan), atoms, mask=mask, n_nonzero_coefs=limit)
    for code, signal, seen in zip(codes.toarray(), signals, mask, strict=True):
        norms = np.linalg.norm(atoms[:, seen], axis=1)
        theirs = orthogonal_mp(atoms[:, seen].T / norms, signal[seen], n_nonzero_coefs=limit)
        assert_allclose(code, theirs / norms, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(8, 40), st.integers(1, 100), st.integers(1, 7))
def test_positive_codes_are_those_of_the_plain_version(seed, n_features, n_atoms, limit):
    rng = np.random.default_rng(seed)
    signals, atoms = (rng.standard_normal((n, n_features)) + 1 for n in (20, n_atoms))
    codes = sf.omp(signals, atoms, positive=True, n_nonzero_coefs=limit).toarray()
    assert_allclose(codes, [plain_positive_omp(x, atoms, limit) for x in signals], atol=1e-9)


@settings(max_examples=200)
@given(problems(), st.integers(1, 70), st.booleans())
def test_the_residual_is_orthogonal_to_the_support(problem, limit, positive):
    positive |= problem.mask is None
    codes = sf.omp(*problem[:2], mask=problem.mask, positive=positive, n_nonzero_coefs=limit)
    dense, atoms = codes.toarray().astype(float), problem.atoms.astype(float)
    sizes, norms = (np.linalg.norm(x, axis=1) for x in (problem.signals.astype(float), atoms))
    slack = problem.rounding * (sizes + np.abs(dense) @ norms)[:, None] * norms
    assert (np.abs(problem.residuals(codes) @ atoms.T) <= slack)[dense != 0].all()
    assert np.diff(codes.indptr).max() <= limit
    assert (codes.data > 0).all() or not positive


@pytest.mark.parametrize("options", [{}, {"mask": MASK}, {"positive": True}])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_missed_error_bound_is_reported_and_a_met_one_is_not(options, dtype):
    signals, atoms = SIGNALS.astype(dtype), np.vstack([ATOMS, -ATOMS])
    with pytest.warns(UserWarning, match="9 of 9 signals did not reach max_error") as reports:
        sf.omp(signals, atoms[:4], max_error=0.5, **options)
    assert reports[0].filename == __file__
    with pytest.warns(UserWarning, match="9 of 9"):
        sf.omp(signals, atoms, max_error=0.5, n_nonzero_coefs=2, **options)
    with warnings.catch_warnings(action="error"):
        for bound in 0.5, 1e-4:
            residuals = signals - sf.omp(signals, atoms, max_error=bound, **options) @ atoms
            assert np.linalg.norm(residuals * options.get("mask", 1), axis=1).max() <= bound


@SOLVERS
def test_a_masked_array_brings_its_mask(solve):
    expected = solve(SIGNALS, ATOMS, mask=MASK).toarray()
    hidden = np.ma.array(np.where(MASK, SIGNALS, 99), mask=~MASK)
    assert_array_equal(solve(hidden, ATOMS).toarray(), expected)
    assert_array_equal(solve(list(hidden), ATOMS).toarray(), expected)
    assert solve(SIGNALS, ATOMS, mask=np.zeros_like(MASK)).nnz == 0
    with pytest.raises(ValueError, match=r"mask must have the signals' shape, \(9, 20\)"):
        solve(SIGNALS, ATOMS, mask=MASK.T)


@SOLVERS
def test_one_signal_sparse_signals_and_tensors_are_taken(solve):
    expected = solve(SIGNALS, ATOMS).toarray()
    assert_allclose(solve(SIGNALS[2], ATOMS).toarray(), expected[2], atol=1e-12)
    assert (solve(SIGNALS[2], ATOMS, mask=MASK[2]) @ ATOMS).shape == (20,)
    assert_array_equal(solve(sparse.coo_matrix(SIGNALS), ATOMS).toarray(), expected)
    assert solve(SIGNALS[:0], ATOMS).shape == (0, 50)
    torch = pytest.importorskip("torch")
    tensors = (torch.tensor(x, requires_grad=True) for x in (SIGNALS, ATOMS))
    assert_array_equal(solve(*tensors).toarray(), expected)


@SOLVERS
@pytest.mark.parametrize(
    ("signals", "atoms", "advice"),
    [
        (SIGNALS, ATOMS.T, "transpose: dictionary.T$"),
        (SIGNALS.T, ATOMS, "transpose: signals.T$"),
        (SIGNALS.T, ATOMS.T, "transpose: signals.T and dictionary.T"),
        (SIGNALS, ATOMS[:, 1:], r"\(n_atoms, 20\) to match signals of shape \(9, 20\).*19\)$"),
    ],
)
def test_wrong_shapes_are_shown_with_any_transpose_that_fits(solve, signals, atoms, advice):
    with pytest.raises(ValueError, match=advice):
        solve(signals, atoms)
