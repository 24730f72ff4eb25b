"""Deep stacks, very large images, many pairs and video. Needs 20 GB of disk, in TMPDIR.

Name parts to run only those: stacks, large, batch, video.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from _common import best_times, enlarged, grey, heading, row, run, source_paths
from click.testing import CliRunner
from PIL import Image

import sparsefuse as sf
from sparsefuse._regions import Grid
from sparsefuse.cli import main
from sparsefuse.io._images import write_image


def write_stack(folder, count, height, width, suffix):
    """Each frame is sharp in a strip of its own. TIFFs are 16-bit."""
    folder.mkdir()
    near, far = (enlarged(sf.read_image(path), height, width) for path in source_paths("lytro/01"))
    if suffix == ".tif":
        near, far = near * np.uint16(251), far * np.uint16(251)
    for index in range(count):
        frame, strip = far.copy(), np.s_[:, index * width // count : (index + 1) * width // count]
        frame[strip] = near[strip]
        write_image(folder / f"{index}{suffix}", frame)


def stacks(folder):
    heading("Stack", "Frames", "Seconds", "Peak MB")
    for label, count, *layout in [
        ("6 MP, 16-bit RGB TIFF", 10, 2000, 3000, ".tif"),
        ("6 MP, 16-bit RGB TIFF", 40, 2000, 3000, ".tif"),
        ("6 MP JPEG", 10, 2000, 3000, ".jpg"),
        ("6 MP JPEG", 40, 2000, 3000, ".jpg"),
        ("24 MP, 16-bit RGB TIFF", 50, 4000, 6000, ".tif"),
        ("24 MP JPEG", 200, 4000, 6000, ".jpg"),
    ]:
        write_stack(folder / "stack", count, *layout)
        row(label, count, *run("fuse", folder / "stack", "-o", folder / "out.tif", "--overwrite"))
        shutil.rmtree(folder / "stack")


def write_tiled(path, image, side):
    """Mirror an image out to a tiled TIFF, without ever holding it."""
    rows, columns = (np.pad(np.arange(n), (0, side), "symmetric") for n in image.shape[:2])
    places = Grid.regular((side, side), (512, 512)).regions()
    tiles = (image[rows[down]][:, columns[across]] for down, across in places)
    shape = (side, side, *image.shape[2:])
    tifffile.imwrite(path, tiles, shape=shape, dtype=image.dtype, tile=(512, 512), bigtiff=True)


def large(folder):
    heading("Tiled TIFF pair", "ns a pixel at 2000²", "at 20 000²", "Ratio", "Seconds", "Peak MB")
    for label, scene, read in [
        ("infrared, grey", "tno/01", grey),
        ("focus, RGB", "lytro/01", sf.read_image),
    ]:
        paths, times = [folder / "a.tif", folder / "b.tif"], []
        command = ["fuse", *map(str, paths), "-o", str(folder / "out.tif")]
        for side in 2000, 20_000:
            for path, source in zip(paths, source_paths(scene), strict=True):
                write_tiled(path, read(source), side)
            os.sync()
            if side == 2000:  # In this process, or starting up would be most of it.
                (seconds,) = best_times(lambda: quietly(command))  # noqa: B023
            else:
                seconds, peak = run(*command)
            times.append(seconds / side**2 * 1e9)
        row(label, *times, times[1] / times[0], seconds, peak)


def quietly(command):
    CliRunner().invoke(main, command, catch_exceptions=False)


def moving_pairs(count):
    pair = [enlarged(sf.read_image(path), 512, 640 + count) for path in source_paths("vifb/labMan")]
    return ([each[:, index : index + 640].copy() for each in pair] for index in range(count))


def batch(folder, count=1000):
    for side in "ab":
        (folder / side).mkdir()
    for index, pair in enumerate(moving_pairs(count)):
        for side, image in zip("ab", pair, strict=True):
            write_image(folder / side / f"{index}.png", image)
    os.sync()
    start = time.perf_counter()
    for index in range(count):
        pair = [np.asarray(Image.open(folder / side / f"{index}.png")) for side in "ab"]
        fused = sf.fuse(pair, task="infrared", n_threads=1)
        imagecodecs.png_encode(fused, level=1, filter=imagecodecs.PNG.FILTER.PAETH, strategy=3)
    loop, cores = time.perf_counter() - start, len(os.sched_getaffinity(0))
    seconds, peak = run("batch", folder / "a", folder / "b", "-o", folder / "out")
    heading("Pairs of 640x512", "`batch`, s", "A plain loop, s", "Cores", "Ratio", "Peak MB")
    row(count, seconds, loop, cores, seconds / (loop / cores), peak)


def video(folder, count=200):
    moments = [[grey_of(ir) + np.uint16(7000), vis] for ir, vis in moving_pairs(count)]
    stream = sf.StreamFuser()
    steady, plain = best_times(
        lambda: list(map(stream.fuse, moments)), lambda: list(map(sf.fuse, moments)), repeats=1
    )
    heading("Raw 640x512 pairs", "`StreamFuser`, frames a second", "`fuse`")
    row(count, count / steady, count / plain)


def grey_of(image):
    return np.atleast_3d(image)[..., 0]


if __name__ == "__main__":
    parts = {each.__name__: each for each in (stacks, large, batch, video)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
