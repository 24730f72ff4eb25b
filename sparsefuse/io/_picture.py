"""What is read from an image file."""

from typing import Any, NamedTuple

from sparsefuse.io._rasters import Raster

MAX_PIXELS = 300_000_000
MAX_PIXELS_IN_PIECES = 10**11
"""For a file that is never held whole."""
LARGE_PIXELS = 2**26
"""A TIFF page of more pixels is read in pieces, and written in tiles."""


class Metadata(NamedTuple):
    icc_profile: bytes | None = None
    exif: bytes | None = None
    """Without an orientation, or any tag that describes how pixels are stored."""
    dpi: tuple[float, float] | None = None
    geo_tags: tuple[tuple[Any, ...], ...] = ()
    """GeoTIFF's, as tifffile's `extratags`."""


class Picture(NamedTuple):
    frames: list[Raster]
    """Upright grey or RGB, with any alpha channel last."""
    metadata: Metadata = Metadata()


def require_within(n_pixels: int, max_pixels: int | None, default: int = MAX_PIXELS) -> None:
    if n_pixels > (limit := max_pixels or default):
        raise ValueError(
            f"it has {n_pixels:,} pixels, over the limit of {limit:,}; "
            "if you trust it, raise max_pixels (--max-pixels, when fusing)"
        )
