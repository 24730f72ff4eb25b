"""Where sources have no data: hiding it from methods, and marking it in the result."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Grid, Region, grown, within
from sparsefuse._threads import map_blocks
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._layers import Layer
from sparsefuse.pipeline._range import full_window
from sparsefuse.transforms._filters import box_mean

MAX_FADE = 128
_FULL_SHARE = np.float32(1) + np.float32(1e-3)  # What `_faded` gives data far from any gap


def fade_radius(task: str, shape: tuple[int, int]) -> int:
    """Within a stack the neighbours look the same, so a short fade is enough."""
    return 4 if task == "focus" else min(max(min(shape) // 25, 4), MAX_FADE)


def fill_gaps(
    planes: list[Plane], opacities: list[Plane | None], radius: int, n_threads: int
) -> list[Plane]:
    """Make each plane fade into the others where it has no data, so that no method sees an edge.

    Small holes, such as dead pixels, are filled from their own surroundings instead.
    """
    if all(opacity is None for opacity in opacities):
        return planes
    filled = [
        plane if each is None else plane.copy()
        for plane, each in zip(planes, opacities, strict=True)
    ]

    def fill(tile: Region) -> None:
        outer = grown(tile, radius, planes[0].shape)
        masks = [
            None if each is None or each[outer].min() == 1 else each[outer] for each in opacities
        ]
        if any(mask is not None for mask in masks):  # Most tiles have no gap.
            for index, part in _faded([plane[outer] for plane in planes], masks, radius).items():
                filled[index][tile] = part[within(tile, outer)]

    side = max(256, 8 * radius)
    list(map_blocks(fill, Grid.regular(planes[0].shape, (side, side)).regions(), n_threads))
    return filled


def _faded(planes: list[Plane], opacities: list[Plane | None], radius: int) -> dict[int, Plane]:
    total, shares = np.zeros((2, *planes[0].shape), np.float32)
    fading: dict[int, tuple[Plane, Plane]] = {}
    for index, (plane, opacity) in enumerate(zip(planes, opacities, strict=True)):
        if opacity is None:
            total += plane * _FULL_SHARE
            shares += _FULL_SHARE
            continue
        nearby = box_mean(opacity, radius)
        surroundings = box_mean(plane * opacity, radius) / np.maximum(nearby, 1e-6)
        own = np.where(opacity > 0, plane, surroundings.clip(0, 1))
        ramp = np.clip(2.5 * nearby - 1.4, 0, 1)
        weight = ramp * ramp * (3 - 2 * ramp)
        fading[index] = own, weight
        share = weight + 1e-3 * opacity + 1e-9 * nearby
        total += own * share
        shares += share
    total /= np.maximum(shares, 1e-20)
    return {index: own + (1 - weight) * (total - own) for index, (own, weight) in fading.items()}


def with_gaps(fused: NDArray[Any], layers: list[Layer], has_alpha: bool) -> NDArray[Any]:
    """Where no source has data, the result is transparent or NaN, as the sources were."""
    opacities = [layer.opacity for layer in layers if layer.opacity is not None]
    opacity: Any = np.max(opacities, axis=0) if len(opacities) == len(layers) else 1.0
    if has_alpha:
        alpha = np.broadcast_to(opacity * full_window(fused.dtype).high, fused.shape[:2])
        alpha = alpha if fused.dtype.kind == "f" else np.rint(alpha)
        return np.dstack([fused, alpha.astype(fused.dtype)])
    if fused.dtype.kind == "f":
        fused[opacity == 0] = np.nan
    return fused
