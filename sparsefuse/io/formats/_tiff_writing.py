"""Writing TIFF files, the largest a tile at a time."""

import logging
import math
import os
import struct
from collections.abc import Sequence
from typing import IO, Any

import tifffile
from PIL import ExifTags, TiffImagePlugin
from tifffile import PHOTOMETRIC

from sparsefuse._progress import track
from sparsefuse._regions import Grid
from sparsefuse.image import Calibration, Image
from sparsefuse.image._microscopy import Microscopy
from sparsefuse.io import _scratch
from sparsefuse.io._exif import exif_to_write
from sparsefuse.io.formats._imagej import imagej_holds, imagej_options
from sparsefuse.io.formats._ome import ome_options

_logger = logging.getLogger("sparsefuse")
_TILE = 512, 512
_MAX_CLASSIC_BYTES = 2**31  # Some readers take its offsets for signed.


def write_tiff(file: IO[bytes], images: Sequence[Image], is_named_ome: bool) -> None:
    """Several images are a microscope's positions."""
    kind: Any = "ome" if is_named_ome else _kind_for(images)
    if kind == "ome" and not is_named_ome:
        _logger.info("Writing OME-TIFF. Fiji opens it as such if its name ends in .ome.tif.")
    is_big = sum(math.prod(x.pixels.shape) * x.dtype.itemsize for x in images) > _MAX_CLASSIC_BYTES
    # ImageJ reads no BigTIFF. It takes one page, with the others' pixels after it.
    is_truncated, is_big = is_big and kind == "imagej", is_big and kind != "imagej"
    exif = dict(exif_to_write(images[0].metadata))
    groups = {code: tags for code, tags in exif.items() if isinstance(tags, dict)}
    description = exif.pop(ExifTags.Base.ImageDescription, "")
    extras: list[Any] = [*images[0].metadata.geo_tags]
    extras += [(x, "s", 0, y.encode(), True) for x, y in exif.items() if isinstance(y, str)]
    # tifffile refuses the tags that point to EXIF's groups, so each is first written one lower.
    extras += [(code - 1, "Q" if is_big else "I", 1, 0, True) for code in groups]
    if (location := images[0].metadata.location) and (packet := location.attitude):
        extras.append((ExifTags.Base.XMLPacket, "B", len(packet), packet, True))
    with tifffile.TiffWriter(file, bigtiff=is_big, byteorder="<", kind=kind) as writer:
        for image in images:
            options = _layout(image) | _description(image, kind, str(description))
            writer.write(**options, truncate=is_truncated, extratags=extras)
            extras = []
    for code, tags in groups.items():
        _append_group(file, code, tags, is_big)


def _kind_for(images: Sequence[Image]) -> str:
    """A microscope's result is of its source's kind; or else ImageJ's, if that can hold it."""
    image, known = images[0], images[0].metadata.microscopy
    if len(images) > 1 or (known and known.dialect == "ome"):
        return "ome"
    if not ((known and known.is_stated) or image.metadata.calibration or "T" in image.axes):
        return "shaped"
    return "imagej" if imagej_holds(image) and not _is_large(image) else "ome"


def _is_large(image: Image) -> bool:
    return math.prod(image.shape) > _scratch.LARGE_PIXELS


def _layout(image: Image) -> dict[str, Any]:
    tiles = Grid.regular(image.shape, _TILE).regions()
    pieces = (each.pixels[tile] for each in image.slices() for tile in track(tiles, "Writing"))
    return {
        "data": pieces if _is_large(image) else image.to_array(),
        "shape": image.pixels.shape,
        "dtype": image.dtype,
        "tile": _TILE if _is_large(image) else None,
        "photometric": PHOTOMETRIC.RGB if image.has_colour else PHOTOMETRIC.MINISBLACK,
        "extrasamples": [tifffile.EXTRASAMPLE.UNASSALPHA] if image.has_alpha else None,
        "iccprofile": image.metadata.icc_profile,
        "resolution": image.metadata.dpi,
    }


def _description(image: Image, kind: str, text: str) -> dict[str, Any]:
    if kind == "shaped":
        are_bands = image.axes == "CYX" and image.length("C") > 1  # As GDAL has them
        return {
            "planarconfig": "separate" if are_bands else None,
            "metadata": {"axes": image.axes} if image.axes == "CYXS" else None,
            "description": text.encode() or None,
        }
    known = image.metadata.microscopy or Microscopy("", "", image.dtype)
    if len(known.channels) != image.length("C"):
        known = known._replace(channels=())
    if known.dtype != image.dtype:
        known = known.without_display()
    options = ome_options if kind == "ome" else imagej_options
    return options(image, image.metadata.calibration or Calibration(), known)


def _append_group(file: IO[bytes], code: int, tags: dict[int, Any], is_big: bool) -> None:
    file.seek(0)
    directory = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if is_big else 8), group=code)
    directory.update(tags)
    file.seek(0)
    entry = tifffile.TiffFile(file).pages.first.tags[code - 1]
    file.write(bytes(file.seek(0, os.SEEK_END) % 2))
    file.write(directory.tobytes(offset := file.tell()))
    file.seek(entry.offset)
    file.write(struct.pack("<HHQQ" if is_big else "<HHII", code, entry.dtype, 1, offset))
