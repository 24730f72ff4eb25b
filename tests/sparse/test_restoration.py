import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data, restoration

import sparsefuse as sf
from sparsefuse.sparse.restoration._noise import noise_levels
from sparsefuse.sparse.restoration._rebuilding import PatchCoder, noise_limits
from tests import naive
from tests.images import photograph, psnr

pytestmark = pytest.mark.filterwarnings("error")


def noisy(image, sigma=25):
    return np.random.default_rng(0).normal(image, sigma)


def scattered(shape, share):
    return np.random.default_rng(1).random(shape[:2]) < share


def test_rebuilding_matches_plain_loops():
    plane = np.float32(noisy(photograph()[40:61, 50:77], 10) / 255)
    atoms, limits = np.float32(sf.load_dictionary()), noise_limits(10 / 255)

    def combine(details, means):
        return naive.simultaneous_omp(details, atoms, *limits)[1] @ atoms + means

    expected = naive.fuse_patches([plane], 8, 1, combine)
    assert_allclose(PatchCoder(atoms, limits).rebuilt(plane, 1, 1), expected, atol=1e-5)


def test_rebuilding_only_where_wanted_changes_nothing_there():
    plane, coder = (
        data.camera() / np.float32(255),
        PatchCoder(np.float32(sf.load_dictionary()), noise_limits(0.05)),
    )
    for corner in 176, 180, 185, 186, 511:  # About the edge of a tile
        (where := np.zeros(plane.shape, bool))[corner, corner] = True
        assert coder.rebuilt(plane, 2, 1, where)[where] == coder.rebuilt(plane, 2, 1)[where]


@pytest.mark.parametrize("sigma", [10, 25, 50])
def test_noise_is_estimated(sigma):
    planes = np.float32(noisy(data.camera()[np.newaxis], sigma) / 1000 + 0.4)
    assert noise_levels(planes, np.eye(1))[0] * 1000 == pytest.approx(sigma, rel=0.05)


def test_a_colour_that_clips_its_noise_does_not_lower_the_estimate():
    truth = np.full((128, 192, 3), 128)
    truth[:, :64] = 255, 110, 0
    image = np.rint(noisy(truth)).clip(0, 255).astype(np.uint8)
    assert sf.denoise(image)[:, 80:].std() < 1.5 * sf.denoise(image, 25)[:, 80:].std()


@pytest.mark.parametrize("sigma", [25, None])
@pytest.mark.parametrize("colour", [False, True])
def test_denoising_beats_non_local_means(colour, sigma):
    image = noisy(truth := photograph(colour))
    theirs = restoration.denoise_nl_means(
        image, 5, 6, h=0.6 * 25, sigma=25, channel_axis=-1 if colour else None
    )
    assert psnr(sf.denoise(image, sigma), truth) > psnr(theirs, truth)


def test_learning_beats_the_dct():
    image = noisy(truth := data.brick()[:256, :256])
    fixed = sf.denoise(image, 25, dictionary=sf.dct_dictionary())
    assert psnr(image, truth) < psnr(fixed, truth) < psnr(sf.denoise(image, 25), truth)


def test_colour_blotches_are_weaker_than_the_patches_means_leave():
    image = noisy(np.full((200, 200, 3), 128))
    means = ndimage.uniform_filter(ndimage.uniform_filter(image, (8, 8, 1)), (8, 8, 1))
    assert np.ptp(sf.denoise(image), axis=2).mean() < np.ptp(means, axis=2).mean()


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("u2", 257, 0), (">u2", 16, 0), ("i2", 8, -1000), ("f4", 1e-20, 0), ("f8", 1e30, 1e39)],
)
def test_results_do_not_depend_on_units(dtype, gain, offset):
    """Rounding can change which atoms are chosen, so it is the quality that must agree."""
    truth = photograph()[:96, :96]
    image, mask = noisy(truth).clip(0, 255).round(), scattered(truth.shape, 0.5)
    for restore in (
        lambda pixels, unit: sf.denoise(pixels),
        lambda pixels, unit: sf.denoise(pixels, 25 * unit),
        lambda pixels, unit: sf.inpaint(pixels, mask),
    ):
        result = restore((image * gain + offset).astype(dtype), gain)
        assert result.dtype == dtype
        quality = psnr((result.astype(float) - offset) / gain, truth)
        assert quality == pytest.approx(psnr(restore(image, 1), truth), abs=0.2)


@settings(max_examples=40)
@given(
    st.integers(1, 24),
    st.integers(1, 24),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from(["?", "u1", "u2", "i4", "f2", "f4", "f8"]),
    st.floats(0, 1),
)
def test_any_picture_keeps_its_form_range_alpha_and_known_pixels(
    height, width, samples, dtype, share
):
    image = np.random.default_rng(0).integers(1, 200, (height, width, *samples)).astype(dtype)
    image.flags.writeable = False
    mask = scattered(image.shape, share)
    mask[0, 0] = False
    clean, whole = sf.denoise(image, 20), sf.inpaint(image, mask)
    assert_array_equal(whole[~mask], image[~mask])
    for result in clean, sf.denoise(image), whole:
        assert (result.shape, result.dtype) == (image.shape, image.dtype)
        assert image.min() <= result.min() <= result.max() <= image.max()
        if samples in ((2,), (4,)):
            assert_array_equal(result[..., -1], image[..., -1])


