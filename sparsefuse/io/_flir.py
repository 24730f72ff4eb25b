"""FLIR's file of records, as it lies in a JPEG. exiftool's page of FLIR tags has the layout."""

import io
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import JpegImagePlugin, PngImagePlugin

from sparsefuse.image import Image
from sparsefuse.image._image import Framing
from sparsefuse.io._format import Limits
from sparsefuse.io._planck import Radiometry
from sparsefuse.io.formats._jpeg import decoded

SEGMENT = b"FLIR\0"
MAX_PIXELS = 2**25  # Far over any thermal camera's, so that a damaged size takes no memory
_THERMAL, _PHOTOGRAPH, _CAMERA, _FRAMING = 0x01, 0x0E, 0x20, 0x2A
_ENTRY = "H10xII8xI"  # Kind, start, length, CRC-32
_CONSTANTS = "32x6f4xf24x3f12x5f16xf624xif"  # In the order of `Radiometry`
_ZOOM = "876xf"  # Undocumented; a T640's matches its preview, and other cameras have 1 there.
_PICTURE_HEADER = 32
_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"


class Shot(NamedTuple):
    counts: NDArray[np.uint16]
    radiometry: Radiometry | None = None
    photograph: Image | None = None
    framing: Framing | None = None


def read_flir(segments: Sequence[bytes], limits: Limits) -> Shot | None:
    """Return None if the records hold no thermal image, as in a FLIR camera's plain photographs."""
    records = _records(_joined(segments))
    if _THERMAL not in records:
        return None
    counts = _counts(records[_THERMAL], limits)
    radiometry = _radiometry(records[_CAMERA]) if _CAMERA in records else None
    photograph = _photograph(records.get(_PHOTOGRAPH, b"")[_PICTURE_HEADER:], limits)
    if photograph is None or _FRAMING not in records:
        return Shot(counts, radiometry, photograph)
    return Shot(counts, radiometry, photograph, _framing(records, photograph, counts.shape[1]))


def _damaged(part: str) -> ValueError:
    return ValueError(f"it is truncated or damaged (in FLIR's {part})")


def _unpacked(layout: str, content: bytes, part: str, start: int = 0) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(layout, content, start)
    except struct.error:
        raise _damaged(part) from None


def _joined(segments: Sequence[bytes]) -> bytes:
    """Each segment has its own number, and the last one's."""
    numbers = [tuple(each[6:8]) for each in segments]
    if numbers != [(index, len(segments) - 1) for index in range(len(segments))]:
        raise _damaged("segments")
    return b"".join(each[8:] for each in segments)


def _records(content: bytes) -> dict[int, bytes]:
    # The version is from 100 to 199, which shows the byte order.
    order = ">" if content[20:23] == bytes(3) else "<"
    magic, version, first, count = _unpacked(order + "4s16x3I", content, "header")
    if magic != b"FFF\0" or version not in range(100, 200):
        raise _damaged("header")
    records = {}
    for index in range(count):
        kind, start, length, crc = _unpacked(order + _ENTRY, content, "index", first + 32 * index)
        if kind in (_THERMAL, _PHOTOGRAPH, _CAMERA, _FRAMING) and kind not in records:
            records[kind] = record = content[start : start + length]
            if len(record) < length or crc not in (0, zlib.crc32(record)):  # Not all write one.
                raise _damaged("records")
    return records


def _order(record: bytes) -> str:
    """A record starts with its bytes per pixel, in a byte order of its own."""
    return ">" if record[:1] == b"\0" else "<"


def _counts(record: bytes, limits: Limits) -> NDArray[np.uint16]:
    width, height = _unpacked(_order(record) + "2x2H", record, "thermal image")
    limits.check(width * height, MAX_PIXELS)
    content = record[_PICTURE_HEADER:]
    if content.startswith(_PNG):
        png = PngImagePlugin.PngImageFile(io.BytesIO(content))
        if (png.size, png.mode) != ((width, height), "I;16"):
            raise _damaged("thermal image")
        # Most cameras, but not all, swap the bytes. The wrong way round is far rougher.
        return min((counts := np.array(png)).byteswap(), counts, key=_roughness)
    if 0 < 2 * width * height == len(content):
        return np.frombuffer(content, _order(record) + "u2").reshape(height, width).astype("u2")
    if content.startswith(_JPEG):
        raise ValueError("its thermal image is compressed as JPEG-LS, which is not supported")
    raise _damaged("thermal image")


def _roughness(counts: NDArray[np.uint16]) -> int:
    return int(np.abs(np.diff(counts.ravel().astype(np.int32))).sum())


def _radiometry(record: bytes) -> Radiometry | None:
    found = Radiometry(*_unpacked(_order(record) + _CONSTANTS, record, "calibration"))
    if found.humidity > 2:  # Some cameras write per cent.
        found = found._replace(humidity=found.humidity / 100)
    return found if found.is_usable else None


def _photograph(content: bytes, limits: Limits) -> Image | None:
    if content.startswith(_JPEG):
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        limits.check(header.width * header.height, MAX_PIXELS)
        return decoded(content, header)
    if not content.startswith(_PNG):
        return None
    png = PngImagePlugin.PngImageFile(io.BytesIO(content))
    limits.check(png.width * png.height, MAX_PIXELS)
    # Its channels are Y, Cb and Cr, though it calls them R, G and B.
    picture = PIL.Image.merge("YCbCr", png.convert("RGB").split()).convert("RGB")
    return Image(np.array(picture), "YXS", "RGB")


def _framing(records: dict[int, bytes], photograph: Image, thermal_width: int) -> Framing | None:
    """The camera gives the photograph's width over that of the part which was on its screen."""
    ratio, right, down = _unpacked(_order(records[_THERMAL]) + "f2h", records[_FRAMING], "framing")
    height, width = photograph.shape
    if not (0.25 < ratio < 20 and abs(right) < width / 2 and abs(down) < height / 2):
        return None
    camera = records.get(_CAMERA, b"").ljust(struct.calcsize(_ZOOM), b"\0")
    (zoom,) = struct.unpack_from(_order(camera) + _ZOOM, camera)
    return Framing((zoom if 1 < zoom <= 16 else 1) * width / ratio / thermal_width, right, down)
