"""The quality of `auto` on the research sets, with and without its sparse stage and added noise."""

import tempfile
import time

import numpy as np
from _common import DATA, grey, heading, row, run, source_paths
from auto import ENFUSE
from skimage.restoration import denoise_nl_means

import sparsefuse as sf
from sparsefuse.io._images import write_image
from sparsefuse.transforms._warp import warp

SETS = {
    "vifb": "qabf,ms_ssim,viff,nabf",
    "tno": "qabf,ms_ssim",
    "medical": "qabf,ms_ssim",
    "lytro": "qabf,q_y,q_cb",
    "focus-truth": "psnr",
}
SIGMA = 15


def scenes(name):
    for scene in sorted((DATA / name).iterdir()):
        truth = next(map(grey, scene.glob("truth.*")), None)
        yield [grey(path) for path in source_paths(scene)], truth


def noisy(image, seed):
    noise = np.random.default_rng(seed).normal(0, SIGMA, image.shape)
    return np.rint(image + noise).clip(0, 255).astype(np.uint8)


def means(name, fuse, metrics):
    """Always score against the clean sources. PSNR is capped at 52 dB."""
    scores = [sf.score(pair, fuse(pair), metrics, truth=truth) for pair, truth in scenes(name)]
    return {key: np.mean([min(each[key], 52) for each in scores]) for key in metrics.split(",")}


def ablate(name, metrics, label, spoil):
    full, plain = (
        means(name, lambda pair, on=on: sf.fuse(spoil(pair), sparse=on), metrics)
        for on in (True, False)
    )
    for key in full:
        row(name, label, key, f"{full[key]:.4f}", f"{plain[key]:.4f}")


def denoising(label, fuse):
    start = time.perf_counter()
    result = means(
        "focus-truth", lambda pair: fuse([noisy(x, i) for i, x in enumerate(pair)]), "psnr"
    )
    row(label, f"{result['psnr']:.2f}", time.perf_counter() - start)


def by_non_local_means(pair):
    settings = {"patch_size": 5, "patch_distance": 6, "h": 0.8 * SIGMA, "sigma": SIGMA}
    cleaned = [denoise_nl_means(np.float32(x), preserve_range=True, **settings) for x in pair]
    return sf.fuse([np.rint(x).astype(np.uint8) for x in cleaned], n_threads=1)


def real_stack(name):
    """Both programs get the same aligned frames, cropped to what all of them cover."""
    frames = list(map(sf.read_image, source_paths(f"stacks/{name}")))
    frames = [
        np.uint8(np.rint(warp(each, matrix, each.shape[:2])[0]).clip(0, 255))[80:-80, 80:-80]
        for each, matrix in zip(frames, sf.register(frames).matrices, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        *paths, theirs = (f"{folder}/{index}.tif" for index in range(len(frames) + 1))
        list(map(write_image, paths, frames, strict=True))
        run("-o", theirs, *paths, program=ENFUSE)
        results = sf.fuse(frames, align=False), sf.read_image(theirs)[..., :3]
    lumas = np.array([*frames, *results]) @ np.float32([0.299, 0.587, 0.114])
    low, high = lumas[:-2].min(axis=0) - 8, lumas[:-2].max(axis=0) + 8
    overshoots = [f"{np.mean((each < low) | (each > high)):.2%}" for each in lumas[-2:]]
    row(name, *(sf.score(frames, each, "qabf")["qabf"] for each in results), *overshoots)


if __name__ == "__main__":
    heading("Set", "Sources", "Metric", "`auto`", "Without the sparse stage")
    for name, metrics in SETS.items():
        ablate(name, metrics, "clean", lambda pair: pair)
    for name in "vifb", "focus-truth":
        ablate(name, SETS[name], "the first noisy", lambda pair: [noisy(pair[0], 0), pair[1]])
    heading("Both sources noisy, one thread", "PSNR", "s for the set")
    denoising("`--denoise`", lambda pair: sf.fuse(pair, denoise=True, n_threads=1))
    denoising("non-local means at the true sigma, then `auto`", by_non_local_means)
    heading("Stack", "qabf", "enfuse's", "Overshoot", "enfuse's")
    for name in "pcb", "amber-insect":
        real_stack(name)
