"""The speed of `auto` on two cores, and of the whole command beside enfuse."""

import tempfile
from pathlib import Path

from _common import best_times, enlarged, grey, heading, row, run, source_paths
from PIL import Image

import sparsefuse as sf

ENFUSE = [
    "enfuse",
    "--exposure-weight=0",
    "--saturation-weight=0",
    "--contrast-weight=1",
    "--hard-mask",
]


def against_enfuse(label, paths, folder, repeats):
    ours = min(run("fuse", *paths, "-o", folder / "ours.jpg", "--no-align") for _ in range(repeats))
    theirs = min(run("-o", folder / "theirs.jpg", *paths, program=ENFUSE) for _ in range(repeats))
    row(label, *ours, *theirs, theirs[0] / ours[0])


if __name__ == "__main__":
    thermal = [enlarged(grey(path), 512, 640) for path in source_paths("tno/09")]
    photographs = [enlarged(sf.read_image(path), 4000, 6000) for path in source_paths("lytro/05")]
    heading("Library", "Result")
    row(
        "640x512 infrared pair, frames a second",
        1 / best_times(lambda: sf.fuse(thermal), repeats=20)[0],
    )
    row("24-megapixel colour focus pair, s", *best_times(lambda: sf.fuse(photographs), repeats=1))

    heading("Command", "s", "Peak MB", "enfuse, s", "Its peak MB", "Speed-up")
    frames = source_paths("stacks/pcb")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        against_enfuse("7 frames of 3 megapixels", frames, folder, 2)
        for index, path in enumerate(frames):
            Image.fromarray(enlarged(sf.read_image(path), 3000, 4000)).save(
                folder / f"{index}.jpg", quality=92
            )
        against_enfuse(
            "20 frames of 12 megapixels", [folder / f"{i % 7}.jpg" for i in range(20)], folder, 1
        )
