"""One source image, with what is known of where it has no data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sparsefuse._regions import Region, whole
from sparsefuse.io._rasters import LazyRaster, Raster
from sparsefuse.io._read import pillow_pixels
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._range import full_window


class Layer(NamedTuple):
    pixels: NDArray[Any]
    """Grey or RGB. Where there is no data, it holds its own lowest valid value."""
    opacity: Plane | None = None

    def cropped(self, region: Region) -> "Layer":
        return Layer(self.pixels[region], None if self.opacity is None else self.opacity[region])


def checked_image(image: Any, name: str) -> Raster:
    """Arrays in chunks, such as Zarr's and Dask's, are left where they are."""
    if isinstance(image, Image.Image):
        image = pillow_pixels(image)
    elif not (isinstance(image, LazyRaster | np.ma.MaskedArray) or getattr(image, "chunks", None)):
        image = np.asarray(image)
    elif hasattr(image, "dims"):  # xarray
        image = image.data
    if image.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, got dtype {image.dtype}")
    shape = tuple(image.shape)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (2,), (3,), (4,)) or not min(shape) > 0:
        raise ValueError(
            f"{name} must have shape (H, W) or (H, W, 3), got {shape}; put any channels last"
        )
    return image


def has_colour(shape: tuple[int, ...]) -> bool:
    return shape[2:] in ((3,), (4,))


def has_alpha(shape: tuple[int, ...]) -> bool:
    return shape[2:] in ((2,), (4,))


def whole_layer(image: Any, name: str) -> Layer:
    image = checked_image(image, name)
    return layer_of(image[whole(image.shape)])


def layer_of(part: NDArray[Any]) -> Layer:
    """Transparent, masked, NaN and infinite pixels are no data."""
    part = part.compute() if hasattr(part, "dask") else part  # type: ignore[attr-defined]
    pixels = np.asarray(part, part.dtype.newbyteorder("="))
    channels, opacities = np.atleast_3d(pixels), []
    if has_alpha(pixels.shape):
        channels, alpha = channels[..., :-1], channels[..., -1]
        opaque = np.float32(full_window(pixels.dtype).high)
        opacities.append(np.nan_to_num(alpha / opaque).clip(0, 1))
    if np.ma.is_masked(part):
        opacities.append(~np.atleast_3d(np.ma.getmaskarray(part)).any(axis=2))
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(channels)).all():
        opacities.append(is_finite.all(axis=2))
    pixels = channels if channels.shape[2] == 3 else channels[..., 0]
    if not opacities or (opacity := np.prod(opacities, axis=0, dtype=np.float32)).min() == 1:
        return Layer(pixels)
    is_valid, pixels = opacity > 0, pixels.copy()
    pixels[~is_valid] = pixels[is_valid].min() if is_valid.any() else 0
    return Layer(pixels, opacity)
