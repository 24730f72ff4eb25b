import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import sparsefuse as sf
from tests import naive

sides = st.integers(1, 45)
grids = st.integers(1, 18).flatmap(lambda size: st.tuples(st.just(size), st.integers(1, size)))


@given(sides, sides, grids, st.sampled_from([np.float32, np.float64]))
def test_merging_undoes_extraction_at_any_size(height, width, grid, dtype):
    size, stride = grid
    image = np.random.default_rng(0).random((height, width)).astype(dtype)
    merged = sf.merge_patches(sf.extract_patches(image, size, stride), image.shape, stride)
    assert merged.dtype == dtype
    assert_allclose(merged, image, rtol=200 * np.finfo(dtype).eps)


@given(sides, sides, grids)
def test_patches_and_their_average_match_plain_loops(extra_rows, extra_columns, grid):
    size, stride = grid
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(size + extra_columns - 1, size + extra_rows - 1)).T
    corners = naive.patch_corners(image.shape, size, stride)
    expected = [image[top : top + size, left : left + size].ravel() for top, left in corners]
    assert_array_equal(sf.extract_patches(image, size, stride), expected)

    patches = rng.random((len(corners), size**2))
    remaining = iter(patches)
    average = naive.fuse_patches([image], size, stride, lambda *_: next(remaining))
    assert_allclose(sf.merge_patches(patches, image.shape, stride), average)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="stride must be at most"):
        sf.extract_patches(np.ones((20, 20)), 4, 5)
    with pytest.raises(ValueError, match=r"shape \(height, width\)"):
        sf.extract_patches(np.ones((20, 20, 3)))
    with pytest.raises(ValueError, match=r"shape \(169, 64\).*got \(168, 64\)"):
        sf.merge_patches(np.ones((168, 64)), (20, 20))
    with pytest.raises(ValueError, match="square"):
        sf.merge_patches(np.ones((1, 63)), (8, 8))


@st.composite
def layouts(draw):
    """Yield a shape, and the options that cut it."""
    n_axes = draw(st.integers(1, 3))
    sizes = [draw(st.integers(1, 4)) for _ in range(n_axes)]
    strides = [draw(st.integers(1, size)) for size in sizes]
    shape = [draw(st.integers(1, 9)) for _ in sizes]
    if (axis := draw(st.none() | st.integers(-n_axes - 1, n_axes))) is not None:
        shape.insert(axis % (n_axes + 1), draw(st.integers(1, 4)))
    return tuple(shape), {"patch_size": sizes, "stride": strides, "channel_axis": axis}


@given(layouts(), st.sampled_from([np.float32, np.float64]))
def test_merging_undoes_extraction_along_any_axes(layout, dtype):
    shape, options = layout
    image = np.random.default_rng(0).random(shape).astype(dtype)
    merged = sf.merge_patches(sf.extract_patches(image, **options), shape, **options)
    assert merged.dtype == dtype
    assert_allclose(merged, image, rtol=200 * np.finfo(dtype).eps)


def test_colour_patches_match_scikit_learn():
    rng = np.random.default_rng(0)
    image = rng.random((13, 17, 3))
    expected = extract_patches_2d(image, (5, 5))
    assert_array_equal(sf.extract_patches(image, 5, channel_axis=-1), expected.reshape(-1, 75))
    changed = rng.random(expected.shape)
    assert_allclose(
        sf.merge_patches(changed.reshape(-1, 75), image.shape, channel_axis=-1),
        reconstruct_from_patches_2d(changed, image.shape),
    )


def test_a_volume_s_patches_match_plain_loops():
    volume = np.random.default_rng(0).random((3, 6, 5))
    corners = itertools.product((0, 1), (0, 2, 3), (0, 1))
    expected = [volume[z : z + 2, y : y + 3, x : x + 4].ravel() for z, y, x in corners]
    assert_array_equal(sf.extract_patches(volume, (2, 3, 4), stride=2), expected)


def test_wrong_axes_show_the_shape_wanted():
    with pytest.raises(ValueError, match="give channel_axis for colour"):
        sf.merge_patches(np.ones((169, 192)), (20, 20, 3))
    with pytest.raises(ValueError, match=r"\(n_channels, height, width\).*got \(20, 20\)"):
        sf.extract_patches(np.ones((20, 20)), channel_axis=0)
    with pytest.raises(ValueError, match=r"\(depth, height, width\)"):
        sf.extract_patches(np.ones((20, 20)), (2, 2, 2))
    with pytest.raises(ValueError, match="channel_axis must be from -3 to 2"):
        sf.extract_patches(np.ones((20, 20, 3)), channel_axis=3)
    with pytest.raises(ValueError, match="one for each axis"):
        sf.extract_patches(np.ones((20, 20)), stride=(1, 1, 1))
    with pytest.raises(ValueError, match=r"try patches\.T"):
        sf.merge_patches(np.ones((64, 169)), (20, 20), patch_size=8)
