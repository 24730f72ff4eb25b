"""Reading a volume onto another's grid, a slice at a time."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image, LazyRaster, Raster
from sparsefuse.image._image import sample_shape
from sparsefuse.image._rasters import stacked
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._itk import itk_image, resampled
from sparsefuse.registration.volumes._space import affine_of, shape_of, shift

_ON_A_VOXEL = 1e-4


def on_grid(volume: Image, grid: Image) -> Image:
    """Interpolate linearly, with NaN outside the volume's voxels."""
    matrix, shape = np.linalg.inv(affine_of(volume)) @ affine_of(grid), shape_of(grid)
    if shape_of(volume) == shape and np.allclose(matrix, np.eye(4), atol=_ON_A_VOXEL):
        return volume.replace(affine=grid.affine)
    is_parallel = abs(matrix[:3, :3] * (1 - np.eye(3))).max() * max(shape) < _ON_A_VOXEL
    lock = threading.Lock()

    @functools.lru_cache(2)  # Threads may be on either side of a step in time.
    def channels(time: tuple[int, ...]) -> list[Any]:
        voxels = _filled(volume.at(time).to_array()).reshape((*shape_of(volume), -1))
        return [itk_image(each) for each in np.moveaxis(voxels, 3, 0)]

    def read(time: tuple[int, ...], index: tuple[int, ...]) -> NDArray[np.float32]:
        place = matrix @ shift(np.array([0, 0, *index]))
        if is_parallel:
            return _stretched(volume, time, place, grid.shape)
        with lock:
            view = np.dstack([resampled(x, place, (1, *grid.shape))[0] for x in channels(time)])
        return view if "S" in volume.axes else view[..., 0]

    def raster(time: tuple[int, ...]) -> Raster:
        if len(time) < len(volume.outer_shape) - 1:
            return stacked([raster((*time, at)) for at in range(volume.outer_shape[len(time)])])
        samples = sample_shape(volume.roles) or (1,) * ("S" in volume.axes)
        return LazyRaster((*shape, *samples), np.dtype(np.float32), functools.partial(read, time))

    return volume.replace(pixels=raster(()), mask=None, affine=grid.affine)


def _filled(voxels: NDArray[Any]) -> NDArray[Any]:
    return np.ma.filled(voxels.astype(np.float32), np.nan) if np.ma.isMA(voxels) else voxels


def _stretched(
    volume: Image, time: tuple[int, ...], place: Matrix, shape: tuple[int, int]
) -> NDArray[np.float32]:
    """Give SimpleITK's values for parallel grids, such as a PET's and its CT's.

    Taking one axis at a time is ten times as fast, and needs no copy of the volume.
    """
    depth = place[2, 3]
    first = int(np.clip(depth, 0, volume.length("Z") - 1))
    near = range(first, min(first + 2, volume.length("Z")))
    values = np.array([_filled(volume.at((*time, z)).to_array()) for z in near], np.float32)
    values = _along(0, values, np.array([depth - first]))[0]
    values = _along(1, values, place[0, 3] + place[0, 0] * np.arange(shape[1]))
    return _along(0, values, place[1, 3] + place[1, 1] * np.arange(shape[0]))


def _along(axis: int, values: NDArray[Any], places: NDArray[Any]) -> NDArray[np.float32]:
    length = values.shape[axis]
    within = places.clip(0, length - 1)
    # A place on a voxel takes nothing from the next, which may be NaN.
    low, high = np.floor(within + _ON_A_VOXEL), np.ceil(within - _ON_A_VOXEL)
    shares = np.where((places < -0.5) | (places >= length - 0.5), np.nan, within - low)
    below, above = (values.take(each.astype(int), axis) for each in (low, high))
    with np.errstate(invalid="ignore"):  # Infinity too is no data.
        above -= below
        above *= shares.astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
        above += below
    return above
