import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import sparsefuse as sf
from sparsefuse.sparse.learning._ksvd import replace_atoms, update_atoms
from tests.images import centred_patches, photograph, relative_residual
from tests.sparse.test_omp import problem


@given(st.integers(0, 999), st.integers(1, 5), st.booleans(), st.booleans())
def test_a_sweep_matches_the_formula_and_never_raises_the_error(
    seed, limit, positive, positive_atoms
):
    signals, atoms = problem(60, 16, 24, seed=seed)
    if positive_atoms:
        signals, atoms = np.abs(signals), np.abs(atoms)
    codes = sf.omp(signals, atoms, n_nonzero_coefs=limit, positive=positive)
    dense, expected = codes.toarray(), atoms.copy()
    before = np.linalg.norm(signals - dense @ atoms)
    for atom in np.flatnonzero(dense.any(axis=0)):
        users = dense[:, atom] != 0
        rest = (
            signals[users] - dense[users] @ expected + np.outer(dense[users, atom], expected[atom])
        )
        expected[atom] = (dense[users, atom] @ rest).clip(0 if positive_atoms else None)
        expected[atom] /= np.linalg.norm(expected[atom])
        dense[users, atom] = (rest @ expected[atom]).clip(0 if positive else None)
    residuals, _ = update_atoms(signals, codes, atoms, positive, positive_atoms)
    assert_allclose(atoms, expected, atol=1e-10)
    assert_allclose(residuals, signals - dense @ expected, atol=1e-10)
    assert np.linalg.norm(residuals) <= before


def test_rare_and_repeated_atoms_go_to_the_worst_signals():
    basis = np.eye(16)
    atoms, signals = basis[[0, 1, 0, 2]], 3 * basis[[5, 6, 6, 7]]
    replace_atoms(atoms, np.array([False, True, False, False]), signals, np.array([1, 9, 8, 7]))
    assert_array_equal(atoms, basis[[0, 6, 7, 2]])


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
