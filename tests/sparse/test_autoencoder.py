import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import sparsefuse as sf
from sparsefuse.sparse.learning import _network as network
from sparsefuse.sparse.learning._learn import train
from tests import naive
from tests.images import centred_patches, luma, photograph, relative_residual

learn = functools.partial(sf.learn_dictionary, method="sae")


def test_loss_and_gradient_match_the_formula_and_its_finite_differences():
    n_features, n_hidden = 9, 19  # Neither fills its padding.
    rng = np.random.default_rng(0)
    layers, slopes = (network.new_layers(n_features, n_hidden, np.float64) for _ in range(2))

    def unpadded(each):
        weights = each.encoder[:n_features, :n_hidden], each.decoder[:n_hidden, :n_features]
        return *weights, each.hidden_bias[:n_hidden], each.output_bias[:n_features]

    for values in unpadded(layers):
        values[:] = rng.normal(0, 1, values.shape)
    batch = network.new_batch(layers, 12, n_features, n_hidden)
    signals = np.zeros(batch.inputs.shape)
    inputs = signals[:, :n_features]
    inputs[:] = rng.normal(0, 0.3, inputs.shape)
    objective = network.Objective(weight_decay=0.01, sparsity=0.1, sparsity_weight=3.0, offset=0.5)

    def formula():
        return naive.autoencoder_loss(inputs, *unpadded(layers), objective)

    still = network.Steps(signals, np.arange(12)[None], np.zeros(1), 0, np.zeros((0, 0)))
    assert network.train(layers, objective, batch, slopes, still, 1) == pytest.approx([formula()])
    for values, computed in zip(unpadded(layers), unpadded(slopes), strict=True):
        for index in np.ndindex(values.shape):
            values[index] += 1e-5
            above = formula()
            values[index] -= 2e-5
            below = formula()
            values[index] += 1e-5
            assert computed[index] == pytest.approx((above - below) / 2e-5, abs=1e-7)
    assert np.count_nonzero(slopes.flat) == sum(each.size for each in unpadded(slopes))


def test_dictionary_beats_the_dct_on_unseen_photographs():
    seen = np.vstack([centred_patches(luma(each), 4) for each in (data.astronaut(), data.coffee())])
    dictionary = learn(seen)
    assert dictionary.shape == (256, 64)
    assert_allclose(np.linalg.norm(dictionary, axis=1), 1)
    for image in data.camera(), luma(data.chelsea()):
        unseen = centred_patches(image, 4)
        dct = relative_residual(unseen, sf.dct_dictionary())
        assert relative_residual(unseen, dictionary) < 0.95 * dct


def test_the_seed_alone_decides_the_dictionary():
    signals = centred_patches(photograph())
    first = learn(signals, 40, n_steps=50, random_state=3, n_threads=1)
    assert_array_equal(learn(signals, 40, n_steps=50, random_state=3), first)
    assert not np.allclose(learn(signals, 40, n_steps=50, random_state=4), first)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("n_threads", [2, 7])
def test_threads_change_neither_atoms_nor_losses(n_threads, optimizer):
    signals = centred_patches(photograph())
    options = {"n_steps": 230, "batch_size": 132, "optimizer": optimizer}  # In uneven shards.
    alone, shared = (train(signals, 150, "sae", 0, each, options) for each in (1, n_threads))
    assert_array_equal(shared[0], alone[0])
    assert_array_equal(shared[1], alone[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pca"}, "method must be one of ksvd, online, sae"),
        ({"steps": 3}, "no option 'steps'; its options are .*n_steps"),
        ({"sparsity": 1}, "between 0 and 1"),
        ({"signals": [[np.nan]]}, "NaN or infinity in signals"),
        ({"signals": np.ones((0, 4))}, "empty"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        learn(**{"signals": np.eye(4), **options})
