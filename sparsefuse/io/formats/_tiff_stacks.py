"""TIFFs that name their axes: ImageJ's, OME's, and whatever else tifffile knows."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from sparsefuse.image import Image, Metadata
from sparsefuse.image._microscopy import Calibration, Microscopy
from sparsefuse.io._format import Limits
from sparsefuse.io._hyperstacks import hyperstack, require_known_axes
from sparsefuse.io.formats._imagej import read_imagej
from sparsefuse.io.formats._ome import ome_pixels, read_ome
from sparsefuse.io.formats._tiff_colours import ColourModel
from sparsefuse.io.formats._tiff_regions import bands_of, n_pixels


def names_axes(tiff: Any) -> bool:
    """Whether it says what its pages are. If not, each is a frame."""
    is_described = tiff.series[0].kind in ("imagej", "ome")
    sizes = [_outer_sizes(each) for each in tiff.series]
    return any(set(each) & set("TZC") or (is_described and each) for each in sizes)


def files_of(tiff: Any) -> frozenset[Path]:
    """OME may spread its planes over several."""
    pages = (page for each in tiff.series if each.is_multifile for page in each if page)
    handles = {tiff.filehandle, *(page.parent.filehandle for page in pages)}
    return frozenset(Path(each.path).resolve() for each in handles)


def read_positions(tiff: Any, limits: Limits) -> Iterator[Image]:
    limits.check_total(sum(_n_planes(each) * n_pixels(each.keyframe) for each in tiff.series))
    files = files_of(tiff)
    for position, (series, pixels) in enumerate(_with_descriptions(tiff)):
        image = _planes(series, limits)
        known = Microscopy(series.kind, image.outer_axes, image.dtype, position=position)
        known = known._replace(position_name=series.name * (series.kind == "ome"), files=files)
        calibration, known = _described(series, pixels, known, image.length("C"))
        yield image.replace(metadata=Metadata(calibration=calibration, microscopy=known))


def plane_metadata(tiff: Any) -> Metadata:
    """For a file of single planes. ImageJ saves any picture, so only its calibration counts."""
    series = tiff.series[0]
    if series.kind not in ("imagej", "ome"):
        return Metadata()
    pixels = ome_pixels(tiff.ome_metadata)[0] if series.kind == "ome" else None
    calibration, known = _described(series, pixels, Microscopy(series.kind, "", series.dtype), 1)
    return Metadata(calibration=calibration, microscopy=None if pixels is None else known)


def _with_descriptions(tiff: Any) -> Iterator[tuple[Any, Any]]:
    if tiff.series[0].kind != "ome":
        return zip(tiff.series, itertools.repeat(None), strict=False)
    if len(described := ome_pixels(tiff.ome_metadata)) != len(tiff.series):
        raise ValueError("some of its positions are missing; keep all of a set's files together")
    return zip(tiff.series, described, strict=True)


def _described(
    series: Any, pixels: Any, known: Microscopy, n_channels: int
) -> tuple[Calibration | None, Microscopy]:
    if pixels is not None:
        return read_ome(pixels, known)
    if series.kind == "imagej":
        return read_imagej(series.parent.imagej_metadata, series.keyframe, known, n_channels)
    steps = ((series.coord_scales.get(x), series.coord_units.get(x, "")) for x in "XYZT")
    is_array = series.kind == "shaped"  # Its resolution is only a size to print at.
    return None if is_array else Calibration.of(*steps), known._replace(dialect="")


def _n_planes(series: Any) -> int:
    return series.size // series.keyframe.size


def _outer_sizes(series: Any) -> dict[str, int]:
    """Return the axes along which there are several pages, slowest first."""
    n_axes = next(
        (n for n in range(series.ndim) if math.prod(series.shape[:n]) == _n_planes(series)), 0
    )
    return {x: y for x, y in zip(series.axes[:n_axes], series.shape, strict=False) if y > 1}


def _planes(series: Any, limits: Limits) -> Image:
    sizes = _outer_sizes(series)
    if "Z" not in sizes:  # Pages with no name are a stack, as in any TIFF.
        sizes = {"Z" if axis in "IQ" else axis: length for axis, length in sizes.items()}
    require_known_axes(sizes, tifffile.TIFF.AXES_NAMES)
    model = ColourModel.of(series.keyframe)
    if series.kind == "imagej" and model.kind in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE):
        model = model._replace(kind=PHOTOMETRIC.MINISBLACK, palette=None)  # It is only for show.

    def plane(index: tuple[int, ...]) -> list[Image]:
        number = int(np.ravel_multi_index(index, list(sizes.values()))) if index else 0
        page, skipped = (series[0], number) if series.is_truncated else (series[number], 0)
        if page is None:
            raise ValueError("some of its planes are missing; keep all of a set's files together")
        with _opened(page.parent.filehandle) as handle:
            return bands_of(Path(handle.path), page, skipped, model, limits)

    return hyperstack(sizes, plane, limits)


@contextlib.contextmanager
def _opened(handle: Any) -> Iterator[Any]:
    """tifffile leaves the other files of a set closed."""
    with contextlib.ExitStack() as stack:
        if handle.closed:
            handle.open()
            stack.callback(handle.close)
        yield handle
