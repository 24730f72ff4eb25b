"""Radiometric JPEGs, built from the layout on exiftool's pages of FLIR and DJI tags."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

R1, R2, B, F, OFFSET = 16_000.0, 0.0145, 1420.0, 1.0, -4000
SERIAL = b"SN-90210-XYZ"


def counts_of(celsius):
    """Planck's law: what the sensor gives for a black body with nothing in between."""
    return np.uint16(np.rint(R1 / (R2 * (np.exp(B / (celsius + 273.15)) - F)) - OFFSET))


def encoded(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def camera_record(order, emissivity=1, distance=0, window=1, humidity=0.5, r1=R1, zoom=1):
    record = bytearray(2476)
    floats = {32: emissivity, 36: distance, 40: 283.15, 44: 303.15, 48: 298.15, 52: window}
    floats |= {60: humidity, 88: r1, 92: B, 96: F, 148: 253.15, 780: R2, 876: zoom}
    floats |= {112: 0.006569, 116: 0.01262, 120: -0.002276, 124: -0.00667, 128: 1.9}
    for start, value in floats.items():
        struct.pack_into(order + "f", record, start, value)
    struct.pack_into(order + "H", record, 0, 2)
    struct.pack_into(order + "i", record, 776, OFFSET)
    record[260 : 260 + len(SERIAL)] = SERIAL
    return bytes(record)


def flir_records(counts, photograph=None, framing=None, storage="swapped", order="<", **camera):
    def picture(pixels, content):
        return struct.pack(order + "3H26x", 2, *pixels.shape[1::-1]) + content

    thermal = counts.astype(order + "u2").tobytes()
    if storage != "bare":
        thermal = encoded(counts.byteswap() if storage == "swapped" else counts, "PNG")
    records = {0x20: camera_record(order, **camera), 0x01: picture(counts, thermal)}
    if photograph is not None:
        records[0x0E] = picture(photograph, encoded(photograph, "JPEG", quality=98))
    if framing:
        records[0x2A] = struct.pack(order + "f2h88x", *framing)
    return records


def flir_jpeg(records, order=">", has_checksums=True, orientation=1, segment=65_000):
    start, index = 512, b""
    for kind, record in records.items():
        crc = zlib.crc32(record) * has_checksums
        index += struct.pack(order + "2H7I", kind, 3, 100, 1, start, len(record), 0, 0, crc)
        start += len(record)
    header = struct.pack(order + "4s16x3I32x", b"FFF", 100, 64, 14)
    content = header + index.ljust(14 * 32, b"\0") + b"".join(records.values())
    parts = [content[at : at + segment] for at in range(0, len(content), segment)]
    bodies = [b"FLIR\0\1" + bytes([at, len(parts) - 1]) + x for at, x in enumerate(parts)]
    return _jpeg((24, 32), "FLIR Systems AB", [(0xE1, x) for x in bodies], orientation)


def save_flir(path, celsius, photograph=None, framing=None, orientation=1, **camera):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    records = flir_records(counts_of(celsius), photograph, framing, **camera)
    Path(path).write_bytes(flir_jpeg(records, orientation=orientation))


def dji_jpeg(counts, enlarged=1, make="DJI"):
    content = counts.astype("<u2").tobytes()
    parts = [(0xE3, content[at : at + 4000]) for at in range(0, len(content), 4000)]
    return _jpeg(np.multiply(counts.shape, enlarged), make, parts)


def _jpeg(shape, make, segments, orientation=1):
    """The preview is plain magenta."""
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: make, ExifTags.Base.Orientation: orientation})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.BodySerialNumber: SERIAL.decode()}
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (49.0, 1.0, 2.0)}
    preview = encoded(np.full((*shape, 3), (255, 0, 255), np.uint8), "JPEG", exif=exif)
    extra = b"".join(struct.pack(">2BH", 255, kind, len(x) + 2) + x for kind, x in segments)
    tables = preview.index(b"\xff\xdb\x00\x43")
    return preview[:tables] + extra + preview[tables:]
