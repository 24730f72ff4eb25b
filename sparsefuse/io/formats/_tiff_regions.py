"""A TIFF page's stored samples: in memory, or if it is large, a region at a time."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import track
from sparsefuse._regions import Grid
from sparsefuse.image import LazyRaster, Raster
from sparsefuse.image._rasters import patchwork
from sparsefuse.io import _scratch
from sparsefuse.io._files import reading
from sparsefuse.io._format import Limits


def samples_of(path: Path, page: Any, skipped: int, limits: Limits) -> Raster:
    """Return rows, columns and any samples, of the frame that lies `skipped` after the page's."""
    scratch = limits.scratch
    if scratch and page.nbytes > scratch.room and page.tags.valueof("Orientation", 1) == 1:
        if page.is_final and page.axes in ("YX", "YXS"):
            return _in_place(path, page, skipped)
        if n_pixels(page) > _scratch.LARGE_PIXELS:
            limits.check(math.prod(page.chunks) // 4)
            segments = _by_segments(path, page)
            return segments if page.is_tiled else _unpacked(segments, page, scratch)
    limits.check(n_pixels(page))
    if skipped:
        return _in_place(path, page, skipped)[:, :]
    return np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()


def n_pixels(page: Any) -> int:
    return max(page.size // 4, page.imagewidth * page.imagelength)


def _from_file(path: Path, read: Callable[..., Any]) -> Callable[[Any], Any]:
    """Open the file for each `read`, as a stack may have more files than may be open at once."""

    def opened(index: Any) -> Any:
        with reading(path), open(path, "rb") as file:
            return read(file, index)

    return opened


def _in_place(path: Path, page: Any, skipped: int) -> Raster:
    offset, shape = page.dataoffsets[0] + skipped * page.nbytes, page.shape
    dtype = page.dtype.newbyteorder(page.parent.byteorder)

    def read(file: IO[bytes], region: Any) -> NDArray[Any]:
        return _scratch.read_part(file, offset, shape, dtype, region)

    return LazyRaster(shape, page.dtype, _from_file(path, read))


def _by_segments(path: Path, page: Any) -> Raster:
    """Have tifffile decode the tiles or strips that a region touches.

    Its Zarr view would do the same, but takes two to three times as long.
    """
    n_planes, _, height, width, n_samples = page.shaped
    segment = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    offsets, sizes = (
        np.reshape(x, (n_planes, -1)) for x in (page.dataoffsets, page.databytecounts)
    )
    decode = functools.partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)

    def read(file: IO[bytes], number: int) -> NDArray[Any]:
        planes = []
        for offset, size in zip(
            offsets[:, number].tolist(), sizes[:, number].tolist(), strict=True
        ):
            file.seek(offset)
            values, _, shape = decode(file.read(size) or None, number)
            planes.append(
                np.full(shape, page.nodata, page.dtype)[0] if values is None else values[0]
            )
        return np.concatenate(planes, axis=2) if n_planes > 1 else planes[0]

    piece = _from_file(path, read)
    shape = height, width, n_planes * n_samples
    return patchwork(Grid.regular(shape, segment), piece, shape, page.dtype)


def _unpacked(strips: Raster, page: Any, scratch: _scratch.Scratch) -> Raster:
    """Decode strips once: each is as wide as the image, so every region would repeat the work."""
    n_rows = page.rowsperstrip * max(2**22 // math.prod(page.chunks), 1)
    grid = Grid.regular(strips.shape, (n_rows, strips.shape[1]))
    bands = [scratch.keep(strips[band]) for band in track(grid.regions(), "Unpacking")]
    return patchwork(grid, bands.__getitem__, strips.shape, strips.dtype)
