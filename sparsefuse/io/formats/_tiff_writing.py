"""Writing TIFF files, the largest a tile at a time."""

import math
import os
import struct
from typing import IO, Any

import tifffile
from PIL import ExifTags, TiffImagePlugin
from tifffile import PHOTOMETRIC

from sparsefuse._progress import track
from sparsefuse._regions import Grid
from sparsefuse.image import Image
from sparsefuse.io import _scratch
from sparsefuse.io._exif import exif_to_write

_TILE = 512, 512
_MAX_CLASSIC_BYTES = 2**31  # Some readers take its offsets for signed.


def write_tiff(file: IO[bytes], image: Image) -> None:
    metadata, shape = image.metadata, image.pixels.shape
    is_large = math.prod(image.shape) > _scratch.LARGE_PIXELS
    is_big = math.prod(shape) * image.dtype.itemsize > _MAX_CLASSIC_BYTES
    exif = dict(exif_to_write(metadata))
    groups = {code: tags for code, tags in exif.items() if isinstance(tags, dict)}
    extras: list[Any] = [*metadata.geo_tags]
    extras += [
        (x, "s", 0, y.encode(), True)
        for x, y in exif.items()
        if isinstance(y, str) and x != ExifTags.Base.ImageDescription
    ]
    # tifffile refuses the tags that point to EXIF's groups, so each is first written one lower.
    extras += [(code - 1, "Q" if is_big else "I", 1, 0, True) for code in groups]
    if metadata.location and (packet := metadata.location.attitude):
        extras.append((ExifTags.Base.XMLPacket, "B", len(packet), packet, True))
    tiles = Grid.regular(image.shape, _TILE).regions()
    pieces = (each.pixels[tile] for each in image.slices() for tile in track(tiles, "Writing"))
    tifffile.imwrite(
        file,
        pieces if is_large else image.to_array(),
        shape=shape,
        dtype=image.dtype,
        byteorder="<",
        tile=_TILE if is_large else None,
        bigtiff=is_big,
        photometric=PHOTOMETRIC.RGB if image.has_colour else PHOTOMETRIC.MINISBLACK,
        extrasamples=[tifffile.EXTRASAMPLE.UNASSALPHA] if image.has_alpha else None,
        planarconfig="separate"
        if image.axes == "CYX" and shape[0] > 1
        else None,  # As GDAL's bands
        metadata={"axes": image.axes} if image.axes == "CYXS" else None,
        description=str(exif.get(ExifTags.Base.ImageDescription, "")).encode() or None,
        iccprofile=metadata.icc_profile,
        resolution=metadata.dpi,
        extratags=extras,
    )
    for code, tags in groups.items():
        _append_group(file, code, tags, is_big)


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
