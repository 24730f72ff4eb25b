"""Writing TIFF files, the largest a tile at a time."""

from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC

from sparsefuse._progress import track
from sparsefuse._regions import Grid, whole
from sparsefuse.io._picture import LARGE_PIXELS, Metadata
from sparsefuse.io._rasters import Raster

_TAG = ExifTags.Base
_TILE = 512, 512
_MAX_CLASSIC_BYTES = 2**31  # Some readers take its offsets for signed.


def write_tiff(file: IO[bytes], image: Raster, metadata: Metadata) -> None:
    height, width, n_channels = (*image.shape, 1)[:3]
    photometric = PHOTOMETRIC.RGB if n_channels > 2 else PHOTOMETRIC.MINISBLACK
    extras = [tifffile.EXTRASAMPLE.UNASSALPHA] * (n_channels in (2, 4))
    is_large = height * width > LARGE_PIXELS
    if metadata.exif and not (is_large or metadata.geo_tags):
        _write_with_exif(file, image[whole(image.shape)], photometric, extras, metadata)
        return
    tiles = Grid.regular(image.shape, _TILE).regions()
    tifffile.imwrite(
        file,
        (image[tile] for tile in track(tiles, "Writing"))
        if is_large
        else image[whole(image.shape)],
        shape=image.shape,
        dtype=image.dtype,
        tile=_TILE if is_large else None,
        bigtiff=height * width * n_channels * image.dtype.itemsize > _MAX_CLASSIC_BYTES,
        photometric=photometric,
        extrasamples=extras,
        metadata=None,
        iccprofile=metadata.icc_profile,
        resolution=metadata.dpi,
        extratags=metadata.geo_tags,
    )


def _write_with_exif(
    file: IO[bytes], pixels: NDArray[Any], photometric: int, extras: list[Any], metadata: Metadata
) -> None:
    """tifffile cannot write EXIF, nor Pillow 16-bit colour; but an EXIF block is itself a TIFF."""
    height, width, n_channels = np.atleast_3d(pixels).shape
    tags = Image.Exif()
    tags.load(metadata.exif or b"")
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
