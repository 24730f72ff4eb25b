"""BMP, WebP, GIF and PNM: through imageio, but for what it gets wrong."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import imageio.v3 as iio
import numpy as np
from PIL import GifImagePlugin, ImageSequence, PpmImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._arrays import from_pillow
from sparsefuse.image._image import sample_axes
from sparsefuse.io._exif import described, parsed, pillow_options
from sparsefuse.io._format import Format, Limits


class _ThroughImageio(Format):
    dtypes: Any = (np.uint8,)
    holds_alpha = holds_profile = False
    extension: str
    options: ClassVar[dict[str, Any]] = {}

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        reader: Any
        with path.open("rb") as file, iio.imopen(file, "r", plugin="pillow") as reader:
            n_frames, height, width = reader.properties(index=...).shape[:3]
            limits.check(n_frames * height * width)
            info = reader.metadata(index=0, exclude_applied=False)
            roles = {"1": "L", "P": "RGB"}.get(info["mode"], info["mode"])
            if "palette" in info and not np.ptp(info["palette"], axis=1).any():
                roles = "L"
            for pixels in reader.iter(mode=roles):
                image = Image(pixels, sample_axes(roles), roles)
                yield described(image, parsed(info.get("exif")), info)

    def write(self, file: IO[bytes], image: Image) -> None:
        options = self.options | pillow_options(image.metadata)
        iio.imwrite(file, image.to_array(), plugin="pillow", extension=self.extension, **options)


class Bmp(_ThroughImageio):
    signature, extension = b"BM", ".bmp"


class Webp(_ThroughImageio):
    signature, extension = b"RIFF....WEBP", ".webp"
    holds_alpha = holds_profile = True
    max_side = 16_383
    options: ClassVar[dict[str, Any]] = {"lossless": True, "method": 1, "exact": True}

    def write(self, file: IO[bytes], image: Image) -> None:
        if not image.has_colour:  # It is stored as RGB, which a grey profile does not describe.
            image = image.replace(metadata=image.metadata._replace(icc_profile=None))
        super().write(file, image)


class Gif(_ThroughImageio):
    signature, extension = b"GIF8[79]a", ".gif"
    max_side = 65_535

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        """imageio would change how Pillow reads every later GIF in the process."""
        with GifImagePlugin.GifImageFile(path) as frames:
            limits.check(frames.width * frames.height * frames.n_frames)
            yield from map(from_pillow, ImageSequence.Iterator(frames))


class Pnm(_ThroughImageio):
    """Past 8 bits, imageio would rescale or cut the values."""

    signature, extension = rb"P[1-6f]\s", ".ppm"
    dtypes = np.uint8, np.uint16

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        with PpmImagePlugin.PpmImageFile(path) as header:
            limits.check(header.width * header.height)
            decoder, _, offset, arguments = tuple[Any, ...](header.tile[0])
        if header.mode != "I" and (decoder == "raw" or header.mode == "1" or arguments[-1] < 256):
            if header.mode == "F":
                yield Image(iio.imread(path, plugin="pillow"))
            else:
                yield from super().read(path, limits)
            return
        roles, content = "RGB" if header.mode == "RGB" else "L", path.read_bytes()[offset:]
        is_text, shape = decoder == "ppm_plain", (header.height, header.width, len(roles))
        values = np.array(content.split(), "u2") if is_text else np.frombuffer(content, ">u2")
        if len(values) < np.prod(shape):
            raise ValueError("it is truncated")
        axes = sample_axes(roles)
        yield Image(values[: np.prod(shape)].reshape(shape[: len(axes)]).astype("u2"), axes, roles)

    def write(self, file: IO[bytes], image: Image) -> None:
        if image.dtype == np.uint8:
            super().write(file, image)
            return
        height, width = image.shape
        file.write(f"P{6 if image.has_colour else 5}\n{width} {height}\n65535\n".encode())
        file.write(image.to_array().astype(">u2").tobytes())


class Pbm(Pnm):
    write: Any = Format.write  # One bit is too few for a result.
