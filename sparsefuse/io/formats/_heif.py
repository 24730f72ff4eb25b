"""AVIF and HEIC. Pillow would read 10 and 12 bits as 8."""

import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import AvifImagePlugin, ExifTags

from sparsefuse._extras import require
from sparsefuse.image import Image
from sparsefuse.image._image import ROLES, sample_axes
from sparsefuse.image._profiles import profile_for_codes
from sparsefuse.io._exif import described, parsed
from sparsefuse.io._format import Format, Limits

_HDR_CURVES = {16: "PQ", 18: "HLG"}  # By their codes in ITU-T H.273


class Avif(Format):
    signature = rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])"

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        content = path.read_bytes()
        # Pillow gives the file's rotation and mirroring as an EXIF orientation.
        header, facts = (
            AvifImagePlugin.AvifImageFile(io.BytesIO(content)),
            imagecodecs.avif_info(content),
        )
        limits.check(header.width * header.height * header.n_frames)
        frames, codes = imagecodecs.avif_decode(content), (facts["primaries"], facts["transfer"])
        for pixels in frames if header.n_frames > 1 else [frames]:
            image = _full_scale(pixels, facts["bitspersample"])
            info = _with_profile(header.info, codes, image, path, limits)
            yield described(image, header.getexif(), info)


class Heic(Format):
    signature = rb"....ftyp(he[iv][cxms]|m[is]f1.{4,24}he[iv][cxms])"

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        require("pillow_heif", "heic")
        import pillow_heif

        file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        frames = [each for each in file if each.size == file.size]
        limits.check(len(frames) * file.size[0] * file.size[1])
        for frame in frames:
            pixels, nclx = np.array(frame), frame.info.get("nclx_profile", {})
            image = _full_scale(pixels, frame.info["bit_depth"])
            codes = nclx.get("color_primaries"), nclx.get("transfer_characteristics")
            exif = parsed(frame.info.get("exif"))
            exif[ExifTags.Base.Orientation] = 1  # libheif has turned it.
            yield described(image, exif, _with_profile(frame.info, codes, image, path, limits))


def _full_scale(pixels: NDArray[Any], n_bits: int) -> Image:
    """Stretch deep values over 16 bits, so that white stays white."""
    if n_bits > 8:
        pixels = (
            np.rint(np.linspace(0, 65535, 2**n_bits)).astype(np.uint16).take(pixels, mode="clip")
        )
    roles = ROLES[np.atleast_3d(pixels).shape[2] - 1]
    return Image(pixels, sample_axes(roles), roles)


def _with_profile(
    info: dict[Any, Any], codes: tuple[Any, Any], image: Image, path: Path, limits: Limits
) -> dict[Any, Any]:
    """Without an ICC profile, two codes name the primaries and the curve."""
    if info.get("icc_profile"):
        return info
    if codes[1] in _HDR_CURVES and limits.lead in (None, path):
        logging.getLogger("sparsefuse").warning(
            "%s is HDR (%s). Its values are fused as they are, so the result will look flat.",
            path,
            _HDR_CURVES[codes[1]],
        )
    return info | {"icc_profile": profile_for_codes(*codes, image.has_colour)}
