import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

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
