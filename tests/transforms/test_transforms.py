import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from sparsefuse import transforms
from sparsefuse.transforms import _filters as filters
from sparsefuse.transforms import _pyramid as pyramid
from sparsefuse.transforms._nsct import WedgeBank
from sparsefuse.transforms._nsst import ShearBank

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))
NSCT = transforms.nsct, transforms.inverse_nsct
NSST = transforms.nsst, transforms.inverse_nsst
plans = st.one_of(
    st.tuples(st.just(NSCT), st.lists(st.integers(0, 5), min_size=1, max_size=4)),
    st.tuples(st.just(NSST), st.lists(st.integers(2, 18), min_size=1, max_size=4)),
)


def noise(shape):
    return np.random.default_rng(0).random(shape)


@given(shapes, plans)
def test_transforms_reconstruct_at_any_size(shape, plan):
    (forward, inverse), levels = plan
    image = noise(shape) * 255
    assert np.abs(inverse(forward(image, levels)) - image).max() < 1e-10


@pytest.mark.parametrize(("pair", "counts"), [(NSCT, [4, 8, 8, 16]), (NSST, [8, 8, 16, 16])])
def test_default_bands_in_float32(pair, counts):
    image = noise((150, 201)).astype(np.float32)
    parts = pair[0](image)
    assert [level.shape for level in parts.levels] == [(count, 150, 201) for count in counts]
    assert_allclose(pair[1](parts), image, atol=1e-5, strict=True)


@settings(max_examples=20)
@given(shapes, plans)
def test_a_constant_image_has_no_detail(shape, plan):
    low, levels = plan[0][0](np.full(shape, 7.0), plan[1])
    assert_allclose(low, 7)
    assert max(np.abs(level).max() for level in levels) < 1e-12


@settings(max_examples=20)
@given(plans, st.tuples(st.integers(-6, 6), st.integers(-6, 6)))
def test_shifting_the_image_shifts_every_band(plan, shift):
    image = np.pad(noise((9, 10)), 40)
    still, moved = (
        plan[0][0](each, plan[1][:2]) for each in (image, np.roll(image, shift, (0, 1)))
    )
    for before, after in zip([still.low, *still.levels], [moved.low, *moved.levels], strict=True):
        assert_allclose(after, np.roll(before, shift, (-2, -1)), atol=1e-10)


def gains(bank):
    """Return analysis times synthesis, for each direction."""
    analysis, synthesis = (list(bank.responses(1, synthesis=each)) for each in (False, True))
    return np.multiply(analysis, synthesis)


def at_frequency(responses, w1, w2):
    """Frequencies are in cycles over 128 pixels."""
    w1, w2 = (round(w1), round(w2)) if w2 >= 0 else (-round(w1), -round(w2))
    return responses[:, w1, w2]


@pytest.mark.parametrize(("n_stages", "least"), [(2, 0.70), (3, 0.59), (4, 0.50)])
def test_each_contourlet_band_leads_in_its_wedge(n_stages, least):
    responses, per_cone = gains(WedgeBank((128, 128), float, n_stages)), 2 ** (n_stages - 1)
    assert_allclose(responses.sum(axis=0), 1)
    for band in range(2 * per_cone):
        slope = 1 - (2 * (band % per_cone) + 1) / per_cone
        found = at_frequency(responses, *[32 * slope, 32][:: 1 if band < per_cone else -1])
        assert found.argmax() == band
        assert found[band] >= least


@pytest.mark.parametrize("count", [8, 16])
def test_each_shearlet_band_leads_at_its_angle(count):
    responses = gains(ShearBank((128, 128), float, count))
    assert_allclose(responses.sum(axis=0), 1)
    for band in range(count):
        angle = 4 * (band + 0.5) / count
        frequency = (32 * (angle - 1), 32) if angle < 2 else (32, 32 * (3 - angle))
        assert at_frequency(responses, *frequency)[band] > 0.5


@pytest.mark.parametrize(
    ("shape", "tolerance"), [((6, 9), 1e-12), ((40, 51), 1e-12), ((301, 260), 3e-3)]
)
def test_shearlet_windows_match_their_definition(shape, tolerance):
    w1, w2 = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    with np.errstate(all="ignore"):
        angles = np.where(np.abs(w1) <= np.abs(w2), 1 + w1 / w2, 3 - w2 / w1)
    taper = np.prod(
        [np.maximum(0, 1 - np.abs(w) * n / 5) for w, n in zip((w1, w2), shape, strict=True)], axis=0
    )
    windows = []
    for band in range(8):
        distance = np.abs(2 * angles - band - 0.5)
        z = np.clip(3 * np.minimum(distance, 8 - distance) - 1, 0, 1)
        window = np.cos(np.pi / 2 * z**4 * (35 - 84 * z + 70 * z**2 - 20 * z**3)) ** 2
        window[0, 0] = 1 / 8
        window = (window + np.roll(window[::-1, ::-1], 1, (0, 1))) / 2
        windows.append(np.fft.rfft2(np.fft.ifft2(window).real * taper).real)
    found = list(ShearBank(shape, float, 8).responses(1, synthesis=False))
    assert_allclose(found, windows / np.linalg.norm(windows, axis=0), atol=tolerance)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="stages must list"):
        transforms.nsct(np.eye(9), [2, 9])
    with pytest.raises(ValueError, match="NaN"):
        transforms.nsst(np.full((9, 9), np.nan))
    with pytest.raises(ValueError, match="power of two"):
        transforms.inverse_nsct((np.eye(9), [np.zeros((3, 9, 9))]))


@given(shapes)
def test_pyramid_steps_match_scipy(shape):
    def blur(image):
        return ndimage.correlate(image, np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256, mode="mirror")

    image = pyramid.even_sided(noise(shape).astype(np.float32))
    small = pyramid.reduce(image, 1)
    assert_allclose(small, blur(image)[::2, ::2], atol=1e-6)
    spread = np.zeros_like(image)
    spread[::2, ::2] = small
    assert_allclose(pyramid.expand(small, 1), 4 * blur(spread), atol=1e-6)


@given(shapes)
def test_pyramid_steps_take_odd_sides_and_strips(shape):
    image, top = noise(shape).astype(np.float32), shape[0] // 2
    small = pyramid.reduce(image, 1)
    assert np.array_equal(small, pyramid.reduce(pyramid.even_sided(image), 1))
    band = image - pyramid.expand(small, 1)[: shape[0], : shape[1]]
    strip = image[top:]
    assert np.array_equal(pyramid.expand(small, 1, strip, onto=strip, gain=-1, top=top), band[top:])


@given(shapes | st.just((700, 1600)), st.integers(1, 80))
def test_box_mean_matches_scipy(shape, radius):
    image = noise(shape)
    sums, counts = (
        ndimage.uniform_filter(x, 2 * radius + 1, mode="constant") for x in (image, image**0)
    )
    assert_allclose(filters.box_mean(image, radius, 2), sums / counts)
