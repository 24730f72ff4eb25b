"""Pixels to image files."""

import io
import logging
import zlib
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sparsefuse._errors import OptionError
from sparsefuse._regions import whole
from sparsefuse.io._files import FilePath, replacing
from sparsefuse.io._folders import IMAGE_FORMATS
from sparsefuse.io._picture import MAX_PIXELS, Metadata
from sparsefuse.io._rasters import Raster

_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "WEBP": {"lossless": True, "method": 1, "exact": True},
}
_PNG_HEADER_BYTES = 33
_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383, "GIF": 65_535}
_NONE = Metadata()


def image_suffix(text: str) -> str:
    """Check a suffix given with or without its dot."""
    image_format(f"NAME{(suffix := '.' + text.lstrip('.'))}")
    return suffix


def image_format(path: FilePath) -> str:
    if (name := IMAGE_FORMATS.get(Path(path).suffix.lower())) is None:
        raise OptionError(
            f"cannot write {path}: its name must end in {', '.join(IMAGE_FORMATS)}; "
            "or for volumes, .nii or .nii.gz"
        )
    return name


def storable_dtype(path: FilePath, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype nearest to `dtype` that the file's format holds."""
    name = image_format(path)
    if name == "TIFF":
        return dtype
    return np.dtype(np.uint16 if name in ("PNG", "PPM") and dtype.itemsize > 1 else np.uint8)


def require_storable(path: FilePath, shape: tuple[int, ...], max_pixels: int | None) -> None:
    """Refuse, before any work, a size that only TIFF can take: others are encoded in one piece."""
    name = image_format(path)
    is_too_long = max(shape) > _MAX_SIDES.get(name, 2**31)
    if name != "TIFF" and (is_too_long or shape[0] * shape[1] > (max_pixels or MAX_PIXELS)):
        raise OptionError(f"{shape[1]}x{shape[0]} is too large for {name}; name a .tif output")


def write_image(path: FilePath, image: Raster, metadata: Metadata = _NONE) -> None:
    """Write pixels of a `storable_dtype`, whole or not at all, with any metadata that fits."""
    name, n_channels = image_format(path), (*image.shape, 1)[2]
    space = b"RGB " if n_channels > 2 or name == "WEBP" else b"GRAY"
    if metadata.icc_profile and metadata.icc_profile[16:20] != space:
        metadata = metadata._replace(icc_profile=None)
    if name == "TIFF":
        from sparsefuse.io._tiff_writing import write_tiff

        with replacing(path) as file:
            write_tiff(file, image, metadata)
        return
    if metadata.geo_tags:
        logging.getLogger("sparsefuse").info("Dropping georeferencing, which TIFF can hold.")
    pixels = image[whole(image.shape)]
    if n_channels in (2, 4) and name not in ("PNG", "WEBP"):
        logging.getLogger("sparsefuse").info("Dropping transparency, which PNG and TIFF can hold.")
        pixels = pixels[..., 0] if n_channels == 2 else pixels[..., :3]
    options = _PILLOW_OPTIONS.get(name, {}) | {key: x for key, x in metadata._asdict().items() if x}
    with replacing(path) as file:
        if name == "PNG":
            file.writelines(_png(pixels, options))
        elif pixels.dtype == np.uint8:
            Image.fromarray(pixels).save(file, name, **options)
        else:
            magic = 6 if pixels.ndim == 3 else 5
            file.write(f"P{magic}\n{pixels.shape[1]} {pixels.shape[0]}\n65535\n".encode())
            file.write(pixels.astype(">u2").tobytes())


def _png(pixels: NDArray[Any], options: dict[str, Any]) -> list[Any]:
    """imagecodecs is twice as fast as Pillow and takes 16-bit colour, but writes no metadata."""
    # On photographs, run lengths alone pack as well as a search for repeats.
    settings = {"level": 1, "filter": imagecodecs.PNG.FILTER.PAETH, "strategy": zlib.Z_RLE}
    encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels), **settings))
    Image.new("L", (1, 1)).save(stub := io.BytesIO(), "PNG", **options)
    chunks = stub.getvalue()[_PNG_HEADER_BYTES : stub.getvalue().rindex(b"IDAT") - 4]
    return [encoded[:_PNG_HEADER_BYTES], chunks, encoded[_PNG_HEADER_BYTES:]]
