"""Fit `auto`'s constants for focus stacks, and write sparsefuse/data/focus.npz.

It sees renderings of BSDS's training photographs, and for the edges that real pairs keep, the sets
gray-focus and lytro-triple. quality.py reports on others. It takes about an hour on one core.
"""

import numpy as np
import torch
from _common import DATA, grey, source_paths
from _fitting import descend, qabf
from _stack_model import Model
from _stacks import for_fitting
from scipy import ndimage
from torch.nn import functional

from sparsefuse.io._dictionaries import SHIPPED, save_arrays
from sparsefuse.methods.focus._stack import stack_noise
from sparsefuse.sparse.restoration._noise import noise_level

RNG = np.random.default_rng(0)
SIDE = 160


def with_noise_level(frames):
    samples = [np.float32(each[None] / 255) for each in frames[:: len(frames) // 5 + 1]]
    return torch.tensor(np.float32(frames)), 255 * stack_noise(samples, map(noise_level, samples))


def photographed(stack):
    """Return noisy 8-bit frames, their noise as `auto` finds it, and the truth."""
    top, left = RNG.integers(stack[1].shape[0] - SIDE, size=2)
    frames, truth = (each[..., top : top + SIDE, left : left + SIDE] for each in stack)
    if len(frames) > 14 and RNG.uniform() < 0.4:
        frames = frames[np.linspace(0, len(frames) - 1, RNG.integers(7, 12)).round().astype(int)]
    if RNG.uniform() < 0.5:
        frames, truth = frames.mT, truth.mT
    if RNG.uniform() < 0.3:  # Shadows move, and no one gain matches a frame everywhere.
        knots = torch.tensor(RNG.standard_normal((len(frames), 1, 3, 3), "f4"))
        shade = functional.interpolate(knots, truth.shape, mode="bicubic")[:, 0].numpy()
        frames = frames * (1 + RNG.uniform(0, 0.06) * (shade - shade.mean(axis=0)))
    deviation = RNG.choice(
        [0, 0, 0.7, 1.5, 3] if len(frames) < 4 else [0, 0.7, *[1.5] * 3, 3, 6, 8]
    )
    noise = RNG.standard_normal(frames.shape, "f4")
    if RNG.uniform() < 0.15:  # As after demosaicing
        noise = 2 * ndimage.gaussian_filter(noise, 0.7, axes=(1, 2))
    frames = np.ascontiguousarray(np.rint(frames + deviation * noise).clip(0, 255))
    return *with_noise_level(frames), torch.tensor(np.float32(truth))


def error(pictures, truth):
    """Minus the PSNR, in effect. The range may not hide large errors, as gaps in frames lift it."""
    errors = [(each - truth)[..., 4:-4, 4:-4].square().mean((-1, -2)) for each in pictures]
    return torch.log(0.85 * errors[0] + 0.15 * errors[1] + 0.5).sum()


def error_on(model, stacks, count, refines):
    chosen = (photographed(stacks[at]) for at in RNG.integers(len(stacks), size=count))
    return sum(error(model(model.evidence(x, y), len(x), refines), z) for x, y, z in chosen)


def fit_few(model, stacks):
    scenes = [*(DATA / "gray-focus").iterdir(), *list((DATA / "lytro-triple").iterdir()) * 3]
    real = [with_noise_level(np.array([grey(x) for x in source_paths(y)])) for y in sorted(scenes)]

    def edges_kept():
        frames, noise = real[RNG.integers(len(real))]
        top, left = (RNG.integers(max(side - SIDE, 1)) for side in frames.shape[1:])
        pair = frames[RNG.permutation(len(frames))[:2], top : top + SIDE, left : left + SIDE]
        return qabf(pair, model(model.evidence(pair, noise), 2)[0])

    def loss():
        return error_on(model, stacks, 2, False) - 60 * (edges_kept() + edges_kept())

    descend([([model.few], 0.08)], 1500, loss)


def fit_networks(model, stacks, n_steps, rate):
    with torch.no_grad():
        shot = (photographed(each) for each in stacks * min(n_steps // 500, 10))
        cases = sorted(
            ((len(x), *model.evidence(x, y), z[None]) for x, y, z in shot), key=lambda x: x[0]
        )

    def loss():  # A batch shares one depth's weights.
        middle = RNG.integers(len(cases))
        alike = [
            at for at, case in enumerate(cases) if 0 <= np.log(case[0] / cases[middle][0]) < 0.1
        ]
        depths, *parts = zip(*(cases[at] for at in RNG.choice(alike, 3)), strict=True)
        *evidence, truths = map(torch.cat, parts)
        return error(model(evidence, depths[0]), truths)

    descend([(model.layers, rate)], n_steps, loss)


def fit(stacks):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model, deep = Model(), [each for each in stacks if len(each[0]) > 3]
    fit_few(model, [each for each in stacks if len(each[0]) <= 3])
    model.few.requires_grad_(False)
    descend([([model.scoring], 0.05)], 500, lambda: error_on(model, deep, 3, False))
    yield model
    fit_networks(model, deep, 2000, 0.006)
    yield model
    rates = [([model.scoring], 0.03), (model.layers, 0.002)]
    descend(rates, 800, lambda: error_on(model, deep, 3, True))
    yield model
    fit_networks(model, deep, 24_000, 0.004)
    yield model


if __name__ == "__main__":
    for model in fit([for_fitting(number) for number in range(500)]):
        save_arrays(SHIPPED / "focus.npz", **model.arrays())
