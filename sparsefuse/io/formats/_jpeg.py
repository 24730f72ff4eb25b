"""JPEG. Not through imageio, which decodes at a third of the speed, and ignores damage."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import PIL.Image
import simplejpeg
from PIL import JpegImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._arrays import from_pillow
from sparsefuse.image._image import sample_axes
from sparsefuse.io._exif import described, pillow_options
from sparsefuse.io._format import Format, Limits

# libjpeg's other warnings are about headers and padding, which sound files have too.
_DAMAGE = re.compile(r"[Pp]remature end|bad \w+ code|instead of RST|\d{3} extraneous .* 0xd[0-79]")


class Jpeg(Format):
    signature = rb"\xff\xd8\xff"
    dtypes = (np.uint8,)
    holds_alpha = False
    max_side = 65_500

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        """Of a camera's several pictures (MPO), this is the first; the rest are previews."""
        content = path.read_bytes()
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        limits.check(header.width * header.height)
        yield described(decoded(content, header), header.getexif(), header.info)

    def write(self, file: IO[bytes], image: Image) -> None:
        options = {"quality": 95, "subsampling": "4:4:4", **pillow_options(image.metadata)}
        PIL.Image.fromarray(image.to_array()).save(file, "JPEG", **options)


def decoded(content: bytes, header: JpegImagePlugin.JpegImageFile) -> Image:
    image = _checked(content, header.mode) if header.mode in ("L", "RGB") else None
    return image or from_pillow(header)


def _checked(content: bytes, roles: str) -> Image | None:
    """Return None for a file that is unusual, but not damaged."""
    try:
        pixels = simplejpeg.decode_jpeg(content, "GRAY" if roles == "L" else "RGB", strict=True)
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise ValueError(f"it is truncated or damaged ({error})") from None
        return None
    return Image(pixels[..., 0] if roles == "L" else pixels, sample_axes(roles), roles)
