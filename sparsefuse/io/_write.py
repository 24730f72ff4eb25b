"""Pixels to image files."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sparsefuse._errors import OptionError
from sparsefuse.io._files import FilePath, replacing
from sparsefuse.io._folders import IMAGE_FORMATS
from sparsefuse.io._picture import Metadata

_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 2},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "WEBP": {"lossless": True, "method": 1, "exact": True},
}
_PNG_HEADER_BYTES = 33
_NONE = Metadata()


def image_format(path: FilePath) -> str:
    if (name := IMAGE_FORMATS.get(Path(path).suffix.lower())) is None:
        raise OptionError(f"cannot write {path}: its name must end in {', '.join(IMAGE_FORMATS)}")
    return name


def storable_dtype(path: FilePath, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype nearest to `dtype` that the file's format holds."""
    name = image_format(path)
    if name == "TIFF":
        return dtype
    return np.dtype(np.uint16 if name in ("PNG", "PPM") and dtype.itemsize > 1 else np.uint8)


def write_image(path: FilePath, pixels: NDArray[Any], metadata: Metadata = _NONE) -> None:
    """Write pixels of a `storable_dtype`, whole or not at all, with any metadata that fits."""
    name, n_channels = image_format(path), np.atleast_3d(pixels).shape[2]
    if n_channels in (2, 4) and name not in ("PNG", "TIFF", "WEBP"):
        logging.getLogger("sparsefuse").info("Dropping transparency, which PNG and TIFF can hold.")
        pixels = pixels[..., 0] if n_channels == 2 else pixels[..., :3]
    space = b"RGB " if n_channels > 2 or name == "WEBP" else b"GRAY"
    if metadata.icc_profile and metadata.icc_profile[16:20] != space:
        metadata = metadata._replace(icc_profile=None)
    options = _PILLOW_OPTIONS.get(name, {}) | {key: x for key, x in metadata._asdict().items() if x}
    with replacing(path) as file:
        if name == "TIFF":
            from sparsefuse.io._tiff import write_tiff

            write_tiff(file, pixels, metadata)
        elif pixels.dtype == np.uint8:
            Image.fromarray(pixels).save(file, name, **options)
        elif name == "PNG":
            file.write(_deep_png(pixels, options))
        else:
            magic = 6 if pixels.ndim == 3 else 5
            file.write(f"P{magic}\n{pixels.shape[1]} {pixels.shape[0]}\n65535\n".encode())
            file.write(pixels.astype(">u2").tobytes())


def _deep_png(pixels: NDArray[Any], options: dict[str, Any]) -> bytes:
    """Pillow cannot write 16-bit colour, nor imagecodecs metadata, so join a part from each."""
    import imagecodecs

    encoded, stub = (
        bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=2)),
        io.BytesIO(),
    )
    Image.new("L", (1, 1)).save(stub, "PNG", **options)
    chunks = stub.getvalue()[_PNG_HEADER_BYTES : stub.getvalue().rindex(b"IDAT") - 4]
    return encoded[:_PNG_HEADER_BYTES] + chunks + encoded[_PNG_HEADER_BYTES:]
