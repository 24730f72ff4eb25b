"""TIFF in all its layouts, the largest a region at a time."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags
from PIL.Image import Exif

from sparsefuse.image import Image, LazyRaster, Raster
from sparsefuse.image._image import sample_axes, sample_shape
from sparsefuse.image._rasters import stacked
from sparsefuse.io._exif import described
from sparsefuse.io._format import MAX_PIXELS, Format, Limits
from sparsefuse.io.formats._tiff_colours import ColourModel
from sparsefuse.io.formats._tiff_regions import n_pixels, samples_of
from sparsefuse.io.formats._tiff_writing import write_tiff

_logger = logging.getLogger("sparsefuse")
_GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737
_MAX_PIXELS_IN_PIECES = 10**11


class Tiff(Format):
    signature = rb"II[*+]\0|MM\0[*+]"
    outer_axes = "C"
    holds_georeferencing = writes_in_pieces = True

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        with path.open("rb") as file:
            tiff: Any = tifffile.TiffFile(file)
            pages = _pages(tiff)
            limit = _MAX_PIXELS_IN_PIECES if limits.scratch else MAX_PIXELS
            limits.check(len(pages) * n_pixels(pages[0][0]), limit)
            exif, info = _tags(tiff, pages[0][0], file)
            for group in _channel_groups(tiff.series[0], len(pages)):
                channels = [x for at in group for x in _channels(path, *pages[at], limits)]
                image = channels[0]
                if len(channels) > 1:
                    keep = limits.scratch.keep if limits.scratch else lambda pixels: pixels
                    pixels = stacked([keep(each.pixels) for each in channels])
                    image = image.replace(pixels=pixels, axes="C" + image.axes)
                yield described(_masked(image, path, tiff, limits), exif, info)

    def write(self, file: IO[bytes], image: Image) -> None:
        write_tiff(file, image)


def _pages(tiff: Any) -> list[tuple[Any, int]]:
    """Return the pages of the largest size, each with the frames to skip after its own."""
    everything = [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]
    if not everything or _is_cut_off(tiff):
        raise ValueError("it is truncated" if everything else "it is truncated, or holds no image")
    largest = max(everything, key=n_pixels)
    pages = [page for page in everything if page.shape == largest.shape]
    if len(pages) < len(everything):
        _logger.warning("Leaving out %d TIFF pages of other sizes.", len(everything) - len(pages))
    # Past 4 GB, ImageJ describes only the first page, and the others' pixels follow it.
    series = tiff.series[0]
    n_following = series.size // pages[0].size if series.is_truncated else 1
    return [(page, skipped) for page in pages for skipped in range(n_following)]


def _masked(image: Image, path: Path, tiff: Any, limits: Limits) -> Image:
    """GDAL may mark the gaps on a page of their own."""
    page = next((x for x in tiff.pages if x.keyframe.is_mask and x.shape == image.shape), None)
    if page is None or image.outer_axes:
        return image
    shown, pixels = samples_of(path, page, 0, limits), image.pixels

    def read(region: Any) -> Any:
        gaps = np.atleast_3d(shown[region]) == 0
        return gaps.repeat(len(image.roles), axis=2) if "S" in image.axes else gaps[..., 0]

    return image.replace(mask=LazyRaster(pixels.shape, np.dtype(bool), read))


def _is_cut_off(tiff: Any) -> bool:
    """tifffile only logs a page that is not there, and fills in missing pixels with zeros."""
    handle, layout, described = tiff.filehandle, tiff.tiff, tiff.imagej_metadata or {}
    handle.seek(tiff.pages.next_page_offset)
    if any(link := handle.read(layout.offsetsize)) or len(link) < layout.offsetsize:
        return True
    first = tiff.pages.first
    if (
        len(tiff.pages) == 1
        and first.dataoffsets[0] + described.get("images", 0) * first.nbytes * first.is_final
        > handle.size
    ):
        return True
    ends = (np.add(page.dataoffsets, page.databytecounts).max(initial=0) for page in tiff.pages)
    return max(ends) > handle.size


def _channel_groups(series: Any, n_pages: int) -> list[list[int]]:
    """Return the pages of each frame. ImageJ and OME files give a page to each channel."""
    axes = series.axes[: -len(series.keyframe.axes)]
    if {"T", "Z"} <= set(axes):
        raise ValueError(f"it is a hyperstack ({series.axes}); save one time point on its own")
    if "C" not in axes:
        return [[page] for page in range(n_pages)]
    if math.prod(shape := series.shape[: len(axes)]) != n_pages:
        raise ValueError("it holds several series of channels; save each on its own")
    numbers = np.moveaxis(np.arange(n_pages).reshape(shape), axes.index("C"), -1)
    return numbers.reshape(-1, numbers.shape[-1]).tolist()


def _tags(tiff: Any, page: Any, file: IO[bytes]) -> tuple[Exif, dict[str, Any]]:
    exif, info = Exif(), {"icc_profile": page.iccprofile, "xmp": page.tags.valueof("XMP")}
    if page.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in page.tags:
        info["dpi"] = page.get_resolution(tifffile.RESUNIT.INCH)
    geo_tags = (tag for tag in page.tags if tag.code in _GEO_TAGS)
    info["geo_tags"] = tuple((x.code, int(x.dtype), x.count, x.value, True) for x in geo_tags)
    file.seek(0)
    exif.endian, exif.bigtiff = tiff.byteorder, tiff.is_bigtiff
    exif.load_from_fp(file, page.offset)
    exif[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    exif.pop(ExifTags.Base.ImageDescription, None)  # Programs keep their layout of pages in it.
    return exif, info


def _channels(path: Path, page: Any, skipped: int, limits: Limits) -> list[Image]:
    """Return the page's picture, or each of its bands."""
    model, samples = ColourModel.of(page), samples_of(path, page, skipped, limits)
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

    roles, corner = model.roles(samples.dtype), read(np.s_[0:1, 0:1])
    lazy = LazyRaster(samples.shape[:2] + sample_shape(roles), corner.dtype, read)
    return Image(read(...) if isinstance(samples, np.ndarray) else lazy, sample_axes(roles), roles)
