"""Reading a source onto the reference's grid."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, shape_of
from sparsefuse.image import Image, Layer, LazyRaster
from sparsefuse.registration._similarity import Matrix, scale_of
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import region_sampled, warp


def region_read(image: Image, matrix: Matrix | None, region: Region) -> Region:
    """Return the part of an image that fills a region of the grid."""
    if matrix is None:
        return region
    return region_sampled(matrix, region, image.shape, _blur_radius(matrix))


def warped(layer: Layer, matrix: Matrix, places: tuple[Region, Region], n_threads: int) -> Layer:
    """`places` has the layer's own in its image, and the result's in the grid."""

    def moved(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return warp(values, matrix, shape_of(places[1]), n_threads, places)

    pixels, opacity = layer
    if radius := _blur_radius(matrix):
        channels = np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(np.float32)
        blurred = np.dstack([box_mean(each, radius, n_threads) for each in channels])
        blurred += 0.5 * (pixels.dtype.kind == "u")
        pixels = blurred.astype(pixels.dtype).reshape(pixels.shape)
    pixels, inside = moved(pixels)
    if opacity is None:
        return Layer(pixels, None if inside.all() else inside.astype(np.float32))
    inside &= moved(np.float32(1) * (opacity == 0))[0] < 0.01
    return Layer(pixels, (1 - moved(1 - opacity)[0].clip(0, 1)) * inside)


def _blur_radius(matrix: Matrix) -> int:
    """A source that shrinks by much would alias."""
    return round(scale_of(matrix) / 2) if scale_of(matrix) > 1.5 else 0


def volume_onto(volume: Image, grid: Image) -> Image:
    """Interpolate a volume linearly, a slice at a time, with NaN outside its voxels."""
    from scipy import ndimage

    assert volume.affine is not None and grid.affine is not None
    matrix = np.linalg.inv(volume.affine) @ grid.affine
    own, wanted = ((each.outer_shape[-1], *each.shape) for each in (volume, grid))
    if own == wanted and np.allclose(matrix, np.eye(4), atol=1e-4):
        return volume
    if _lies_outside(matrix, wanted, own) or _lies_outside(np.linalg.inv(matrix), own, wanted):
        raise ValueError(
            f"{volume.name} lies wholly outside {grid.name}; "
            "register them first or, for slices of a series, give their folder"
        )

    def read(index: tuple[int, ...]) -> NDArray[np.float32]:
        voxels, (rows, columns) = volume.at(index[:-1]).to_array(), np.indices(grid.shape)
        places = np.array(
            [x * columns + y * rows + (z * index[-1] + t) for x, y, z, t in matrix[2::-1]]
        )
        channels = np.moveaxis(voxels, 3, 0) if "S" in volume.axes else [voxels]
        view = np.dstack(
            [ndimage.map_coordinates(x, places, np.float32, 1, "nearest") for x in channels]
        )
        view[((places < -0.5) | (places > np.reshape(own, (3, 1, 1)) - 0.5)).any(axis=0)] = np.nan
        return view if "S" in volume.axes else view[..., 0]

    shape = (*volume.outer_shape[:-1], *wanted, *volume.pixels.shape[volume.axes.index("X") + 1 :])
    return volume.replace(pixels=LazyRaster(shape, np.dtype(np.float32), read), affine=grid.affine)


def _lies_outside(matrix: Matrix, box: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether `matrix` takes every corner of a box past one face of another."""
    corners = [(*each, 1) for each in itertools.product(*((-0.5, x - 0.5) for x in box[::-1]))]
    places = (matrix @ np.transpose(corners))[2::-1] + 0.5
    return bool((places.max(axis=1) <= 1e-3).any() or (places.min(axis=1) + 1e-3 >= other).any())
