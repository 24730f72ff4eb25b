"""The speed of `auto`, and of the whole default command beside enfuse and align_image_stack.

Usage: python benchmarks/auto.py [MEGAPIXELS [N_FRAMES]], for the synthetic stack's size
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from _common import best_times, enlarged, grey, heading, row, run, source_paths
from PIL import Image, ImageFilter

import sparsefuse as sf

ENFUSE = [
    "enfuse",
    "--exposure-weight=0",
    "--saturation-weight=0",
    "--contrast-weight=1",
    "--hard-mask",
]
ALIGN = ["align_image_stack", "-m", "--use-given-order"]  # -m fits each frame's scale.
N_THREADS = os.process_cpu_count()


def save_stack(folder, megapixels, n_frames):
    """A tilted subject on a rail: 3% of breathing in all, and a few pixels of play a frame."""
    height, width = (round(side * 1000 * (megapixels / 12) ** 0.5) for side in (3, 4))
    # Mirroring a small picture out would make a periodic subject, which the peer matches badly.
    sharp = Image.fromarray(sf.fuse(map(sf.read_image, source_paths("stacks/pcb"))))
    sharp = sharp.resize((width, height), Image.Resampling.LANCZOS)
    radii = 0, 1, 2, 4, 8, 16
    blurs = [np.asarray(sharp.filter(ImageFilter.GaussianBlur(x * width / 4000))) for x in radii]
    rng, paths = np.random.default_rng(0), []
    for index, focus in enumerate(np.linspace(0, 1, n_frames)):
        frame = np.empty((height, width, 3), np.uint8)
        defocus = radii[-1] * np.abs(np.linspace(0, 1, height) - focus)
        for y, place in enumerate(np.interp(defocus, radii, range(len(radii)))):
            at = min(int(place), len(radii) - 2)
            light = (at + 1 - place) * blurs[at][y] + (place - at) * blurs[at + 1][y]
            frame[y] = np.rint(light + rng.normal(0, 2, light.shape)).clip(0, 255)
        scale, turn = 0.99 - 0.03 * focus, rng.normal(0, 2e-4)
        x, y = (1 - scale) / 2 * np.array([width, height]) + rng.normal(0, width / 2000, 2)
        view = Image.fromarray(frame).transform(
            (width, height),
            Image.Transform.AFFINE,
            (scale, -turn, x, turn, scale, y),
            Image.Resampling.BICUBIC,
        )
        paths.append(folder / f"{index:03}.jpg")
        view.save(paths[-1], quality=92)
    return paths


def enfuse(paths, folder, aligns):
    def peer(program, *arguments):
        return run(*arguments, program=program, OMP_NUM_THREADS=str(N_THREADS))

    seconds = peak = 0
    if aligns:
        seconds, peak = peer(ALIGN, "-a", folder / "aligned", *paths)
        paths = sorted(folder.glob("aligned*.tif"))
    fusing = peer(ENFUSE, "-o", folder / "theirs.jpg", *paths)
    return seconds + fusing[0], max(peak, fusing[1])


def compare(label, paths, folder, aligns):
    arguments = "fuse", *paths, "-o", folder / "ours.jpg", "--overwrite", "--threads", N_THREADS
    ours = min(run(*arguments) for _ in range(3))  # The first may compile.
    theirs = min(enfuse(paths, folder, aligns) for _ in range(1 if aligns else 3))
    peer = "align_image_stack, enfuse" if aligns else "enfuse alone"
    row(label, *ours, peer, *theirs, theirs[0] / ours[0])


if __name__ == "__main__":
    megapixels = float(sys.argv[1]) if sys.argv[1:] else 12
    n_frames = int(sys.argv[2]) if sys.argv[2:] else 20
    thermal = [enlarged(grey(path), 512, 640) for path in source_paths("tno/09")]
    photographs = [enlarged(sf.read_image(path), 4000, 6000) for path in source_paths("lytro/05")]
    heading("Library", "Result")
    row(
        "640x512 infrared pair, frames a second",
        1 / best_times(lambda: sf.fuse(thermal), repeats=20)[0],
    )
    row("24-megapixel colour focus pair, s", *best_times(lambda: sf.fuse(photographs), repeats=1))

    heading(f"Command, {N_THREADS} threads", "s", "Peak MB", "Peer", "s", "Peak MB", "Speed-up")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare("pcb: 7 frames of 3 megapixels", source_paths("stacks/pcb"), folder, aligns=False)
        frames = save_stack(folder, megapixels, n_frames)
        compare(f"{n_frames} frames of {megapixels:g} megapixels", frames, folder, aligns=True)
