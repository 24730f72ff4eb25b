"""Image files to pixels."""

import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from sparsefuse.io._files import FilePath, reading

_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_PNG_BIT_DEPTH_AT = 24


def read_image(path: FilePath) -> NDArray[Any]:
    """Read a PNG, JPEG or TIFF file upright, at its own depth, as (H, W) or (H, W, 3) RGB."""
    with reading(path), open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Decoders warn of odd metadata, which we do not use.
        header = file.read(32)
        file.seek(0)
        is_tiff = header.startswith(_TIFF_SIGNATURES)
        pixels, orientation = _read_tiff(file) if is_tiff else _read_with_pillow(file, header)
        return np.ascontiguousarray(_upright(_without_alpha(pixels), orientation))


def _read_with_pillow(file: IO[bytes], header: bytes) -> tuple[NDArray[Any], int]:
    try:
        image = Image.open(file, formats=["PNG", "JPEG"])
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG or TIFF image") from None
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.format == "PNG" and header[_PNG_BIT_DEPTH_AT] == 16:
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour.

        file.seek(0)
        return imagecodecs.png_decode(file.read()), orientation
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return np.array(image if image.mode == mode else image.convert(mode)), orientation


def _read_tiff(file: IO[bytes]) -> tuple[NDArray[Any], int]:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if tiff.series[0].shape != page.shape:
            raise ValueError("it holds several images; save each as its own file")
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            raise ValueError("only grey and RGB TIFFs are supported")
        pixels = page.asarray()
        if page.axes == "SYX":
            pixels = np.moveaxis(pixels, 0, -1)
        return pixels, page.tags.valueof("Orientation", 1)


def _without_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    if (pixels[..., -1] < (np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1)).any():
        raise ValueError("it has transparent pixels; flatten it first")
    return pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation. Pillow's own function cannot hold 16-bit colour."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
