"""A 12-megapixel colour pair: reading, converting and writing beside the codecs; alignment."""

import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
from _common import best_times, enlarged, heading, row, source_paths
from PIL import Image

import sparsefuse as sf
from sparsefuse.cli import main
from sparsefuse.transforms._warp import warp

PAIR = [enlarged(sf.read_image(path), 3000, 4000) for path in source_paths("stacks/pcb")[2:4]]


def against_codecs(folder, suffix, **settings):
    """`average` across modalities does next to nothing between the conversions."""
    *paths, output = (f"{folder}/{name}.{suffix}" for name in "abf")
    for path, image in zip(paths, PAIR, strict=True):
        Image.fromarray(image).save(path, **settings)
    command = [
        "fuse",
        *paths,
        "-o",
        output,
        "-m",
        "average",
        "--task",
        "infrared",
        "--threads",
        "1",
    ]

    def codecs_alone():
        first, _ = map(imagecodecs.imread, paths)
        if suffix == "png":
            imagecodecs.png_encode(first, level=1, filter=imagecodecs.PNG.FILTER.PAETH, strategy=3)
        else:
            Image.fromarray(first).save(f"{folder}/theirs.jpg", **settings)

    ours, codecs = best_times(lambda: main(command, standalone_mode=False), codecs_alone, repeats=2)
    return suffix, ours, codecs, ours / codecs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            against_codecs(Path(folder), "png", compress_level=2),
            against_codecs(Path(folder), "jpg", quality=95, subsampling="4:4:4"),
        ]
    heading("Format, one thread", "`fuse -m average`, s", "Codecs alone, s", "Ratio")
    for cells in rows:
        row(*cells)
    matrix = np.array([[1.01, 0.01, -20], [-0.01, 1.01, 9], [0, 0, 1]])
    pair = [PAIR[0], warp(PAIR[0], matrix, (3000, 4000))[0]]
    aligned, plain = best_times(
        lambda: sf.fuse(pair, "average", task="focus", align=True),
        lambda: sf.fuse(pair, "average", task="focus", align=False),
        repeats=2,
    )
    heading("Two cores", "s")
    row("finding the warp, resampling and filling one frame", aligned - plain)