def test_threads_do_not_change_results():
    image, mask = noisy(photograph()), scattered(photograph().shape, 0.5)
    assert_array_equal(*(sf.denoise(image, n_threads=n) for n in (1, 3)))
    assert_array_equal(*(sf.inpaint(image, mask, n_threads=n) for n in (1, 3)))


def test_pictures_without_noise_stay():
    flat, drawing = np.full((40, 40), 7.5), np.pad(np.full((30, 30), 200, np.uint8), 50)
    assert_array_equal(sf.denoise(flat, 3), flat)
    assert_array_equal(sf.inpaint(flat, np.eye(40)), flat)
    assert_array_equal(sf.denoise(drawing), drawing)
    assert_array_equal(sf.denoise(photograph(), 0), photograph())


def test_a_hot_pixel_spoils_nothing_far_from_it():
    truth = photograph()
    (image := noisy(truth))[0, 0] = 60_000
    far = np.s_[32:, 32:]
    plain = psnr(sf.denoise(noisy(truth))[far], truth[far])
    assert psnr(sf.denoise(image)[far], truth[far]) > plain - 0.5


def test_no_matrix_of_all_patches_is_made():
    image = np.float32(noisy(np.tile(data.camera(), (3, 3))))
    sf.denoise(image[:99, :99])  # Loading kernels is not counted.
    tracemalloc.start()
    try:
        sf.denoise(image, n_threads=2)
        assert tracemalloc.get_traced_memory()[1] < 64 * image.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", ["50%", "80%", "scratches", "hole"])
def test_inpainting_beats_smooth_interpolation_on_structure(loss):
    truth = data.brick()[:160, :160]
    rows, columns = np.indices(truth.shape)
    mask = {
        "50%": scattered(truth.shape, 0.5),
        "80%": scattered(truth.shape, 0.8),
        "scratches": (3 * rows + columns) % 70 < 12,
        "hole": (abs(rows - 80) < 10) & (abs(columns - 80) < 30),
    }[loss]
    theirs = 255 * restoration.inpaint_biharmonic(truth * ~mask, mask)
    assert psnr(sf.inpaint(truth * ~mask, mask), truth) > psnr(theirs, truth)


def test_a_large_hole_continues_its_shading_in_colour():
    rows, columns = np.indices((128, 128))
    truth = np.dstack([60.0 + rows, 60 + columns, 200 - rows])
    mask = (abs(rows - 64) < 24) & (abs(columns - 64) < 24)
    flat_error = np.abs(truth[mask] - truth[mask].mean(axis=0)).mean()
    assert np.abs(sf.inpaint(truth, mask) - truth)[mask].mean() < flat_error / 3


def test_every_way_to_mark_pixels_agrees_and_hidden_values_are_ignored():
    image = np.float32(photograph(colour=True)[:48, :48])
    mask = scattered(image.shape, 0.3)
    expected, samples = sf.inpaint(image, mask), np.dstack([mask] * 3)
    assert_array_equal(sf.inpaint(np.where(samples, 1e30, image), mask * 255), expected)
    assert_array_equal(sf.inpaint(np.where(samples, np.nan, image)), expected)
    assert_array_equal(sf.inpaint(np.ma.array(image, mask=samples)), expected)
    assert_array_equal(sf.inpaint(image, samples), expected)


def test_transparent_pixels_lend_no_colour():
    image = np.full((40, 40, 4), (200, 90, 30, 255), np.uint8)
    image[:, 20:] = 0
    (mask := np.zeros((40, 40), bool))[10:30, 15:20] = True
    assert_array_equal(sf.inpaint(image, mask), image)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sf.denoise(x, -1), "sigma must be a finite number of at least 0"),
        (lambda x: sf.denoise(x, np.nan), "sigma must be a finite number"),
        (lambda x: sf.denoise(x * np.nan), "inpaint them first"),
        (lambda x: sf.denoise(np.ma.masked_equal(x, 1)), "inpaint them first"),
        (lambda x: sf.denoise(np.stack([x] * 3)), r"\(H, W\) or \(H, W, 3\)"),
        (lambda x: sf.denoise(x, dictionary=np.ones((64, 256))), r"\(n_atoms, 64\)"),
        (lambda x: sf.inpaint(x, x[1:]), r"image's shape, \(9, 9\).*\(8, 9\)"),
        (lambda x: sf.inpaint(x, x * np.nan), "NaN or infinity in mask"),
        (lambda x: sf.inpaint(x, x >= 0), "every pixel is missing"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(9))
