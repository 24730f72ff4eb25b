"""JPEG. Not through imageio, which decodes at a third of the speed, and slows the start a tenth."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np
import PIL.Image
from PIL import JpegImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._arrays import from_pillow
from sparsefuse.image._image import sample_axes
from sparsefuse.io._exif import described, pillow_options
from sparsefuse.io._format import Format, Limits

_END = b"\xff\xd9"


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
        # imagecodecs would not notice that a file is cut off.
        if header.mode in ("L", "RGB") and content.endswith(_END):
            image = Image(imagecodecs.jpeg_decode(content), sample_axes(header.mode), header.mode)
        else:
            image = from_pillow(header)
        yield described(image, header.getexif(), header.info)

    def write(self, file: IO[bytes], image: Image) -> None:
        options = {"quality": 95, "subsampling": "4:4:4", **pillow_options(image.metadata)}
        PIL.Image.fromarray(image.to_array()).save(file, "JPEG", **options)
