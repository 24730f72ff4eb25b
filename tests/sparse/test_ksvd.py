import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsefuse as sf
from sparsefuse.sparse._ksvd import replace_atoms, update_atoms
from tests.images import centred_patches, photograph, relative_residual
from tests.sparse.test_omp import planted, problem


@given(st.integers(0, 999), st.integers(1, 5))
def test_a_sweep_matches_the_formula_and_never_raises_the_error(seed, limit):
    signals, atoms = problem(60, 16, 24, seed=seed)
    codes = sf.omp(signals, atoms, n_nonzero_coefs=limit)
    dense, expected = codes.toarray(), atoms.copy()
    before = np.linalg.norm(signals - dense @ atoms)
    for atom in np.flatnonzero(dense.any(axis=0)):
        users = dense[:, atom] != 0
        rest = (
            signals[users] - dense[users] @ expected + np.outer(dense[users, atom], expected[atom])
        )
        expected[atom] = dense[users, atom] @ rest
        expected[atom] /= np.linalg.norm(expected[atom])
        dense[users, atom] = rest @ expected[atom]
    residuals, _ = update_atoms(signals, codes, atoms)
    assert_allclose(atoms, expected, atol=1e-10)
    assert_allclose(residuals, signals - dense @ expected, atol=1e-10)
    assert np.linalg.norm(residuals) <= before


def test_rare_and_repeated_atoms_go_to_the_worst_signals():
    basis = np.eye(16)
    atoms, signals = basis[[0, 1, 0, 2]], 3 * basis[[5, 6, 6, 7]]
    replace_atoms(atoms, np.array([False, True, False, False]), signals, np.array([1, 9, 8, 7]))
    assert_array_equal(atoms, basis[[0, 6, 7, 2]])


def test_a_planted_dictionary_is_found():
    _, truth = problem(n_features=20, n_atoms=50)
    signals = planted(1500, 50, 3) @ truth
    options = {"method": "ksvd", "n_nonzero_coefs": 3, "n_iterations": 80}
    trials = [sf.learn_dictionary(signals, 50, random_state=seed, **options) for seed in range(4)]
    assert np.mean([np.abs(truth @ found.T).max(axis=1) > 0.99 for found in trials]) >= 0.85


@pytest.mark.parametrize(
    "signals", [np.zeros((5, 7)), np.ones((1, 1)), np.ones((90, 4)), np.eye(3) * 1e30]
)
def test_degenerate_signals_still_give_unit_atoms(signals):
    assert_allclose(np.linalg.norm(sf.learn_dictionary(signals, 5, method="ksvd"), axis=1), 1)


def test_the_command_trains_the_same_atoms_on_any_threads(cli):
    Image.fromarray(photograph()).save("photo.png")
    for threads in 1, 3:
        cli(
            "train",
            "dictionary",
            "photo.png",
            "-m",
            "ksvd",
            "-p",
            "n_iterations=4",
            "--threads",
            threads,
            "-o",
            f"{threads}.npz",
        )
    atoms, patches = sf.load_dictionary("1.npz"), centred_patches(photograph())
    assert_array_equal(sf.load_dictionary("3.npz"), atoms)
    assert relative_residual(patches, atoms) < relative_residual(patches, sf.dct_dictionary())


def test_the_shipped_dictionary_is_zero_mean_and_beats_the_dct():
    atoms, patches = sf.load_dictionary(), centred_patches(photograph())
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, rtol=1e-6)
    assert np.linalg.matrix_rank(atoms, tol=1e-4) == 63
    assert relative_residual(patches, atoms) < relative_residual(patches, sf.dct_dictionary())


@parametrize_with_checks(
    [sf.OMPCoder(), sf.KSVD(6, n_iterations=3), sf.SparseAutoencoder(6, n_steps=9)]
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "coder",
    [
        sf.OMPCoder(sf.dct_dictionary(), sparse_output=True),
        sf.KSVD(64),
        sf.SparseAutoencoder(64, n_steps=600),
    ],
)
def test_estimators_work_in_a_pipeline(coder):
    digits, labels = load_digits(return_X_y=True)
    digits = (digits - digits.mean(axis=0)) / 16
    pipeline = make_pipeline(coder, LogisticRegression(max_iter=500)).fit(digits[::2], labels[::2])
    assert pipeline.score(digits[1::2], labels[1::2]) > 0.7
    expected = sf.omp(digits, coder.components_) @ coder.components_
    assert_allclose(coder.inverse_transform(coder.transform(digits)), expected, atol=1e-10)
