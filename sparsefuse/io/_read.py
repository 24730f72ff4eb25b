"""Image files to pixels."""

import io
import itertools
import logging
import threading
import warnings
from collections.abc import Iterable
from typing import IO, Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from sparsefuse._regions import Grid, whole
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._folders import is_medical
from sparsefuse.io._picture import Metadata, Picture, require_within
from sparsefuse.io._rasters import LazyRaster, Raster, Scratch

_logger = logging.getLogger("sparsefuse")
_pillow_limit = threading.Lock()

_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_PILLOW_FORMATS = "PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP"
_PNG_BIT_DEPTH_AT = 24
_JPEG_END = b"\xff\xd9"
_TAG = ExifTags.Base
_KEPT_TAGS = (
    _TAG.ImageDescription,
    _TAG.Make,
    _TAG.Model,
    _TAG.DateTime,
    _TAG.Artist,
    _TAG.Copyright,
)


def read_image(path: FilePath, *, max_pixels: int | None = None) -> NDArray[Any]:
    """Read one image upright, at its own depth, as (H, W) or (H, W, 3) RGB.

    If any of it is transparent, it has an alpha channel as well. A file of more than `max_pixels`,
    by default 300 million, is refused.
    """
    frames = read_picture(path, max_pixels).frames
    if len(frames) > 1:
        raise ValueError(f"{path} holds {len(frames)} images, where one is needed")
    return frames[0][whole(frames[0].shape)]


def read_picture(
    path: FilePath, max_pixels: int | None = None, scratch: Scratch | None = None
) -> Picture:
    """With `scratch`, frames that do not fit in its memory stay in their file, or go to its own."""
    if is_medical(path):
        from sparsefuse.io._volumes import read_slice

        return Picture([read_slice(path, max_pixels)])
    with reading(path), open(path, "rb") as file:
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Of odd metadata
        header = file.read(32)
        file.seek(0)
        if header.startswith(_TIFF_SIGNATURES):
            from sparsefuse.io._tiff import read_tiff

            frames, exif, info = read_tiff(path, file, max_pixels, scratch)
        else:
            frames, exif, info = _read_with_pillow(file, header, max_pixels)
        orientation, dpi = exif.get(_TAG.Orientation, 1), info.get("dpi")
        if dpi and orientation in (5, 6, 7, 8):
            dpi = dpi[::-1]

        def finished(frame: Raster) -> Raster:
            if not isinstance(frame, np.ndarray):
                return frame
            pixels = np.ascontiguousarray(_upright(np.asarray(tidy(frame)), orientation))
            return scratch.keep(pixels) if scratch else pixels

        metadata = Metadata(
            info.get("icc_profile"), _descriptive(exif), dpi, info.get("geo_tags", ())
        )
        return Picture(list(map(finished, frames)), metadata)


def _read_with_pillow(
    file: IO[bytes], header: bytes, max_pixels: int | None
) -> tuple[Iterable[Raster], Image.Exif, dict[Any, Any]]:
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
        file.seek(0)
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        return [imagecodecs.png_decode(file.read())], exif, image.info
    if image.format == "JPEG" and image.mode in ("L", "RGB"):
        file.seek(0)
        # Nearly three times as fast, but it would not notice that a file is cut off.
        if (content := file.read()).endswith(_JPEG_END):
            return [imagecodecs.jpeg_decode(content)], image.getexif(), image.info
    if image.format == "PPM" and (deep := _deep_pnm(image, file)) is not None:
        return [deep], Image.Exif(), {}
    frames = itertools.islice(ImageSequence.Iterator(image), n_frames)
    return map(pillow_pixels, frames), image.getexif(), image.info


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


def tidy(image: Raster) -> Raster:
    """Drop an alpha channel that hides nothing."""
    if image.shape[2:] not in ((2,), (4,)):
        return image
    opaque = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
    blocks = Grid.regular(image.shape, (2048, 2048)).regions()
    if any(image[block][..., -1].min() < opaque for block in blocks):
        return image
    kept, rest = (0, ()) if image.shape[2] == 2 else (slice(3), (3,))
    if isinstance(image, np.ndarray):
        return image[..., kept]
    return LazyRaster(image.shape[:2] + rest, image.dtype, lambda region: image[region][..., kept])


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
