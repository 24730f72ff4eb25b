"""TIFF in all its layouts, the largest a region at a time."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags
from PIL.Image import Exif

from sparsefuse.image import Image, LazyRaster
from sparsefuse.image._rasters import stacked
from sparsefuse.io._exif import described
from sparsefuse.io._format import Format, Limits
from sparsefuse.io.formats._raw import Raw
from sparsefuse.io.formats._tiff_colours import ColourModel
from sparsefuse.io.formats._tiff_regions import bands_of, n_pixels, samples_of
from sparsefuse.io.formats._tiff_stacks import files_of, names_axes, plane_metadata, read_positions
from sparsefuse.io.formats._tiff_writing import write_tiff

_logger = logging.getLogger("sparsefuse")
_GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737


class Tiff(Format):
    signature = rb"II[*+]\0|MM\0[*+]"
    outer_axes = "TC"
    holds_georeferencing = holds_positions = writes_in_pieces = True
    is_ome = False

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        with path.open("rb") as file:
            tiff = _opened(file)
            if len(tiff.pages) and _is_raw(tiff.pages.first):
                yield from Raw().read(path, limits)
                return
            pages = [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]
            if not pages or _is_cut_off(tiff):
                raise ValueError("it is truncated" + ("" if pages else ", or holds no image"))
            exif, info = _tags(tiff, max(pages, key=n_pixels), file)
            is_part = len(pages) == 1 and not limits.reads_sets and len(files_of(tiff)) > 1
            if names_axes(tiff) and not is_part:
                images = read_positions(tiff, limits)
            else:
                images = _frames(path, tiff, pages, limits)
            for image in images:
                # A microscope's pixels to the inch are too many for other formats.
                is_dense = image.metadata.calibration and max(info.get("dpi", [0])) >= 2**16
                known = info | {"dpi": None} if is_dense else info
                yield described(_masked(image, path, tiff, limits), exif, known)

    def write(self, file: IO[bytes], image: Image) -> None:
        write_tiff(file, [image], self.is_ome)

    def write_positions(self, file: IO[bytes], images: Sequence[Image]) -> None:
        write_tiff(file, images, self.is_ome)

    def stack_files(self, path: Path) -> frozenset[Path]:
        with path.open("rb") as file:
            tiff = _opened(file)
            n_pages = sum(not (page.is_reduced or page.is_mask) for page in tiff.pages[:2])
            return files_of(tiff) if n_pages > 1 or names_axes(tiff) else frozenset()


class OmeTiff(Tiff):
    is_ome = True


def _opened(file: IO[bytes]) -> Any:
    """Micro-Manager's files are OME too, and are read as that."""
    return tifffile.TiffFile(file, is_mmstack=False)


def _is_raw(page: Any) -> bool:
    return "DNGVersion" in page.tags and (page.is_reduced or page.photometric > 2**15)


def _frames(path: Path, tiff: Any, everything: list[Any], limits: Limits) -> Iterator[Image]:
    """Yield the pages of the largest size."""
    largest = max(everything, key=n_pixels)
    pages = [page for page in everything if page.shape == largest.shape]
    if len(pages) < len(everything):
        _logger.warning("Leaving out %d TIFF pages of other sizes.", len(everything) - len(pages))
    series = tiff.series[0]  # If it is truncated, the other pages' pixels follow the first's.
    n_following = series.size // largest.size if series.is_truncated else 1
    limits.check_total(len(pages) * n_following * n_pixels(largest))
    metadata = plane_metadata(tiff)
    for page, skipped in itertools.product(pages, range(n_following)):
        image, *others = bands = bands_of(path, page, skipped, ColourModel.of(page), limits)
        if others:
            pixels = stacked([limits.keep(each.pixels) for each in bands])
            image = image.replace(pixels=pixels, axes="C" + image.axes)
        yield image.replace(metadata=metadata)


def _masked(image: Image, path: Path, tiff: Any, limits: Limits) -> Image:
    """GDAL may mark the gaps on a page of their own."""
    masks = (x for x in tiff.pages if x.keyframe.is_mask and x.shape == image.shape)
    if image.outer_axes or (page := next(masks, None)) is None:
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
