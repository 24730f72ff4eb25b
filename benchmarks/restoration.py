"""Denoising and inpainting against scikit-image, OpenCV and SPAMS: PSNR, and time over ours.

Usage: python benchmarks/restoration.py [denoising] [inpainting] [memory]
"""

import functools
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from _common import DATA, best_times, enlarged, heading, load_spams, row, run, spams_omp
from skimage import data, restoration
from skimage.metrics import peak_signal_noise_ratio
from threadpoolctl import threadpool_limits

import sparsefuse as sf

SIGMA = 25


def pictures():
    grey = {x.stem.title(): sf.read_image(x) for x in sorted((DATA / "denoising").glob("*.png"))}
    return grey | {"Coffee, colour": data.coffee()}


def to_bytes(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def channel_axis(image):
    return -1 if image.ndim == 3 else None


def skimage_means(noisy, n_threads):
    """With the settings of scikit-image's own example."""
    settings = {"patch_size": 5, "patch_distance": 6, "h": 0.6 * SIGMA, "sigma": SIGMA}
    return restoration.denoise_nl_means(noisy, **settings, channel_axis=channel_axis(noisy))


def opencv_means(noisy, n_threads):
    """It takes only bytes. The strengths are the best multiples of 0.1 sigma on these pictures."""
    return cv2.fastNlMeansDenoising(to_bytes(noisy), h=(0.9 if noisy.ndim == 2 else 0.8) * SIGMA)


def spams_pipeline(noisy, n_threads):
    """Learn from the DCT under the paper's error bound, code all patches, and blend."""
    patches = sf.extract_patches(noisy, channel_axis=(axis := channel_axis(noisy)))
    channels = patches.reshape(len(patches), 64, -1)
    means = channels.mean(axis=1, keepdims=True)
    channels -= means
    bound = (1.08 if axis else 1.15) * SIGMA * patches.shape[1] ** 0.5
    start = np.float32(np.kron(sf.dct_dictionary(), np.eye(channels.shape[2])))
    sample = np.random.default_rng(0).permutation(patches)[:40_000]
    learning = {"mode": 4, "lambda1": bound**2, "iter": 200, "batchsize": 512, "verbose": False}
    atoms = load_spams().trainDL(sample.T, D=start.T, numThreads=n_threads, **learning).T
    fits = spams_omp(patches, atoms, 32, n_threads, bound).T @ atoms
    fits = (fits.reshape(channels.shape) + means).reshape(patches.shape)
    weight = 30 / SIGMA / 64
    return (sf.merge_patches(fits, noisy.shape, channel_axis=axis) + weight * noisy) / (1 + weight)


DENOISERS = {
    "Ours": lambda noisy, n_threads: sf.denoise(noisy, SIGMA, n_threads=n_threads),
    "Sigma estimated": lambda noisy, n_threads: sf.denoise(noisy, n_threads=n_threads),
    "SPAMS": spams_pipeline,
    "scikit-image NL-means": skimage_means,
    "OpenCV NL-means": opencv_means,
}
INPAINTERS = {
    "Ours": lambda image, mask, n_threads: sf.inpaint(image, mask, n_threads=n_threads),
    "scikit-image biharmonic": lambda image, mask, _: (
        255 * restoration.inpaint_biharmonic(image, mask, channel_axis=channel_axis(image))
    ),
    "OpenCV Telea": lambda image, mask, _: cv2.inpaint(image, np.uint8(mask), 3, cv2.INPAINT_TELEA),
    "OpenCV Navier-Stokes": lambda image, mask, _: cv2.inpaint(
        image, np.uint8(mask), 3, cv2.INPAINT_NS
    ),
}


def losses(shape):
    chances, text = np.random.default_rng(0).random(shape), np.zeros(shape, np.uint8)
    for y in range(20, shape[0], 34):
        cv2.putText(
            text, "The quick brown fox jumps over the lazy dog", (y % 17, y), 0, 0.8, 255, 2
        )
    holes = np.logical_and.outer(*((np.arange(side) + 50) % 80 < 24 for side in shape))
    return {"50%": chances < 0.5, "80%": chances < 0.8, "text": text > 127, "24 px holes": holes}


def compare(labels, truth, methods, arguments, n_threads, repeats):
    results = {}

    def call(name):
        results[name] = methods[name](*arguments, n_threads)

    cv2.setNumThreads(n_threads)
    with threadpool_limits(1):  # SPAMS starts threads of its own.
        times = best_times(*(functools.partial(call, x) for x in methods), repeats=repeats)
    scores = [peak_signal_noise_ratio(truth, to_bytes(results[x])) for x in methods]
    costs = [f"{times[0]:.2f} s", *(f"{each / times[0]:.2f}x" for each in times[1:])]
    row(*labels, *(f"{score:.2f} dB, {cost}" for score, cost in zip(scores, costs, strict=True)))


def denoising():
    # On a busy machine, two spinning threads stall SPAMS for minutes.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    load_spams()
    heading("Image", "Threads", *DENOISERS)
    for name, truth in pictures().items():
        noisy = np.float32(np.random.default_rng(0).normal(truth, SIGMA))
        for n_threads in 1, 2:
            compare([name, n_threads], truth, DENOISERS, [noisy], n_threads, 2)


def inpainting():
    """On one thread, which is all that the peers use."""
    heading("Image", "Missing", *INPAINTERS)
    for name, picture in pictures().items():
        top, left = ((side - 256) // 2 for side in picture.shape[:2])
        truth = picture[top : top + 256, left : left + 256]
        for loss, mask in losses(truth.shape[:2]).items():
            (damaged := truth.copy())[mask] = 0
            compare([name, loss], truth, INPAINTERS, [damaged, mask], 1, 1)


def memory():
    heading("Command, on 24 MP of colour", "Seconds", "Peak MB")
    truth, rng = enlarged(data.coffee(), 4000, 6000), np.random.default_rng(0)
    (scratches := np.zeros(truth.shape[:2], np.uint8))[:, np.arange(6000) % 1500 < 4] = 255
    with tempfile.TemporaryDirectory() as folder:
        image, mask, output = (Path(folder, f"{name}.tif") for name in ("image", "mask", "output"))
        sf.write_image(
            image, to_bytes(truth + SIGMA * rng.standard_normal(truth.shape, np.float32))
        )
        row("denoise", *map(round, run("denoise", image, "-o", output)))
        sf.write_image(image, truth), sf.write_image(mask, scratches)
        row("inpaint", *map(round, run("inpaint", image, "--mask", mask, "-o", output)))


if __name__ == "__main__":
    for part in denoising, inpainting, memory:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
