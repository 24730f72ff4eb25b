"""Image files to pixels."""

import io
import logging
import threading
import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from sparsefuse._names import MAX_PIXELS
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._folders import is_medical
from sparsefuse.io._picture import Metadata, Picture, require_within

_logger = logging.getLogger("sparsefuse")
_pillow_limit = threading.Lock()

_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_PILLOW_FORMATS = "PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP"
_PNG_BIT_DEPTH_AT = 24
_TAG = ExifTags.Base
_KEPT_TAGS = (
    _TAG.ImageDescription,
    _TAG.Make,
    _TAG.Model,
    _TAG.DateTime,
    _TAG.Artist,
    _TAG.Copyright,
)


def read_image(path: FilePath, *, max_pixels: int = MAX_PIXELS) -> NDArray[Any]:
    """Read one image upright, at its own depth, as (H, W) or (H, W, 3) RGB.

    If any of it is transparent, it has an alpha channel as well.
    """
    frames = read_picture(path, max_pixels).frames
    if len(frames) > 1:
        raise ValueError(f"{path} holds {len(frames)} images, where one is needed")
    return frames[0]


def read_picture(path: FilePath, max_pixels: int = MAX_PIXELS) -> Picture:
    if is_medical(path):
        from sparsefuse.io._volumes import read_slice

        return Picture([read_slice(path, max_pixels)])
    with reading(path), open(path, "rb") as file:
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata
        header = file.read(32)
        file.seek(0)
        if header.startswith(_TIFF_SIGNATURES):
            from sparsefuse.io._tiff import read_tiff

            frames, exif, info = read_tiff(file, max_pixels)
        else:
            frames, exif, info = _read_with_pillow(file, header, max_pixels)
        orientation, dpi = exif.get(_TAG.Orientation, 1), info.get("dpi")
        if dpi and orientation in (5, 6, 7, 8):
            dpi = dpi[::-1]
        frames = [np.ascontiguousarray(_upright(_tidy(each), orientation)) for each in frames]
        return Picture(frames, Metadata(info.get("icc_profile"), _descriptive(exif), dpi))


def _read_with_pillow(
    file: IO[bytes], header: bytes, max_pixels: int
) -> tuple[list[NDArray[Any]], Image.Exif, dict[Any, Any]]:
    with _pillow_limit:  # Ours replaces it, but it is global.
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file, formats=_PILLOW_FORMATS)
        except UnidentifiedImageError:
            raise ValueError("it is not a PNG, JPEG, TIFF, BMP, WebP, GIF or PNM image") from None
        finally:
            Image.MAX_IMAGE_PIXELS = theirs
    # A camera's MPO holds previews or other views after the photograph.
    n_frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    require_within(image.width * image.height * n_frames, max_pixels)
    # Pillow would drop the low byte of 16-bit colour.
    if image.format == "PNG" and header[_PNG_BIT_DEPTH_AT] == 16:
        import imagecodecs

        file.seek(0)
        frames = [imagecodecs.png_decode(file.read())]
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        return frames, exif, image.info
    if image.format == "PPM" and (deep := _deep_pnm(image, file)) is not None:
        return [deep], Image.Exif(), {}
    frames = [
        pillow_pixels(frame)
        for frame, _ in zip(ImageSequence.Iterator(image), range(n_frames), strict=False)
    ]
    return frames, image.getexif(), image.info


def _deep_pnm(image: Any, file: IO[bytes]) -> NDArray[np.uint16] | None:
    """Return the raw values of a PNM of more than 8 bits, which Pillow would rescale or cut."""
    decoder, _, offset, arguments = image.tile[0]
    if image.mode != "I" and (decoder == "raw" or image.mode == "1" or arguments[-1] < 256):
        return None
    file.seek(offset)
    shape = (image.height, image.width) + (3,) * (image.mode == "RGB")
    values = (
        np.array(file.read().split(), "u2")
        if decoder == "ppm_plain"
        else np.frombuffer(file.read(), ">u2")
    )
    if len(values) < np.prod(shape):
        raise ValueError("it is truncated")
    return values[: np.prod(shape)].reshape(shape).astype(np.uint16)


def pillow_pixels(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):
        return np.array(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return np.array(ImageCms.profileToProfile(image, *profiles, outputMode="RGB"))
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        is_grey = not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    mode = ("L" if is_grey else "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode)).copy()


def _tidy(pixels: NDArray[Any]) -> NDArray[Any]:
    """Drop an alpha channel that hides nothing."""
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    if pixels[..., -1].min() < (np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1):
        return pixels
    return pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation. Pillow's own function cannot hold 16-bit colour."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels


def _descriptive(exif: Image.Exif) -> bytes | None:
    """Keep what still holds of a fused image. Maker notes break when they move."""
    stale = _TAG.MakerNote, _TAG.ExifImageWidth, _TAG.ExifImageHeight, ExifTags.IFD.Interop
    kept = Image.Exif()
    kept.update({tag: exif[tag] for tag in _KEPT_TAGS if tag in exif})
    for group in ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo:
        if tags := {tag: value for tag, value in exif.get_ifd(group).items() if tag not in stale}:
            kept[group] = tags
    try:
        return kept.tobytes() if kept else None
    except Exception:  # Pillow raises many kinds for tags of the wrong type.
        _logger.warning("Leaving out damaged EXIF data.")
        return None
