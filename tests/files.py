"""Files for the commands to work on."""

from pathlib import Path

import numpy as np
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
