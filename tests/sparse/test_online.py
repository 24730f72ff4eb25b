import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.linear_model import ElasticNet

import sparsefuse as sf
from tests.images import centred_patches, photograph
from tests.sparse.test_omp import problem


def objective(signals, codes, atoms, penalty, ridge=0.0):
    errors = np.sum((signals - codes @ atoms) ** 2) + ridge * np.sum(codes**2)
    return (errors / 2 + penalty * np.abs(codes).sum()) / len(signals)


def plain_online(batches, atoms, encode, forgetting, positive_atoms):
    """Mairal et al.'s algorithm, written with every past signal in place of their sums."""
    atoms, past, losses = atoms.copy(), [], []
    for batch in batches:
        codes, loss = encode(batch, atoms)
        past.append((batch, codes))
        losses.append(loss)
        signals, codes = map(np.vstack, zip(*past, strict=True))
        sizes = [len(each) for each, _ in past]
        weights = np.repeat(np.cumsum(sizes, dtype=float) ** forgetting, sizes)
        for atom in np.flatnonzero(codes.any(axis=0)):
            rest = signals - codes @ atoms + np.outer(codes[:, atom], atoms[atom])
            best = ((weights * codes[:, atom]) @ rest).clip(0 if positive_atoms else None)
            if best.any():
                atoms[atom] = best / np.linalg.norm(best)
    return atoms, losses


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(2, 35), st.integers(3, 35)),
    forgetting=st.sampled_from([0, 2.5]),
    positive=st.booleans(),
    positive_atoms=st.booleans(),
)
def test_steps_match_the_formulas(seed, shape, forgetting, positive, positive_atoms):
    signals, init = problem(50, *shape, seed=seed)  # Too few for any atom to be replaced
    init = np.abs(init) if positive_atoms else init
    penalty, ridge, n_features = 0.2, 0.3, shape[0]
    net = ElasticNet(
        (penalty + ridge) / n_features,
        l1_ratio=penalty / (penalty + ridge),
        fit_intercept=False,
        positive=positive,
        tol=1e-13,
        max_iter=10_000,
    )

    def encode(batch, atoms):
        codes = net.fit(atoms.T, batch.T).coef_
        return codes, objective(batch, codes, atoms, penalty, ridge)

    batches = np.split(signals, [20, 40])
    expected, expected_losses = plain_online(batches, init, encode, forgetting, positive_atoms)
    atoms = sf.learn_dictionary(
        iter([signals]),
        method="online",
        init=init,
        callback=(losses := []).append,
        batch_size=20,
        penalty=penalty,
        ridge=ridge,
        forgetting=forgetting,
        positive=positive,
        positive_atoms=positive_atoms,
    )
    assert_allclose(atoms, expected, atol=1e-5)
    assert_allclose(losses, expected_losses, rtol=1e-6)


def test_with_all_signals_in_each_batch_the_loss_never_rises():
    signals, losses = problem(100, 12, 20)[0], []
    sf.learn_dictionary(signals, 20, method="online", n_steps=6, callback=losses.append)
    assert (np.diff(losses) < 0).all()


def test_under_a_bound_the_loss_is_the_l1_norm():
    signals, init = problem(300, 12, 20)
    options = {"method": "online", "max_error": 0.5, "n_steps": 9}
    sf.learn_dictionary(signals, init=init, callback=(losses := []).append, **options)
    assert losses[0] == pytest.approx(abs(sf.lasso(signals, init, max_error=0.5)).sum() / 300)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("scale", [2.0**-90, 2.0**90])
def test_the_signals_scale_does_not_matter(scale):
    signals = problem(900, 12, 20)[0].astype(np.float32)
    scaled, expected = (
        sf.learn_dictionary(x * signals, 20, method="online", penalty=x * 0.3, n_steps=5)
        for x in (scale, 1)
    )
    assert_allclose(scaled, expected, atol=1e-5)


def test_unused_and_repeated_atoms_are_put_to_use():
    signals = np.tile(np.eye(4)[:3], (50, 1))
    init = np.eye(4)[[0, 0, 3]]
    atoms = sf.learn_dictionary(signals, method="online", init=init, n_steps=5)
    assert_allclose(np.abs(atoms).max(axis=0), [1, 1, 1, 0], atol=1e-9)


def test_an_endless_stream_is_read_no_further_than_needed():
    counter = itertools.count()
    stream = (np.eye(10) for _ in counter)
    sf.learn_dictionary(stream, 3, method="online", n_steps=4, batch_size=20)
    assert next(counter) == 8


def test_unseen_patches_are_coded_as_well_as_in_scikit_learns_atoms():
    patches = np.random.default_rng(0).permutation(centred_patches(photograph(), 1))
    seen, unseen = patches[:6000], patches[6000:9000]
    theirs = MiniBatchDictionaryLearning(40, alpha=0.1, batch_size=200, max_iter=1, random_state=0)
    ours = sf.learn_dictionary(iter([seen]), 40, method="online", batch_size=200)
    scores = [
        objective(unseen, sf.lasso(unseen, atoms).toarray(), atoms, 0.1)
        for atoms in (ours, theirs.fit(seen).components_)
    ]
    assert scores[0] < 1.01 * scores[1]
