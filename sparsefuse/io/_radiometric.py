"""Radiometric JPEGs: a coloured preview, with what the sensors gave hidden in its header."""

import io
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags
from PIL.JpegImagePlugin import JpegImageFile

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse.image import Image, Metadata
from sparsefuse.image._image import CELSIUS, COUNTS, Framing
from sparsefuse.io._exif import described, turning
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._flir import MAX_PIXELS, SEGMENT, Shot, read_flir
from sparsefuse.io._format import Limits
from sparsefuse.io._planck import ZERO_CELSIUS, Radiometry
from sparsefuse.io.formats._jpeg import decoded

_DJI_MAX_SIDE = 1280  # Of a preview; their photographs are larger.


def read_temperatures(
    path: FilePath, *, emissivity: float | None = None, reflected_temperature: float | None = None
) -> NDArray[np.float32]:
    """Return a radiometric JPEG's thermal image in °C, upright, at the sensor's size.

    It takes FLIR's constants and the settings from the file, but for an `emissivity` (up to 1) or
    `reflected_temperature` (°C) given here. A pixel that these cannot explain is NaN. A file with
    no public calibration is a ValueError; `open_images` gives its counts.
    """
    changes = {}
    if emissivity is not None:
        changes["emissivity"] = _checks.positive(emissivity, "emissivity")
        if emissivity > 1:
            raise OptionError(f"emissivity must be at most 1, got {emissivity!r}")
    if reflected_temperature is not None:
        changes["reflected"] = reflected_temperature + ZERO_CELSIUS
        if not 0 < changes["reflected"] < math.inf:
            raise OptionError(f"reflected_temperature must be in °C, got {reflected_temperature!r}")
    if not (images := read_radiometric(Path(path), Limits(), **changes)):
        raise ValueError(f"{path} is not a radiometric JPEG from a FLIR or DJI camera")
    if images[0].metadata.thermal_unit != CELSIUS:
        raise ValueError(
            f"{path} has no public calibration, so gives no temperatures; "
            "sparsefuse.open_images(path)[0] has its counts"
        )
    return np.ascontiguousarray(images[0].to_array())


def is_radiometric(path: Path) -> bool:
    """Tell from the header alone."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(3) != b"\xff\xd8\xff":
            return False
        file.seek(0)
        header = JpegImageFile(file)
        return bool(_flir_segments(header) or _dji_segments(header))


def read_radiometric(path: Path, limits: Limits, **settings: float) -> list[Image]:
    """Return the thermal image and any photograph; or nothing, for any other kind of file."""
    with reading(path):
        if not is_radiometric(path):
            return []
        header = JpegImageFile(io.BytesIO(content := path.read_bytes()))
        limits.check(header.width * header.height, MAX_PIXELS)
        decoded(content, header)  # It comes last, so shows whether the file is whole.
        segments = _flir_segments(header)
        if not (shot := read_flir(segments, limits) if segments else _read_dji(header)):
            return []
        exif, info = header.getexif(), {"xmp": header.info.get("xmp")}
        thermal = _thermal(shot.counts, shot.radiometry and shot.radiometry._replace(**settings))
        images = [described(thermal, exif, info).replace(path=path, name=str(path))]
        if shot.photograph:  # It has no path, so that `--range FILE=` names the thermal image.
            photograph = described(shot.photograph, exif, info)
            framing = shot.framing and _turned(shot.framing, *turning(exif))
            metadata = photograph.metadata._replace(framing=framing)
            images.append(photograph.replace(metadata=metadata, name=f"the photograph in {path}"))
        return images


def _thermal(counts: NDArray[np.uint16], radiometry: Radiometry | None) -> Image:
    if radiometry is None:
        return Image(counts, metadata=Metadata(thermal_unit=COUNTS))
    if np.isnan(celsius := radiometry.celsius(counts)).all():
        raise ValueError("its calibration and settings give no temperature for any pixel")
    coldest = radiometry.coldest - ZERO_CELSIUS
    return Image(celsius, metadata=Metadata(thermal_unit=CELSIUS, coldest=coldest))


def _turned(framing: Framing, down: int, across: int, is_transposed: bool) -> Framing:
    offset = across * framing.right, down * framing.down
    return Framing(framing.scale, *(offset[::-1] if is_transposed else offset))


def _flir_segments(header: JpegImageFile) -> list[bytes]:
    return [x for kind, x in header.applist if kind == "APP1" and x.startswith(SEGMENT)]


def _dji_segments(header: JpegImageFile) -> list[bytes]:
    segments = [x for kind, x in header.applist if kind == "APP3"]
    if not segments or max(header.size) > _DJI_MAX_SIDE:
        return []
    return segments if str(header.getexif().get(ExifTags.Base.Make)).startswith("DJI") else []


def _read_dji(header: JpegImageFile) -> Shot:
    """The counts are bare, at the size of the preview or, if that was enlarged, at half of it."""
    content = b"".join(_dji_segments(header))
    for shape in (header.height, header.width), (header.height // 2, header.width // 2):
        if len(content) == 2 * math.prod(shape):
            return Shot(np.frombuffer(content, "<u2").reshape(shape).astype(np.uint16))
    raise ValueError("it is truncated, damaged or resized (DJI's thermal data does not fit it)")
