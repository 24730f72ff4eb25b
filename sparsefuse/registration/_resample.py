"""Reading a source onto the reference's grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, shape_of
from sparsefuse.image import Image, Layer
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
