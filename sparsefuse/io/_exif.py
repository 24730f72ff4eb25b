"""What cameras' formats share: turning a picture upright, and keeping its description."""

import logging
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import PIL.Image
from PIL import ExifTags, JpegImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.Image import Exif

from sparsefuse.image import Image, Metadata
from sparsefuse.image._image import Location

_TAG, _GROUP = ExifTags.Base, ExifTags.IFD
# Lists of what is kept, since makers put names and serial numbers in tags of their own.
_KEPT_TAGS = _TAG.ImageDescription, _TAG.Make, _TAG.Model, _TAG.DateTime, _TAG.Copyright
_KEPT_SETTINGS = re.compile(
    "DateTime|OffsetTime|Subsec|Exposure|FNumber|ISO|Sensi|.*Value$|Focal|Flash$|LightSource|"
    "MeteringMode|WhiteBalance|SubjectDistance|Lens(Make|Model|Spec)|ColorSpace|ExifVersion"
)
_HEADERS: dict[str, Any] = {  # `PIL.Image.open` would warn of a large image.
    ".png": PngImagePlugin.PngImageFile,
    **dict.fromkeys([".jpg", ".jpeg"], JpegImagePlugin.JpegImageFile),
    **dict.fromkeys([".tif", ".tiff"], TiffImagePlugin.TiffImageFile),
}
_ATTITUDES = {
    b"drone-dji": b"http://www.dji.com/drone-dji/1.0/",
    b"Camera": b"http://pix4d.com/camera/1.0/",
}
_ANGLE_OR_PLACE = re.compile(
    rb"\b((?:%b):\w*(?:Yaw|Pitch|Roll|Altitude|Latitude|Longt?itude|Accuracy|RtkStd)\w*)"
    rb"""(?:\s*=\s*["']|>)\s*([-+./\d]+)""" % b"|".join(_ATTITUDES)
)


def parsed(block: bytes | None) -> Exif:
    exif = Exif()
    exif.load(block or b"")
    return exif


def turning(exif: Exif) -> tuple[int, int, bool]:
    """Return the steps down and across that set a picture upright, and whether to transpose it."""
    orientation = exif.get(_TAG.Orientation, 1)
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 6, 7), (2, 3, 7, 8)))
    return down, across, orientation in (5, 6, 7, 8)


def described(image: Image, exif: Exif, info: Mapping[Any, Any]) -> Image:
    """Apply the orientation, and attach the rest. `info` has Pillow's keys."""
    (down, across, is_transposed), dpi, pixels = turning(exif), info.get("dpi"), image.pixels
    if is_transposed or -1 in (down, across):  # Pillow's own function cannot hold 16-bit colour.
        outer = [slice(None)] * len(image.outer_axes)
        pixels = image.to_array()[*outer, ::down, ::across]
        if is_transposed:
            pixels, dpi = pixels.swapaxes(len(outer), len(outer) + 1), dpi and dpi[::-1]
    metadata = image.metadata._replace(
        icc_profile=info.get("icc_profile"), dpi=dpi, geo_tags=info.get("geo_tags", ())
    )
    try:
        location = Location(dict(exif.get_ifd(_GROUP.GPSInfo)), _attitude(info.get("xmp") or b""))
        metadata = metadata._replace(
            exif=_harmless(exif),
            location=location if any(location) else None,
            camera=str(exif.get(_TAG.Model, "")).strip(" \0") or None,
        )
        exif_to_write(metadata).tobytes()
    except Exception:  # Pillow raises many kinds for tags of the wrong type.
        logging.getLogger("sparsefuse").warning("Leaving out damaged EXIF data.")
        metadata = metadata._replace(exif=None, location=None)
    return image.replace(pixels=pixels, metadata=metadata)


def capture_time(path: Path) -> float:
    """Return the seconds on the camera's clock, from the header alone; or NaN."""
    try:
        with _HEADERS[path.suffix.lower()](path) as header:
            text = PIL.Image.Image.getexif(header).get_ifd(_GROUP.Exif)[_TAG.DateTimeOriginal]
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    except Exception:  # Most files have none, and Pillow raises many kinds for a damaged one.
        return math.nan


def exif_to_write(metadata: Metadata) -> Exif:
    stored, exif = parsed(metadata.exif), Exif()
    exif.update({tag: x for tag, x in stored.items() if tag != _GROUP.Exif})
    groups = stored.get_ifd(_GROUP.Exif), metadata.location and metadata.location.gps
    exif.update({x: y for x, y in zip((_GROUP.Exif, _GROUP.GPSInfo), groups, strict=True) if y})
    return exif


def pillow_options(metadata: Metadata) -> dict[str, Any]:
    options = {
        "icc_profile": metadata.icc_profile,
        "dpi": metadata.dpi,
        "exif": (exif := exif_to_write(metadata)) and exif.tobytes(),
        "xmp": metadata.location and metadata.location.attitude,
    }
    return {key: value for key, value in options.items() if value}


def _harmless(exif: Exif) -> bytes | None:
    """Keep what still holds of a fused image, and names no one."""
    kept, settings = Exif(), exif.get_ifd(_GROUP.Exif).items()
    kept.update({tag: exif[tag] for tag in _KEPT_TAGS if tag in exif})
    if known := {x: y for x, y in settings if _KEPT_SETTINGS.match(ExifTags.TAGS.get(x, ""))}:
        kept[_GROUP.Exif] = known
    return kept.tobytes() if kept else None


def _attitude(xmp: bytes | str) -> bytes | None:
    """Make a packet of a drone's angles and heights alone; its own has serial numbers too."""
    found = dict(_ANGLE_OR_PLACE.findall(xmp.encode() if isinstance(xmp, str) else xmp))
    if not found:
        return None
    fields = {b"xmlns:" + prefix: address for prefix, address in _ATTITUDES.items()} | found
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        b'<rdf:Description rdf:about="" %b/></rdf:RDF></x:xmpmeta>'
    ) % b" ".join(b'%b="%b"' % each for each in fields.items())
