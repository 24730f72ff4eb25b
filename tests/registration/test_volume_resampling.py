import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sparsefuse as sf
from sparsefuse.registration.volumes._resample import on_grid
from tests.registration.phantoms import centred, places, rigid, volume

itk = pytest.importorskip("SimpleITK")

SHAPE, GRID_SHAPE = (7, 12, 10), (9, 21, 25)
GRID = volume(np.zeros(GRID_SHAPE), centred(GRID_SHAPE, (1.03, 1.31, 2.71)))
PLAIN = centred(SHAPE, (2, 2, 3))
SHEAR = np.array([[1, 0, 0, 0], [0, 1, 0.45, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
AFFINES = {
    "parallel": PLAIN,
    "mirrored": np.diag([-1, -1, -1, 1]) @ PLAIN,
    "oblique": rigid((20, -10, 35), (1, 2, 0)) @ PLAIN,
    "sagittal": rigid((0, 90, 0)) @ PLAIN,
    "sheared": SHEAR @ PLAIN,
}
each_affine = pytest.mark.parametrize("affine", AFFINES.values(), ids=AFFINES)


def by_scipy(voxels, affine):
    at = np.moveaxis(places(np.linalg.inv(affine) @ GRID.affine, GRID_SHAPE), -1, 0)[::-1]
    values = ndimage.map_coordinates(voxels.astype(float), at, order=1, mode="nearest")
    is_outside = ((at < -0.5) | (at > np.reshape(SHAPE, (3, 1, 1, 1)) - 0.5)).any(axis=0)
    return np.where(is_outside, np.nan, values)


@each_affine
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f8"])
def test_colours_in_time_match_scipys(affine, dtype):
    voxels = np.random.default_rng(0).integers(255, size=(2, *SHAPE, 3)).astype(dtype)
    ours = on_grid(sf.Image(voxels, "TZYXS", "RGB", affine=affine), GRID).to_array()
    for time, channel in np.ndindex(2, 3):
        expected = by_scipy(voxels[time, ..., channel], affine)
        assert_allclose(ours[time, ..., channel], expected, atol=1e-3)


@each_affine
def test_masked_voxels_are_no_data(affine):
    voxels, mask = np.ones(SHAPE, np.int16), np.zeros(SHAPE, bool)
    mask[3, 5:8, 4:6] = True
    ours = on_grid(sf.Image(voxels, "ZYX", mask=mask, affine=affine), GRID).to_array()
    reach = by_scipy(mask, affine)
    assert np.isnan(ours[reach > 1e-3]).all()
    assert_allclose(ours[reach == 0], 1)


@each_affine
def test_threads_read_what_one_does_and_change_no_setting(affine):
    before = itk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    image = sf.Image(np.random.default_rng(0).random((4, *SHAPE)), "TZYX", affine=affine)
    shared, indices = on_grid(image, GRID), list(np.ndindex(4, GRID_SHAPE[0])) * 3
    with ThreadPoolExecutor(8) as pool:
        slices = list(pool.map(lambda index: shared.at(index).to_array(), indices))
    assert_array_equal(slices, on_grid(image, GRID).to_array()[tuple(np.transpose(indices))])
    assert itk.ProcessObject.GetGlobalDefaultNumberOfThreads() == before


def test_a_missing_extra_is_named(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x: None if x == "SimpleITK" else find(x)
    )
    with pytest.raises(ImportError, match="needs the medical extra"):
        on_grid(volume(np.ones(SHAPE), AFFINES["oblique"]), GRID).to_array()
