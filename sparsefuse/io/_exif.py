"""What cameras' formats share: turning a picture upright, and keeping its description."""

import logging
from typing import Any

from PIL import ExifTags
from PIL.Image import Exif

from sparsefuse.image import Image, Metadata

_TAG = ExifTags.Base
_KEPT_TAGS = (
    _TAG.ImageDescription,
    _TAG.Make,
    _TAG.Model,
    _TAG.DateTime,
    _TAG.Artist,
    _TAG.Copyright,
)


def parsed(block: bytes | None) -> Exif:
    exif = Exif()
    exif.load(block or b"")
    return exif


def described(image: Image, exif: Exif, info: dict[Any, Any]) -> Image:
    """Apply the orientation, and attach the rest. `info` has Pillow's keys."""
    orientation, dpi, pixels = exif.get(_TAG.Orientation, 1), info.get("dpi"), image.pixels
    if orientation in range(2, 9):  # Pillow's own function cannot hold 16-bit colour.
        outer = [slice(None)] * len(image.outer_axes)
        down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 6, 7), (2, 3, 7, 8)))
        pixels = image.to_array()[*outer, ::down, ::across]
        if orientation > 4:
            pixels, dpi = pixels.swapaxes(len(outer), len(outer) + 1), dpi and dpi[::-1]
    metadata = Metadata(info.get("icc_profile"), _descriptive(exif), dpi, info.get("geo_tags", ()))
    return image.replace(pixels=pixels, metadata=metadata)


def pillow_options(metadata: Metadata) -> dict[str, Any]:
    return {key: x for key in ("icc_profile", "exif", "dpi") if (x := getattr(metadata, key))}


def _descriptive(exif: Exif) -> bytes | None:
    """Keep what still holds of a fused image. Maker notes break when they move."""
    stale = _TAG.MakerNote, _TAG.ExifImageWidth, _TAG.ExifImageHeight, ExifTags.IFD.Interop
    kept = Exif()
    kept.update({tag: exif[tag] for tag in _KEPT_TAGS if tag in exif})
    for group in ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo:
        if tags := {tag: value for tag, value in exif.get_ifd(group).items() if tag not in stale}:
            kept[group] = tags
    try:
        return kept.tobytes() if kept else None
    except Exception:  # Pillow raises many kinds for tags of the wrong type.
        logging.getLogger("sparsefuse").warning("Leaving out damaged EXIF data.")
        return None
