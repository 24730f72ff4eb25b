"""PNG. Not through imageio, which reads 16-bit colour as 8-bit, and writes at half the speed."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ImageSequence, PngImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._arrays import from_pillow
from sparsefuse.image._image import sample_axes
from sparsefuse.io._exif import described, parsed, pillow_options
from sparsefuse.io._format import Format, Limits

_BIT_DEPTH_AT, _COLOUR_TYPE_AT, _HEADER_BYTES = 24, 25, 33
_ROLES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}


class Png(Format):
    signature = rb"\x89PNG"
    dtypes = np.uint8, np.uint16

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        content = path.read_bytes()
        header = PngImagePlugin.PngImageFile(io.BytesIO(content))
        limits.check(header.width * header.height * header.n_frames)
        if content[_BIT_DEPTH_AT] == 16:
            roles = _ROLES[content[_COLOUR_TYPE_AT]] + "A" * ("transparency" in header.info)
            image = Image(imagecodecs.png_decode(content), sample_axes(roles), roles)
            yield described(image, parsed(header.info.get("exif")), header.info)
            return
        for frame in ImageSequence.Iterator(header):
            yield described(from_pillow(frame), header.getexif(), header.info)

    def write(self, file: IO[bytes], image: Image) -> None:
        # On photographs, run lengths alone pack as well as a search for repeats.
        settings = {"level": 1, "filter": imagecodecs.PNG.FILTER.PAETH, "strategy": zlib.Z_RLE}
        pixels = np.ascontiguousarray(image.to_array())
        encoded = memoryview(imagecodecs.png_encode(pixels, **settings))
        # imagecodecs writes no metadata, so its chunks come from a stub of Pillow's.
        PIL.Image.new("L", (1, 1)).save(
            stub := io.BytesIO(), "PNG", **pillow_options(image.metadata)
        )
        chunks = stub.getvalue()[_HEADER_BYTES : stub.getvalue().rindex(b"IDAT") - 4]
        file.writelines([encoded[:_HEADER_BYTES], chunks, encoded[_HEADER_BYTES:]])
