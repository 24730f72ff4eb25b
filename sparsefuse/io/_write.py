"""Pixels to image files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sparsefuse._errors import OptionError
from sparsefuse.io._files import FilePath, replacing

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 2},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
}


def image_format(path: FilePath) -> str:
    if (name := _FORMATS.get(Path(path).suffix.lower())) is None:
        raise OptionError(f"cannot write {path}: its name must end in {', '.join(_FORMATS)}")
    return name


def storable_dtype(path: FilePath, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype nearest to `dtype` that the file's format holds."""
    name = image_format(path)
    if name == "TIFF":
        return dtype
    return np.dtype(np.uint16 if name == "PNG" and dtype.itemsize > 1 else np.uint8)


def write_image(path: FilePath, pixels: NDArray[Any]) -> None:
    """Write pixels of a `storable_dtype`, whole or not at all."""
    name = image_format(path)
    with replacing(path) as file:
        if name == "TIFF":
            import tifffile

            photometric = "rgb" if pixels.ndim == 3 else "minisblack"
            tifffile.imwrite(file, pixels, photometric=photometric, metadata=None)
        elif pixels.dtype == np.uint16:
            import imagecodecs

            file.write(imagecodecs.png_encode(pixels, level=2))
        else:
            Image.fromarray(pixels).save(file, name, **_PILLOW_OPTIONS[name])
