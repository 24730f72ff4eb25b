import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import transform

from sparsefuse.image import Layer, as_image
from sparsefuse.registration._resample import region_read, warped
from sparsefuse.transforms._warp import warp

MATRICES = [
    transform.SimilarityTransform(scale=scale, rotation=turn, translation=shift).params
    for scale, turn, shift in [
        (1, 0, (3, -2)),
        (1, 0, (0.25, 0.5)),
        (1.004, -0.001, (-1.3, 0.7)),
        (0.97, 0.04, (4.1, -5.2)),
        (0.6, 0.3, (40, 0)),
    ]
] + [np.array([[1.02, 0.03, -4], [-0.02, 0.98, 2.1], [3e-4, -5e-4, 1]])]
pytestmark = [
    pytest.mark.parametrize("matrix", MATRICES),
    pytest.mark.parametrize("channels", [(), (3,)]),
    pytest.mark.parametrize("dtype", [np.uint8, np.uint16]),
]


def noise(channels, dtype):
    return np.random.default_rng(0).integers(
        np.iinfo(dtype).max + 1, size=(90, 301, *channels), dtype=dtype
    )


def test_whole_numbers_match_scikit_images(matrix, channels, dtype):
    image = noise(channels, dtype)
    ours, inside = warp(image, matrix, image.shape[:2])
    theirs = transform.warp(image.astype(float), matrix, order=3, mode="edge", clip=False)
    y, x = np.indices(inside.shape)
    x, y, depth = np.tensordot(matrix, [x, y, x**0], 1)
    x, y = x / depth, y / depth
    assert_array_equal(inside, (abs(x - 150) <= 150.5) & (abs(y - 44.5) <= 45))
    between = (abs(x - 150) <= 150) & (abs(y - 44.5) <= 44.5)
    assert_allclose(ours[between], theirs[between].clip(0, np.iinfo(dtype).max), atol=0.55)


def test_a_tile_has_exactly_the_whole_images_pixels(matrix, channels, dtype):
    image = as_image(noise(channels, dtype))
    expected, inside = warp(image.pixels, matrix, image.shape)
    for region in np.s_[20:60, 37:150], np.s_[0:90, 299:301], np.s_[41:90, 0:301]:
        read = region_read(image, matrix, region)
        pixels, opacity = warped(Layer(image.pixels[read]), matrix, (read, region), 1)
        assert_array_equal(pixels, expected[region])
        assert (opacity is None) == inside[region].all()
