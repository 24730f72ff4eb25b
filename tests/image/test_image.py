"""Files and callers say what the axes are."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.images import focus_stack, photograph, psnr

CHANNELS = np.stack([photograph(), photograph()[::-1]]) * np.uint16(9)


@given(st.permutations("ZYXS"))
def test_axes_may_come_in_any_order(axes):
    pixels = np.arange(2 * 4 * 5 * 3).reshape(2, 4, 5, 3)
    image = sf.Image(pixels.transpose(list(map("ZYXS".index, axes))), "".join(axes), "RGB")
    assert (image.axes, image.shape, image.outer_shape) == ("ZYXS", (4, 5), (2,))
    assert_array_equal(image.at((1,)).read().pixels, pixels[1])


@pytest.mark.parametrize(
    ("shape", "axes", "roles"),
    [((4, 4, 2), "YX", "L"), ((4, 4), "YY", "L"), ((4, 4), "YQ", "L"), ((4, 4, 2), "YXS", "RGB")],
)
def test_a_wrong_description_is_refused(shape, axes, roles):
    with pytest.raises(ValueError, match="do not describe"):
        sf.Image(np.zeros(shape), axes, roles)


def test_a_mask_nan_and_alpha_are_all_no_data():
    pixels = np.ones((1, 4, 2))
    pixels[0, 0, 0], pixels[0, 1, 1] = np.nan, 0
    image = sf.Image(pixels, "YXS", "LA", mask=np.indices(pixels.shape)[1] == 2)
    assert_array_equal(image.read().opacity, [[0, 0, 0, 1]])


@pytest.mark.parametrize(
    "options",
    [
        {"data": CHANNELS, "imagej": True, "metadata": {"axes": "CYX"}},
        {"data": CHANNELS, "ome": True, "metadata": {"axes": "CYX"}},
        {"data": CHANNELS, "photometric": "minisblack", "planarconfig": "separate"},
        {"data": np.dstack(CHANNELS), "planarconfig": "contig", "extrasamples": ["unspecified"]},
    ],
)
def test_two_channels_are_neither_grey_with_alpha_nor_frames(cli, options):
    tifffile.imwrite("cell.tif", **options)
    (image,) = sf.open_images("cell.tif")
    assert (image.axes, image.roles) == ("CYX", "L")
    cli("fuse", "cell.tif", "cell.tif", "-o", "out.tif")
    assert_array_equal(tifffile.imread("out.tif"), CHANNELS)
    error = cli("fuse", "cell.tif", "cell.tif", "-o", "out.png", status=1).stderr
    assert "2 measured channels" in error


def test_a_stack_of_channels_is_fused_along_its_depth(cli):
    stack = np.stack([focus_stack(channel, 3) for channel in CHANNELS], axis=1)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    cli("fuse", "stack.tif", "-o", "out.tif")
    assert psnr(tifffile.imread("out.tif") / 9, CHANNELS / 9) > 40
    assert_array_equal(sf.fuse(sf.open_images("stack.tif")), tifffile.imread("out.tif"))
