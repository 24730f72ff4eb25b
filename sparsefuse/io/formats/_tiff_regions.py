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
from sparsefuse.image import Image, LazyRaster, Raster
from sparsefuse.image._image import sample_axes, sample_shape
from sparsefuse.image._rasters import patchwork
from sparsefuse.io import _scratch
from sparsefuse.io._files import reading
from sparsefuse.io._format import Limits
from sparsefuse.io.formats._tiff_colours import ColourModel


def bands_of(
    path: Path, page: Any, skipped: int, model: ColourModel, limits: Limits
) -> list[Image]:
    """Return the page's picture, or each of its bands."""
    samples = samples_of(path, page, skipped, limits)
    if not model.has_channels:
        return [_converted(samples, model, slice(None))]
    band = model._replace(n_samples=1, extras=())
    bands = [0] + [
        1 + at for at in range(model.n_samples - 1) if not any(model.extras[at : at + 1])
    ]
    return [_converted(samples, band, slice(at, at + 1)) for at in bands]


def _converted(samples: Raster, model: ColourModel, chosen: slice) -> Image:
    def read(region: Any) -> Any:
        return model.convert(np.atleast_3d(samples[region])[..., chosen])

    roles = model.roles(samples.dtype)
    if isinstance(samples, np.ndarray):
        return Image(read(...), sample_axes(roles), roles)
    dtype = model.convert(np.zeros((1, 1, model.n_samples), samples.dtype)).dtype
    lazy = LazyRaster(samples.shape[:2] + sample_shape(roles), dtype, read)
    return Image(lazy, sample_axes(roles), roles)


def samples_of(path: Path, page: Any, skipped: int, limits: Limits) -> Raster:
    """Return rows, columns and any samples, of the frame that lies `skipped` after the page's."""
    scratch, layout = limits.scratch, page.keyframe  # A series' later pages have only offsets.
    if scratch and layout.nbytes > scratch.room and layout.tags.valueof("Orientation", 1) == 1:
        if layout.is_final and _is_in_one_piece(page) and layout.axes in ("YX", "YXS"):
            return _in_place(path, page, skipped)
        if n_pixels(layout) > _scratch.LARGE_PIXELS:
            limits.check(math.prod(layout.chunks) // 4)
            segments = _by_segments(path, page.aspage())
            return segments if layout.is_tiled else _unpacked(segments, layout, scratch)
    limits.check(n_pixels(layout))
    if skipped:
        return _in_place(path, page, skipped)[:, :]
    return np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()


def n_pixels(page: Any) -> int:
    return max(page.size // 4, page.imagewidth * page.imagelength)


def _is_in_one_piece(page: Any) -> bool:
    return np.array_equal(np.diff(page.dataoffsets), page.databytecounts[:-1])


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
