"""Writing TIFF files, the largest a tile at a time."""

import math
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags
from tifffile import PHOTOMETRIC

from sparsefuse._progress import track
from sparsefuse._regions import Grid
from sparsefuse.image import Image
from sparsefuse.io import _scratch
from sparsefuse.io._exif import parsed

_TAG = ExifTags.Base
_TILE = 512, 512
_MAX_CLASSIC_BYTES = 2**31  # Some readers take its offsets for signed.


def write_tiff(file: IO[bytes], image: Image) -> None:
    metadata, shape = image.metadata, image.pixels.shape
    photometric = PHOTOMETRIC.RGB if image.has_colour else PHOTOMETRIC.MINISBLACK
    extras = [tifffile.EXTRASAMPLE.UNASSALPHA] * image.has_alpha
    is_large = math.prod(image.shape) > _scratch.LARGE_PIXELS
    if metadata.exif and not (is_large or metadata.geo_tags or image.outer_axes):
        _write_with_exif(file, image, photometric, extras)
        return
    tiles = Grid.regular(image.shape, _TILE).regions()
    pieces = (each.pixels[tile] for each in image.slices() for tile in track(tiles, "Writing"))
    tifffile.imwrite(
        file,
        pieces if is_large else image.to_array(),
        shape=shape,
        dtype=image.dtype,
        tile=_TILE if is_large else None,
        bigtiff=math.prod(shape) * image.dtype.itemsize > _MAX_CLASSIC_BYTES,
        photometric=photometric,
        extrasamples=extras or None,
        planarconfig="separate" if image.axes == "CYX" else None,  # As GDAL keeps bands
        metadata={"axes": image.axes} if image.axes == "CYXS" else None,
        iccprofile=metadata.icc_profile,
        resolution=metadata.dpi,
        extratags=metadata.geo_tags,
    )


def _write_with_exif(file: IO[bytes], image: Image, photometric: int, extras: list[Any]) -> None:
    """tifffile cannot write EXIF, nor Pillow 16-bit colour; but an EXIF block is itself a TIFF."""
    pixels, metadata, tags = image.to_array(), image.metadata, parsed(image.metadata.exif)
    (height, width), n_channels = image.shape, len(image.roles)
    layout: dict[int, Any] = {
        _TAG.ImageWidth: width,
        _TAG.ImageLength: height,
        _TAG.BitsPerSample: (8 * pixels.itemsize,) * n_channels,
        _TAG.SampleFormat: ("uif".index(pixels.dtype.kind) + 1,) * n_channels,
        _TAG.SamplesPerPixel: n_channels,
        _TAG.ExtraSamples: tuple(map(int, extras)),
        _TAG.Compression: 1,
        _TAG.PhotometricInterpretation: int(photometric),
        _TAG.RowsPerStrip: height,
        _TAG.StripOffsets: (0,),  # Pillow counts from the end of the tags.
        _TAG.StripByteCounts: pixels.nbytes,
        _TAG.InterColorProfile: metadata.icc_profile,
    }
    if metadata.dpi:
        layout[_TAG.XResolution], layout[_TAG.YResolution] = metadata.dpi
        layout[_TAG.ResolutionUnit] = int(tifffile.RESUNIT.INCH)
    tags.update({tag: value for tag, value in layout.items() if value})
    file.write(tags.tobytes().removeprefix(b"Exif\0\0"))
    file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(tags.endian)).data)  # type: ignore[arg-type]
