"""The adapter for bare arrays. They say nothing of their axes, so only here do shapes count."""

import io
from typing import Any

import numpy as np
import PIL.Image

from sparsefuse._checks import untracked
from sparsefuse.image._alpha import with_true_alpha
from sparsefuse.image._image import ROLES, Image, Metadata, sample_axes


def as_image(array: Any, name: str = "the image") -> Image:
    """Arrays in chunks, such as Zarr's and Dask's, are left where they are."""
    if isinstance(array, Image):
        return array if array.name else array.replace(name=name)
    if isinstance(array, PIL.Image.Image):
        profile = None if array.mode == "CMYK" else array.info.get("icc_profile")
        return with_true_alpha(from_pillow(array).replace(name=name, metadata=Metadata(profile)))
    mask, array = None, untracked(array)
    if not getattr(array, "chunks", None):
        mask, array = np.ma.getmaskarray(array) if np.ma.isMA(array) else None, np.asarray(array)
    elif hasattr(array, "dims"):  # xarray
        return as_image(array.data, name)
    elif np.ma.isMA(getattr(array, "_meta", None)):  # Dask's type of chunk
        mask = array.map_blocks(np.ma.getmaskarray, dtype=bool)
        array = array.map_blocks(np.ma.getdata, meta=np.ma.getdata(array._meta))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, got dtype {array.dtype}")
    shape = tuple(array.shape)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (2,), (3,), (4,)) or not min(shape) > 0:
        raise ValueError(
            f"{name} must have shape (H, W) or (H, W, 3), got {shape}; put colours last, or name "
            "the axes with sparsefuse.Image"
        )
    roles = ROLES[(*shape, 1)[2] - 1]
    return with_true_alpha(Image(array, "YXS"[: len(shape)], roles, mask, name=name))


def is_one_colour_image(array: Any) -> bool:
    return getattr(array, "shape", ())[2:] in ((3,), (4,))


def from_pillow(image: PIL.Image.Image) -> Image:
    if image.mode.startswith(("I", "F")):
        return Image(np.array(image))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        is_grey = not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    roles = ("L" if is_grey else "RGB") + "A" * image.has_transparency_data
    pixels = np.asarray(image if image.mode == roles else image.convert(roles)).copy()
    return Image(pixels, sample_axes(roles), roles)
