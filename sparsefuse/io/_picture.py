"""What is read from an image file."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Metadata(NamedTuple):
    icc_profile: bytes | None = None
    exif: bytes | None = None
    """Without an orientation, or any tag that describes how pixels are stored."""
    dpi: tuple[float, float] | None = None


class Picture(NamedTuple):
    frames: list[NDArray[Any]]
    """Upright grey or RGB, with an alpha channel last only if something is transparent."""
    metadata: Metadata = Metadata()


def require_within(n_pixels: int, max_pixels: int) -> None:
    if n_pixels > max_pixels:
        raise ValueError(
            f"it has {n_pixels:,} pixels, over the limit of {max_pixels:,}; "
            "if you trust it, raise max_pixels (--max-pixels)"
        )
