"""Where fusion's speed could fall away: small pairs, video, a large pair, ten times the pixels."""

import functools
import itertools

import cv2
import numpy as np
from _common import best_times, enlarged, grey, heading, row, source_paths
from _peers import PEERS
from threadpoolctl import threadpool_limits

import sparsefuse as sf

SMALL_PAIRS = {
    "infrared, grey": "tno/02",
    "infrared, colour": "vifb/walking2",
    "infrared, colour, with a border": "vifb/carLight",
    "medical, grey": "medical/ct-16012",
    "medical, colour": "medical/spect-9026",
    "focus, grey": "gray-focus/lab",
    "focus, colour": "lytro/05",
}
SMALL, TEN_TIMES = (487, 643), (1541, 2033)
mertens = PEERS["auto"][1]


def pair_of(scene, shape=None, read=sf.read_image):
    return [enlarged(x, *shape) if shape else x for x in map(read, source_paths(scene))]


def against_mertens(label, scene):
    pair, greys = pair_of(scene), pair_of(scene, read=grey)
    has_colour = any(each.ndim == 3 for each in pair)
    alike = [np.dstack([x] * 3) if has_colour and x.ndim == 2 else x for x in pair]
    ours, *theirs = best_times(
        lambda: sf.fuse(pair, n_threads=1),
        lambda: mertens(alike),
        lambda: mertens(greys),
        repeats=20,
    )
    row(label, "{1}x{0}".format(*pair[0].shape), 1000 * ours, *(ours / each for each in theirs))


def frame_rates():
    """The camera stands still, and each frame has noise of its own."""
    rng, scene, shape = np.random.default_rng(0), "vifb/walking2", (512, 640)
    pair = pair_of(scene, shape, grey)[0], pair_of(scene, shape)[1]
    frames = itertools.cycle(
        [[np.uint8(np.clip(x + rng.normal(0.5, 1, x.shape), 0, 255)) for x in pair] for _ in "abc"]
    )
    stream = sf.StreamFuser(n_threads=2)
    return 1 / best_times(
        lambda: sf.fuse(next(frames), n_threads=2), lambda: stream.fuse(next(frames)), repeats=60
    )


def growth(method):
    pairs = (pair_of("tno/02", shape, grey) for shape in (SMALL, TEN_TIMES))
    fuse = functools.partial(sf.fuse, method=method, task="infrared", n_threads=1)
    # Taking turns would leave the small pair a cold cache, which flatters the ratio.
    small, large = (
        best_times(functools.partial(fuse, x), repeats=n)[0]
        for x, n in zip(pairs, (9, 3), strict=True)
    )
    row(f"`{method}`", 1000 * small, 1000 * large, large / small)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        heading("`auto`, one thread", "Size", "ms", "Over Mertens", "Over Mertens on luma alone")
        for case in SMALL_PAIRS.items():
            against_mertens(*case)

        heading("`auto`, two threads", "Result")
        for name, rate in zip(("fuse", "StreamFuser"), frame_rates(), strict=True):
            row(f"`{name}`, thermal with colour, 640x512, frames a second", rate)
        large = pair_of("lytro/05", (3000, 4000))
        row("12-megapixel colour focus pair, s", *best_times(lambda: sf.fuse(large, n_threads=2)))

        heading("One thread", "ms at 643x487", "ms at 2033x1541", "Ratio")
        for method in "laplacian", "ratio", "gff", "gtf":
            growth(method)
