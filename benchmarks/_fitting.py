"""What the fits share: pyramid steps and `qabf` in torch, and the descent."""

import functools

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from sparsefuse.transforms._pyramid import expand, reduce


@functools.cache
def _matrix(step, length):
    """Return a separable step along one axis, whose finer side has that length."""
    if isinstance(step, int):  # A margin
        margin = min(step, (length - 1) // 2)
        return torch.eye(length)[np.arange(length).clip(margin, length - 1 - margin)]
    function = {
        "reduce": lambda image: reduce(image, 1),
        "expand": lambda image: expand(image, 1)[:length],
        "smooth": lambda image: ndimage.correlate1d(image, [0.25, 0.5, 0.25], 0, mode="nearest"),
    }[step]
    impulses = np.eye((length + 1) // 2 if step == "expand" else length, dtype=np.float32)
    return torch.tensor(
        np.stack([function(np.outer(x, np.ones(4, "f4")))[:, 0] for x in impulses], 1)
    )


def apply(step, images, like=None):
    height, width = (images if like is None else like).shape[-2:]
    return _matrix(step, height) @ images @ _matrix(step, width).T


def qabf(frames, fused):
    sobel = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
    images = torch.cat([frames, fused])[:, None]
    across, down = functional.conv2d(images, torch.stack([sobel, sobel.T])[:, None]).unbind(1)
    strengths = (across**2 + down**2 + 0.01).sqrt()
    angles = torch.atan(down / torch.where(across.abs() < 1e-3, 2e-3, across))
    theirs, ours = strengths[:-1], strengths[-1]
    ratios = torch.minimum(theirs, ours) / torch.maximum(theirs, ours)
    agreements = 1 - (angles[:-1] - angles[-1]).abs() / (np.pi / 2)
    kept = torch.sigmoid(15 * ratios - 7.5) * torch.sigmoid(22 * agreements - 17.6)
    return (kept * theirs).sum() / theirs.sum()


def descend(rates, n_steps, loss):
    groups = [{"params": each} for each, _ in rates]
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [rate for _, rate in rates], total_steps=n_steps, pct_start=0.1
    )
    for _ in range(n_steps):
        loss().backward()
        for group in optimiser.param_groups:
            torch.nn.utils.clip_grad_norm_(group["params"], 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
