"""Test images and ways to compare them."""

import functools

import numpy as np
from scipy import ndimage
from skimage import data

import sparsefuse as sf


@functools.cache
def photograph(colour=False):
    image = data.astronaut()[20:151, 140:289] if colour else data.camera()[90:221, 170:319]
    image = image.copy()
    image.flags.writeable = False
    return image


def focus_stack(truth, n_sources=2):
    """Return copies of `truth`, each sharp in one upright strip."""
    blurred = ndimage.gaussian_filter(truth, (2, 2, 0)[: truth.ndim])
    stack = [blurred.copy() for _ in range(n_sources)]
    for image, strip in zip(stack, np.array_split(range(truth.shape[1]), n_sources), strict=True):
        image[:, strip] = truth[:, strip]
    return stack


def thermal_pair():
    """Return a noisy infrared view of a hot square, and a visible one with sky over texture."""
    rng = np.random.default_rng(0)
    infrared = rng.normal(50, 1, (128, 128))
    infrared[72:112, 40:88] = 240
    visible = data.grass()[:128, :128] * 0.4 + 30
    visible[:56] = rng.normal(170, 1, (56, 128))
    return np.rint(infrared).astype(np.uint8), np.rint(visible).astype(np.uint8)


def scene(task, shape):
    """Return two sources of any size, in colour where the task has it."""
    padding = [(0, max(side - 512, 0)) for side in shape]
    grey, colour = (
        np.pad(image, (*padding, (0, 0))[: image.ndim], "symmetric")[: shape[0], : shape[1]]
        for image in (data.camera(), data.astronaut())
    )
    return focus_stack(colour) if task == "focus" else [grey, colour]


TILEABLE = {
    "auto": {},
    "itfsae": {"n_steps": 10, "stride": 3},
    "itfsae-paper": {"n_steps": 10, "stride": 5},
    "sr": {"max_error": 40, "stride": 3},
    "lp-sr": {"levels": 2, "max_error": 40},
    **{name: {} for name in ("laplacian", "ratio", "gff", "average")},
    **{name: {} for name in ("refined-densefuse", "densefuse-add", "densefuse-l1")},
}
"""With options that make them quick."""


def read_scene(folder):
    return [sf.read_image(path) for path in sorted(folder.iterdir()) if path.stem != "truth"]


def read_truth(folder):
    return sf.read_image(next(folder.glob("truth.*")))


def luma(image):
    return image @ [0.299, 0.587, 0.114] if image.ndim == 3 else image.astype(float)


def psnr(image, truth):
    return 10 * np.log10(255**2 / max(np.mean((image - truth.astype(float)) ** 2), 1e-12))


def largest_difference(left, right):
    assert left.shape == right.shape
    return np.abs(left.astype(float) - right).max()


def centred_patches(image, stride=2):
    patches = sf.extract_patches(image / np.float32(255), 8, stride)
    return patches - patches.mean(axis=1, keepdims=True)


def relative_residual(signals, dictionary):
    residuals = signals - sf.omp(signals, dictionary) @ dictionary
    return np.linalg.norm(residuals) / np.linalg.norm(signals)
