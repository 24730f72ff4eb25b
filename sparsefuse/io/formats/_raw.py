"""Camera RAW, developed by LibRaw to 16-bit sRGB with nothing that adapts to the frame."""

import contextlib
import functools
import io
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import ExifTags, JpegImagePlugin
from PIL.Image import Exif

from sparsefuse._extras import require
from sparsefuse.image import Image
from sparsefuse.image._image import sample_axes
from sparsefuse.image._profiles import srgb_profile
from sparsefuse.io._exif import described
from sparsefuse.io._format import Format, Limits

_SRGB_CURVE = 2.4, 12.92
# Developing takes 16 bytes a pixel, and LibRaw has threads of its own.
_ONE_AT_A_TIME = threading.Lock()


class _Shot(NamedTuple):
    camera: tuple[Any, ...]
    balance: list[float] | None
    flip: int
    """It is shared too, since a camera that looks straight down records any orientation."""


class Raw(Format):
    """It has no signature: most have TIFF's, with only a preview on the first page."""

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        require("rawpy", "raw")
        with _ONE_AT_A_TIME, _opened(path, limits) as (raw, exif):
            shot = _as_shot(raw, exif)
            if limits.lead and limits.lead != path:
                lead = _lead_shot(limits.lead, limits.lead.stat(), limits.max_pixels)
                shot = lead if lead and lead.camera == shot.camera else shot
            pixels = raw.postprocess(
                output_bps=16,
                gamma=_SRGB_CURVE,
                no_auto_bright=True,
                adjust_maximum_thr=0,  # Or each frame's brightest pixel would be its white.
                user_wb=shot.balance,
                user_flip=shot.flip,
            )
            roles = "RGB" if pixels.shape[2] == 3 else "L"
            image = Image(pixels if roles == "RGB" else pixels[..., 0], sample_axes(roles), roles)
            exif[ExifTags.Base.Orientation] = 1
            image = described(image, exif, {"icc_profile": srgb_profile(image.has_colour)})
        yield image


@contextlib.contextmanager
def _opened(path: Path, limits: Limits) -> Iterator[tuple[Any, Exif]]:
    import rawpy

    try:
        with path.open("rb") as file, rawpy.RawPy() as raw:
            raw.open_file(str(path))
            limits.check(raw.sizes.raw_width * raw.sizes.raw_height)
            yield raw, _exif(file, raw)
    except rawpy.LibRawFileUnsupportedError:
        raise ValueError(
            "it is damaged, or of a kind that LibRaw does not know; convert it to DNG or TIFF"
        ) from None
    except rawpy.LibRawIOError, rawpy.LibRawDataError:
        raise ValueError("it is truncated or damaged") from None


def _as_shot(raw: Any, exif: Exif) -> _Shot:
    """Without the camera's white balance, LibRaw takes daylight."""
    camera = raw.sizes.raw_width, raw.sizes.raw_height, exif.get(ExifTags.Base.Model)
    balance = raw.camera_whitebalance
    return _Shot(camera, balance if min(balance[:3]) > 0 else None, raw.sizes.flip)


@functools.lru_cache(16)
def _lead_shot(path: Path, state: object, max_pixels: int | None) -> _Shot | None:
    """rawpy decodes a file to tell its white balance. A bad one is reported in its own turn."""
    with contextlib.suppress(ValueError), _opened(path, Limits(max_pixels)) as opened:
        return _as_shot(*opened)
    return None


def _exif(file: IO[bytes], raw: Any) -> Exif:
    """It is in the file's own TIFF tags, or else in its preview."""
    with contextlib.suppress(Exception):  # There may be no preview, and Pillow raises many kinds.
        if file.read(4) not in (b"II*\0", b"MM\0*"):
            return JpegImagePlugin.JpegImageFile(io.BytesIO(raw.extract_thumb().data)).getexif()
        file.seek(0)
        (exif := Exif()).load_from_fp(file)
        return exif
    return Exif()
