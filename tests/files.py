"""Files for the commands to work on."""

import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from tests.images import thermal_pair


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)


def save_pairs(pattern_a, pattern_b, names):
    for shift, name in enumerate(names):
        for pattern, image in zip((pattern_a, pattern_b), thermal_pair(), strict=True):
            save(pattern.format(name), np.roll(image, 9 * shift, axis=1))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def save_dng(path, light, neutral=(0.5, 1, 0.8), orientation=1, model="Box", exposure=1.0):
    """Write what a camera with sRGB's primaries, and `neutral` as its gains, makes of `light`."""
    rows, columns = np.indices(light.shape[:2])
    mosaic = (light * neutral)[rows, columns, rows % 2 + columns % 2] * exposure
    from_xyz = np.array(
        [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
    )

    def fractions(values):
        return [part for value in np.ravel(values) for part in (round(value * 10_000), 10_000)]

    camera = [
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (271, "s", 0, "Maker"),
        (272, "s", 0, model),
        (274, "H", 1, orientation),
        (315, "s", 0, "A. Person"),
        (50721, "2i", 9, fractions(from_xyz)),  # ColorMatrix1
        (50728, "2I", 3, fractions(neutral)),  # AsShotNeutral
    ]
    sensor = [
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, (0, 1, 1, 2)),  # CFAPattern
        (50714, "H", 1, 512),  # BlackLevel
        (50717, "H", 1, 16_383),  # WhiteLevel
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:  # As in cameras' files, the first page is a preview.
        preview = np.zeros((8, 8, 3), np.uint8)
        tiff.write(preview, subfiletype=1, subifds=1, extratags=camera, metadata=None)
        counts = np.uint16(np.rint(512 + mosaic * (16_383 - 512)))
        tiff.write(counts, photometric="cfa", extratags=sensor, metadata=None)


def save_czi(path, pixels, axes, xml="<ImageDocument/>"):
    """Write 16-bit planes. `axes` names those before Y and X; S is the scene."""

    def segment(kind, body):
        return struct.pack("<16sqq", kind, len(body), len(body)) + body

    content, entries = bytearray(544), []
    for index in np.ndindex(pixels.shape[:-2]):
        spans = [("X", 0, pixels.shape[-1]), ("Y", 0, pixels.shape[-2])]
        spans += [(axis, at, 1) for axis, at in zip(axes[::-1], index[::-1], strict=True)]
        entry = struct.pack("<2siqii6xi", b"DV", 1, len(content), 0, 0, len(spans))
        entry += b"".join(struct.pack("<4siifi", x.encode(), at, n, 0, n) for x, at, n in spans)
        plane = pixels[index].astype("<u2").tobytes()
        head = (struct.pack("<iiq", 0, 0, len(plane)) + entry).ljust(256, b"\0")
        content += segment(b"ZISRAWSUBBLOCK", head + plane)
        entries.append(entry)
    directory = len(content)
    content += segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    metadata = len(content)
    content += segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml.encode())
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, directory, metadata, 0, 0)
    content[:544] = segment(b"ZISRAWFILE", header.ljust(512, b"\0"))
    Path(path).write_bytes(content)
