"""Every research set with its task, and the ways in which users' copies of it differ."""

import itertools

import numpy as np

import sparsefuse as sf
from tests.images import luma

SETS = {
    "focus": "focus-truth gray-focus lytro lytro-triple lightfield-pairs lightfield-stacks stacks",
    "infrared": "maritime people tno unaligned vifb",
    "medical": "medical",
}


def crop(top, left, share):
    def cropped(image):
        height, width = (round(side * share) for side in image.shape[:2])
        y, x = round(top * (image.shape[0] - height)), round(left * (image.shape[1] - width))
        return image[y : y + height, x : x + width]

    return cropped


COPIES = {
    "as it is": lambda image: image,
    "mirrored": lambda image: image[:, ::-1],
    "upside down": lambda image: image[::-1],
    "turned": np.rot90,
    "grey": lambda image: np.rint(luma(image)).astype(image.dtype),
    "as RGB": lambda image: image if image.ndim == 3 else np.dstack([image] * 3),
    "middle 80%": crop(0.5, 0.5, 0.8),
    "top left 70%": crop(0, 0, 0.7),
    "bottom right 70%": crop(1, 1, 0.7),
}


def scenes(data):
    """Yield each scene's name, task and sources. Large ones are thinned, to save time."""
    for task, names in SETS.items():
        folders = (x for name in names.split() for x in sorted((data / name).iterdir()))
        for folder in filter(lambda each: each.is_dir(), folders):
            paths = [x for x in sorted(folder.iterdir()) if x.stem not in ("truth", "points")]
            sources = [sf.read_image(x) for x in paths if x.suffix != ".json"]
            step = max(len(sources[0]) // 512, 1)
            yield f"{folder.parent.name}/{folder.name}", task, [x[::step, ::step] for x in sources]


def cases(data):
    """Yield each scene in each copy; and any two frames of each stack, in a copy by turns."""
    for name, task, sources in scenes(data):
        for kind, copy in COPIES.items():
            yield f"{name}, {kind}", task, list(map(copy, sources))
        pairs = itertools.combinations(range(len(sources)), 2) if len(sources) > 2 else ()
        for (a, b), (kind, copy) in zip(pairs, itertools.cycle(COPIES.items())):
            yield f"{name}, frames {a} and {b}, {kind}", task, [copy(sources[a]), copy(sources[b])]


def exposed(image, stops):
    """Return the photograph as a camera would have taken it, that many stops brighter."""
    return np.rint(255 * np.minimum((image / 255) ** 2.2 * 2.0**stops, 1) ** (1 / 2.2)).astype("u1")
