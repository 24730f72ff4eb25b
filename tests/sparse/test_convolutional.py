import tracemalloc

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sporco.admm.cbpdn import ConvBPDN

import sparsefuse as sf
from tests.files import save
from tests.images import photograph

DETAIL = (photograph() / 255 - ndimage.gaussian_filter(photograph() / 255, 2))[:70, :101]


def decode(maps, filters):
    taps = np.ndindex(filters.shape[1:])
    return sum(np.roll(np.tensordot(filters[:, *at], maps, 1), at, (0, 1)) for at in taps)


def objective(image, maps, filters, penalty):
    return np.sum((decode(maps, filters) - image) ** 2) / 2 + penalty * np.abs(maps).sum(
        dtype=float
    )


@pytest.mark.parametrize(("dtype", "penalty"), [(np.float32, 0.01), (np.float64, 0.1)])
def test_reaches_sporcos_objective(dtype, penalty):
    filters = sf.load_filters().astype(float)
    options = ConvBPDN.Options({"MaxMainIter": 500, "RelStopTol": 1e-3})
    theirs = ConvBPDN(np.moveaxis(filters, 0, 2), DETAIL, penalty, options, dimK=0).solve()
    expected = objective(DETAIL, np.moveaxis(theirs.squeeze(), 2, 0), filters, penalty)
    maps = sf.convolutional_encode(DETAIL.astype(dtype), filters, penalty)
    assert maps.dtype == dtype
    assert objective(DETAIL, maps, filters, penalty) == pytest.approx(expected, rel=1e-3)


@settings(max_examples=12, phases=[Phase.generate])
@given(st.tuples(st.integers(1, 20), st.integers(1, 150)), st.tuples(*[st.integers(1, 6)] * 3))
def test_maps_meet_the_conditions_for_a_minimum(shape, bank_shape):
    rng = np.random.default_rng(0)
    image, filters = rng.standard_normal(shape), rng.standard_normal(bank_shape) / 3
    maps = sf.convolutional_encode(image, filters, 0.3, tolerance=1e-6, max_iterations=3000)
    residual = image - decode(maps, filters)
    assert_allclose(sf.convolutional_decode(maps, filters), image - residual, atol=1e-10)
    taps = np.ndindex(filters.shape[1:])
    pulls = sum(
        np.multiply.outer(filters[:, *at], np.roll(residual, np.negative(at), (0, 1)))
        for at in taps
    )
    assert np.abs(pulls).max() < 0.3 + 1e-3
    assert_allclose(pulls[maps != 0], 0.3 * np.sign(maps[maps != 0]), atol=1e-3)


def test_a_flat_image_gets_empty_maps():
    assert not sf.convolutional_encode(np.zeros((20, 20)), sf.load_filters()).any()


def test_maps_do_not_depend_on_threads():
    image = np.tile(DETAIL, (4, 2))
    one, three = (
        sf.convolutional_encode(image, sf.load_filters(), max_iterations=9, n_threads=n)
        for n in (1, 3)
    )
    assert_array_equal(one, three)


def test_learned_filters_code_unseen_detail_better_than_random_ones(cli):
    Image.fromarray(photograph(colour=True)).save("photo.png")
    cli("train", "filters", "photo.png", "--filters", 8, "--size", 6, "--steps", 40, "-o", "f.npz")
    learned, random = sf.load_filters("f.npz"), np.random.default_rng(0).standard_normal((8, 6, 6))
    random /= np.linalg.norm(random, axis=(1, 2), keepdims=True)
    shipped, trained, untrained = (
        objective(DETAIL, sf.convolutional_encode(DETAIL, bank, 0.05), bank, 0.05)
        for bank in (sf.load_filters(), learned, random)
    )
    assert shipped < trained < untrained
    cli("fuse", "photo.png", "photo.png", "-m", "csr", "-p", "filters=f.npz", "-o", "out.png")
    assert_array_equal(
        sf.read_image("out.png"), sf.fuse([photograph(colour=True)] * 2, "csr", filters=learned)
    )


def test_training_filters_holds_crops_rather_than_images(cli):
    image = np.tile(photograph(), (4, 4))
    for number in range(40):
        save(f"photos/{number}.bmp", image)
    command = "train", "filters", "photos", "-o", "f.npz", "--steps", 2, "--threads", 1
    cli(*command)
    tracemalloc.start()
    cli(*command)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * 4 * image.size
