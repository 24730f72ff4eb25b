"""Fit `auto`'s constants for infrared pairs on half of the scenes with people, and print them.

quality.py reports on the other half. It takes about 10 minutes on one core.
"""

import numpy as np
import torch
from _fitting import apply, descend, qabf
from _people import FITTED, people, sky_in
from _thermal_model import fused
from torch.nn import functional

RNG = np.random.default_rng(0)
# The weights of a band's energy and of the finest gradients; contrast; context / 8; light / 10
START = [[1.0, 3, 0.95, 2, 0.8]] * 2 + [[0.4, 1.5, 1.1, 0.5, 0.8]] * 5
# More contrast than this scores well, but sharpens what no source has, and washes out the rest.
LIMITS = torch.tensor(
    [[[0, 0.1, 0.9, 0, 0]] * 7, [[5, 5, x, 3, 0.8] for x in (0.96, 1, 1.1, 1.2, 1.2, 1.3, 1.3)]]
)
VISIBILITY, HALO, SKY, WASH = 0.25, 0.2, 0.005, 0.7  # Against qabf


def varied(infrared, visible, boxes):
    """As if from other cameras: of another size, and each source in another tone."""
    planes = torch.tensor(np.float32([people.luma(infrared), people.luma(visible)]) / 255)
    height = int(RNG.choice([240, 288, 336, 384]))
    size = height, round(height * planes.shape[2] / planes.shape[1] / 16) * 16
    boxes = boxes * np.tile(np.divide(size, planes.shape[1:])[::-1], 2)
    planes = functional.interpolate(planes[None], size, mode="bilinear", antialias=True)[0]
    gains, gammas = torch.tensor(RNG.uniform([0.75, -0.3], [1, 0.3], (2, 2)).T, dtype=torch.float32)
    planes = gains[:, None, None] ** 0.5 * planes ** gammas.exp()[:, None, None]
    if len(boxes) and RNG.uniform() < 0.3:  # Smoke or a headlight's glare, beside someone
        y, x = np.ogrid[: size[0], : size[1]]
        across, down = boxes[RNG.integers(len(boxes))].reshape(2, 2).mean(0) + RNG.normal(0, 20, 2)
        veil = 1.5 * np.exp(-((y - down) ** 2 + (x - across) ** 2) / RNG.uniform(30, 80) ** 2)
        tone = RNG.choice([0.65, 1.0]) + RNG.normal(0, 0.003, size)
        planes[1] = planes[1].lerp(*torch.tensor(np.float32([tone, veil.clip(0, 1)]))).clamp(0, 1)
    return planes, boxes


def hiddenness(planes, result, boxes):
    """A smooth count of the people who lose contrast. The warm must stay bright."""
    is_free, total = torch.ones(result.shape, dtype=torch.bool), 0
    for box in boxes:
        is_free[people._window(*box)] = False
    images = torch.cat([planes, result[None]])
    for x0, y0, x1, y1 in boxes:
        width, height, margin = x1 - x0, y1 - y0, max(4, (x1 - x0) / 2)
        core = images[
            :,
            *people._window(x0 + width / 4, y0 + 0.15 * height, x1 - width / 4, y0 + 0.75 * height),
        ]
        around = people._window(x0 - margin, y0 - margin, x1 + margin, y1 + margin)
        if height >= 12 and core[0].numel() >= 6 and is_free[around].sum() >= 30:
            warmth, seen, kept = core.mean((1, 2)) - images[:, *around][:, is_free[around]].mean(1)
            if (best := max(abs(warmth), abs(seen)).detach()) >= 10 / 255:
                share = (kept if warmth > abs(seen) else abs(kept)) / best
                total = total + torch.sigmoid(8 * (0.6 - share)) + (1 - share).clamp(0, 1.5) / 2
    return total


def halo(planes, result):
    """The slopes that no source has, in 8-bit levels."""
    small = apply("reduce", apply("reduce", torch.cat([planes, result[None]])))
    slopes = (small.diff(dim=1)[..., 1:] ** 2 + small.diff(dim=2)[:, 1:] ** 2 + 1e-8).sqrt()
    return (
        255
        * ((slopes[2] - 1.3 * slopes[:2].amax(0)).relu() * (0.3 + 2 * small[1, 1:, 1:] ** 2)).mean()
    )


def dark_sky(planes, result):
    """Shading in the sky that the photograph lacks, or much of it darkened evenly."""
    darkening = (planes[1] - result)[torch.tensor(sky_in(*planes.numpy()))]
    if len(darkening) < 500:
        return 0
    return 255 * (darkening - darkening.quantile(0.1).detach().clamp(max=0.1)).relu().mean()


def fit():
    torch.set_flush_denormal(True)
    scenes = list(map(people.load, FITTED))
    levels, ends = (torch.tensor(x, requires_grad=True) for x in (START, [1.0, 0.6]))

    def loss():
        levels.data.clamp_(*LIMITS)
        ends.data.clamp_(min=0.6)  # Real glare is rarer in these scenes than it matters.
        planes, boxes = varied(*scenes[RNG.integers(len(scenes))])
        result = fused(planes, levels, ends)
        faults = VISIBILITY * hiddenness(planes, result, boxes) + HALO * halo(planes, result)
        faults += WASH * (result - torch.maximum(planes[1], planes.mean(0)) - 0.05).relu().mean()
        return faults + SKY * dark_sky(planes, result) - qabf(255 * planes, 255 * result[None])

    descend([([levels, ends], 0.03)], 1500, lambda: loss() + loss())
    return levels.detach().clamp(*LIMITS), ends.detach().clamp(min=0.6)


if __name__ == "__main__":
    levels, ends = fit()
    for own, edges, contrast, context, light in levels.tolist():
        values = own + edges, edges / (own + edges), contrast, 8 * context, 10 * light
        print(f"Level({', '.join(f'{each:.3g}' for each in values)}),")
    print(f"brightest_share={ends[0]:.2f}, yielding={2 * ends[1]:.2f}")
