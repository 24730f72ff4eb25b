"""Reading TIFF files in all their layouts, the largest a region at a time."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image

from sparsefuse._progress import track
from sparsefuse._regions import Grid, Region
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._picture import LARGE_PIXELS, MAX_PIXELS, MAX_PIXELS_IN_PIECES, require_within
from sparsefuse.io._rasters import LazyRaster, Raster, Scratch, patchwork, read_part
from sparsefuse.io._tiff_colours import ColourModel

_logger = logging.getLogger("sparsefuse")
_TAG = ExifTags.Base
_GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737


def read_tiff(
    path: FilePath, file: IO[bytes], max_pixels: int | None, scratch: Scratch | None
) -> tuple[Iterable[Raster], Image.Exif, dict[str, Any]]:
    """Return the pages as large as the first, the EXIF data, and the profile and resolution."""
    tiff: Any = tifffile.TiffFile(file)
    everything = [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]
    if not everything:
        raise ValueError("it is truncated, or holds no image")
    first = everything[0]
    pages = [page for page in everything if page.shape == first.shape]
    if len(pages) < len(everything):
        _logger.warning("Leaving out %d TIFF pages of other sizes.", len(everything) - len(pages))
    series = tiff.series[0]
    if "C" in series.axes and set(series.axes) & set("ZT"):
        raise ValueError(f"it is a hyperstack ({series.axes}); save one channel's stack on its own")
    # Past 4 GB, ImageJ describes only the first page, and the others' pixels follow it.
    n_following = series.size // first.size if series.is_truncated else 1
    n_pixels = len(pages) * n_following * _n_pixels(first)
    require_within(n_pixels, max_pixels, MAX_PIXELS_IN_PIECES if scratch else MAX_PIXELS)

    exif, info = Image.Exif(), {"icc_profile": first.iccprofile}
    if first.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in first.tags:
        info["dpi"] = first.get_resolution(tifffile.RESUNIT.INCH)
    info["geo_tags"] = tuple(
        (tag.code, int(tag.dtype), tag.count, tag.value, True)
        for tag in first.tags
        if tag.code in _GEO_TAGS
    )
    file.seek(0)
    if not tiff.is_bigtiff:
        exif.load_from_fp(file)
    exif[_TAG.Orientation] = orientation = int(first.tags.valueof("Orientation", 1))
    exif.pop(_TAG.ImageDescription, None)  # Programs keep their layout of pages in it.

    def frame(page: Any, skipped: int) -> Raster:
        model, is_plain = ColourModel.of(page), page.is_final and page.axes in ("YX", "YXS")
        if scratch and orientation == 1 and page.nbytes > scratch.room:
            if is_plain:
                return _converted(_in_place(path, page, skipped), model)
            if _n_pixels(page) > LARGE_PIXELS:
                require_within(math.prod(page.chunks) // 4, max_pixels)
                stored = _by_segments(path, page)
                return _converted(
                    stored if page.is_tiled else _unpacked(stored, page, scratch), model
                )
        require_within(_n_pixels(page), max_pixels)
        if skipped:
            return model.convert(_in_place(path, page, skipped)[:, :])
        return model.convert(
            np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        )

    return (frame(page, each) for page in pages for each in range(n_following)), exif, info


def _n_pixels(page: Any) -> int:
    return max(page.size // 4, page.imagewidth * page.imagelength)


def _converted(stored: Raster, model: ColourModel) -> Raster:
    corner = model.convert(stored[0:1, 0:1])
    shape = stored.shape[:2] + corner.shape[2:]
    return LazyRaster(shape, corner.dtype, lambda region: model.convert(stored[region]))


def _from_file(path: FilePath, end: int, read: Callable[..., Any]) -> Callable[[Any], Any]:
    """Open the file for each `read`, as a stack may have more files than may be open at once."""
    if end > os.path.getsize(path):
        raise ValueError("it is truncated")

    def opened(index: Any) -> Any:
        with reading(path), open(path, "rb") as file:
            return read(file, index)

    return opened


def _in_place(path: FilePath, page: Any, skipped: int) -> Raster:
    """Uncompressed pixels, which lie `skipped` frames after the page's own."""
    offset, shape = page.dataoffsets[0] + skipped * page.nbytes, page.shape
    dtype = page.dtype.newbyteorder(page.parent.byteorder)

    def read(file: IO[bytes], region: Region) -> NDArray[Any]:
        return read_part(file, offset, shape, dtype, region)

    return LazyRaster(shape, page.dtype, _from_file(path, offset + page.nbytes, read))


def _by_segments(path: FilePath, page: Any) -> Raster:
    """Decode only the tiles or strips that a region touches."""
    n_planes, _, height, width, n_samples = page.shaped
    segment = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    offsets, sizes = page.dataoffsets, page.databytecounts
    decode = functools.partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)

    def read(file: IO[bytes], number: int) -> NDArray[Any]:
        planes = []
        for index in range(number, len(offsets), len(offsets) // n_planes):
            file.seek(offsets[index])
            values, _, shape = decode(file.read(sizes[index]) or None, index)
            planes.append(
                (np.full(shape, page.nodata, page.dtype) if values is None else values)[0]
            )
        return np.concatenate(planes, axis=2) if n_planes > 1 else planes[0]

    piece = _from_file(path, int(np.add(offsets, sizes).max()), read)
    shape = height, width, n_planes * n_samples
    return patchwork(Grid.regular(shape, segment), piece, shape, page.dtype)


def _unpacked(strips: Raster, page: Any, scratch: Scratch) -> Raster:
    """Decode strips once: each is as wide as the image, so every region would repeat the work."""
    n_rows = page.rowsperstrip * max(2**22 // math.prod(page.chunks), 1)
    grid = Grid.regular(strips.shape, (n_rows, strips.shape[1]))
    bands = [scratch.keep(strips[band]) for band in track(grid.regions(), "Unpacking")]
    return patchwork(grid, bands.__getitem__, strips.shape, strips.dtype)
