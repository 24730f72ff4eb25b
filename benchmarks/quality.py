"""The quality of `auto`: on pairs, with and without its sparse stage; on stacks, beside enfuse.

Name a part to run only that: pairs, people, stacks.
"""

import sys
import tempfile
import time
import zlib

import numpy as np
import torch
from _common import DATA, grey, heading, row, run, source_paths
from _people import FITTED, HELD_OUT, SCENES, people, sky_halo
from _stacks import rendered
from auto import ENFUSE
from skimage.metrics import peak_signal_noise_ratio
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


def by_enfuse(frames):
    with tempfile.TemporaryDirectory() as folder:
        *paths, theirs = (f"{folder}/{index}.tif" for index in range(len(frames) + 1))
        list(map(write_image, paths, frames, strict=True))
        run("-o", theirs, *paths, program=ENFUSE)
        fused = sf.read_image(theirs)
    return fused[..., :3] if frames[0].ndim == 3 else np.atleast_3d(fused)[..., 0]


def psnrs(frames, truth):
    """Of `auto`, of enfuse and of the best frame."""
    ours, theirs = sf.fuse(frames, task="focus"), by_enfuse(frames)
    each = [peak_signal_noise_ratio(truth, image) for image in (ours, theirs, *frames)]
    return [*each[:2], max(each[2:])]


def deep_stacks():
    """The second set has other photographs and seeds, and had no part in the method's design."""
    heading(
        "Stack", "`auto`", "enfuse", "Best frame", "Depth error", "Second set: `auto`", "enfuse"
    )
    for label, *protocol in [
        ("8 frames", 8),
        ("30 frames", 30),
        ("100 frames", 100),
        ("30 frames, noise 6", 30, 6),
        ("30 frames, flicker 8%", 30, 1.5, 0.08),
    ]:
        sets = list(rendered(*protocol)), rendered(*protocol, first=17, seed=40)
        first, second = (np.mean([psnrs(x, y) for x, y, _ in each], axis=0) for each in sets)
        frames, _, depths = sets[0][0]
        error = np.nanmedian(np.abs(sf.depth_map(frames) - depths * (len(frames) - 1)))
        row(label, *(f"{x:.2f}" for x in (*first, error, *second[:2])))


def light_fields():
    heading(
        "Light field",
        "Pair: `auto`",
        "enfuse",
        "Best frame",
        "Stack: `auto`",
        "enfuse",
        "Best frame",
    )
    names = sorted(path.name for path in (DATA / "lightfield-pairs").iterdir())
    for name, *cases in zip(
        names, scenes("lightfield-pairs"), scenes("lightfield-stacks"), strict=True
    ):
        row(name, *psnrs(*cases[0]), *psnrs(*cases[1]))


def real_stack(name):
    """Both programs get the same aligned frames, cropped to what all of them cover."""
    frames = list(map(sf.read_image, source_paths(f"stacks/{name}")))
    margin = min(frames[0].shape[:2]) // 12
    frames = [
        warp(each, matrix, each.shape[:2])[0][margin:-margin, margin:-margin]
        for each, matrix in zip(frames, sf.register(frames, task="focus").matrices, strict=True)
    ]
    results = sf.fuse(frames, task="focus", align=False), by_enfuse(frames)
    lumas = np.array([*frames, *results]) @ np.float32([0.299, 0.587, 0.114])
    low, high = lumas[:-2].min(axis=0) - 8, lumas[:-2].max(axis=0) + 8
    overshoots = [f"{np.mean((each < low) | (each > high)):.2%}" for each in lumas[-2:]]
    row(name, *(sf.score(frames, each, "qabf")["qabf"] for each in results), *overshoots)


def stacks():
    deep_stacks()
    light_fields()
    heading("Stack", "qabf", "enfuse's", "Overshoot", "enfuse's")
    for name in "pcb", "amber-insect", "fly", "beetle", "damselfly":
        real_stack(name)


def thermal():
    """The detector is downloaded from huggingface.co, and needs safetensors and huggingface_hub."""
    people.detect = cached(people.detect)
    heading("Scenes", "Picture", "Lost", "Visibility", "Clipped", "AP50", "`qabf`", "Sky halo")
    pictures = {
        "`auto`": sf.fuse,
        "`average`": lambda pair: sf.fuse(pair, "average"),
        "Infrared alone": lambda pair: pair[0],
    }
    for label, chosen in ("Held out", HELD_OUT), ("Fitted", FITTED), ("All", SCENES):
        for name, picture in pictures.items():
            others = []

            def fuse(scene, *pair, picture=picture, others=others):
                fused = picture(pair)
                others.append([sf.score(pair, fused, "qabf")["qabf"], sky_halo(*pair, fused)])
                return fused

            found = people.measure(chosen, fuse, with_detector=True)
            shares = f"{found['lost']:.1%}", found["visibility"], f"{found['clipped']:.2%}"
            row(label, name, *shares, found["AP50"], *np.nanmean(others, axis=0))


def cached(detect):
    found = {}

    def once(image):
        if (key := zlib.crc32(image.tobytes())) not in found:
            with torch.inference_mode():
                found[key] = detect(image)
        return found[key]

    return once


def pairs():
    heading("Set", "Sources", "Metric", "`auto`", "Without the sparse stage")
    for name, metrics in SETS.items():
        ablate(name, metrics, "clean", lambda pair: pair)
    for name in "vifb", "focus-truth":
        ablate(name, SETS[name], "the first noisy", lambda pair: [noisy(pair[0], 0), pair[1]])
    heading("Both sources noisy, one thread", "PSNR", "s for the set")
    denoising("`--denoise`", lambda pair: sf.fuse(pair, denoise=True, n_threads=1))
    denoising("non-local means at the true sigma, then `auto`", by_non_local_means)


if __name__ == "__main__":
    parts = {"pairs": pairs, "people": thermal, "stacks": stacks}
    for name in sys.argv[1:] or parts:
        parts[name]()
