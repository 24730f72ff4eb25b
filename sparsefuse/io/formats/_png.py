"""PNG. Not through imageio, which reads 16-bit colour as 8-bit, and writes at half the speed."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ImageSequence, PngImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._arrays import from_pillow
from sparsefuse.image._image import sample_axes
from sparsefuse.image._profiles import profile_for_gamma
from sparsefuse.io._exif import described, pillow_options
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
        chunks = dict(_chunks(content))
        if b"eXIf" in chunks:  # Pillow finds one that follows the pixels only by decoding them.
            header.info["exif"] = bytes(chunks[b"eXIf"])
        exif = PIL.Image.Image.getexif(header)
        is_plain = content[_BIT_DEPTH_AT] >= 8 and header.mode != "P"
        if is_plain and (header.n_frames == 1 or content[_BIT_DEPTH_AT] == 16):
            roles = _ROLES[content[_COLOUR_TYPE_AT]] + "A" * (b"tRNS" in chunks)
            is_still = header.n_frames == 1
            arrays = (
                [imagecodecs.png_decode(content)] if is_still else imagecodecs.apng_decode(content)
            )
            frames: Any = (Image(each, sample_axes(roles), roles) for each in arrays)
        else:
            frames = map(from_pillow, ImageSequence.Iterator(header))
        gamma = None if {b"iCCP", b"sRGB"} & chunks.keys() else header.info.get("gamma")
        return (_with_gamma(described(frame, exif, header.info), gamma) for frame in frames)

    def write(self, file: IO[bytes], image: Image) -> None:
        # On photographs, run lengths alone pack as well as a search for repeats.
        pixels, paeth = np.ascontiguousarray(image.to_array()), imagecodecs.PNG.FILTER.PAETH
        encoded = memoryview(
            imagecodecs.png_encode(pixels, level=1, filter=paeth, strategy=zlib.Z_RLE)
        )
        # imagecodecs writes no metadata, so its chunks come from a stub of Pillow's.
        extras, options = PngImagePlugin.PngInfo(), pillow_options(image.metadata)
        if gamma := image.metadata.gamma:
            del options["icc_profile"]
            extras.add(b"gAMA", round(gamma * 100_000).to_bytes(4))
        if "xmp" in options:
            extras.add_itxt("XML:com.adobe.xmp", options["xmp"].decode())
        PIL.Image.new("L", (1, 1)).save(stub := io.BytesIO(), "PNG", pnginfo=extras, **options)
        chunks = stub.getvalue()[_HEADER_BYTES : stub.getvalue().rindex(b"IDAT") - 4]
        file.writelines([encoded[:_HEADER_BYTES], chunks, encoded[_HEADER_BYTES:]])


def _with_gamma(image: Image, gamma: float | None) -> Image:
    """Viewers take a gamma near 1 / 2.2 for sRGB."""
    if not gamma or abs(2.2 * gamma - 1) < 0.05:
        return image
    profile = profile_for_gamma(1 / gamma, image.has_colour)
    return image.replace(metadata=image.metadata._replace(icc_profile=profile, gamma=gamma))


def _chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = 8
    while (kind := content[start + 4 : start + 8]) not in (b"", b"IEND"):
        end = start + 8 + int.from_bytes(content[start : start + 4])
        if end > len(content):
            raise ValueError("it is truncated")
        yield kind, memoryview(content)[start + 8 : end]
        start = end + 4
