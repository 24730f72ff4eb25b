"""`auto`'s infrared fusion in plain torch, so that it can be fitted."""

import numpy as np
import torch
from _fitting import apply
from torch.nn import functional


def fused(planes, levels, ends):
    padded = functional.pad(planes, [1] * 4, "replicate")
    down, across = (
        padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1],
        padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2],
    )
    result = blended(planes, (down**2 + across**2) / 4, levels, ends)[0]
    darkest, brightest = planes.amin(0), planes.amax(0)
    room = torch.minimum(0.985 - brightest, 2 * brightest).clamp(min=1e-6)
    over = (result - brightest).relu()
    result = result - over + over / (1 + (over / room) ** 2).sqrt()
    return torch.maximum(result, darkest - 0.125).clamp(0, 1)


def blended(planes, gradients, levels, ends):
    """Return the fusion, and each source's share in its finest band."""
    if not len(levels):
        return planes.mean(0).lerp(planes.amax(0), ends[0]), 0 * planes
    own, edges, contrast, context, light = levels[0]
    smaller = apply("reduce", planes)
    coarser, shares = blended(smaller, apply("reduce", gradients), levels[1:], ends)
    bands = planes - apply("expand", smaller, planes)
    energy, steepness = (torch.log2(apply("smooth", x) + 1e-8) for x in (bands**2, gradients))
    leanings = apply("expand", 8 * context * shares + 10 * light * smaller, planes)
    shares = (np.log(2) * (own * energy + edges * steepness + leanings)).softmax(0)
    chosen = bands.mean(0).lerp((shares * bands).sum(0), contrast)
    result = apply("expand", coarser, planes) + chosen
    if len(levels) == 4:
        excess = (result - planes.amax(0)).relu()[None] ** 2
        for _ in range(2):
            excess = functional.avg_pool2d(excess, 7, 1, 3, count_include_pad=False)
        result = result - 2 * ends[1] * ((excess[0] + 1e-4).sqrt() - 0.01)
    return result, shares
