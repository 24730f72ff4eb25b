"""One source image, with what is known of where it has no data."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sparsefuse._threads import map_blocks, spans
from sparsefuse.io._read import pillow_pixels
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._range import full_window
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import warp


class Layer(NamedTuple):
    pixels: NDArray[Any]
    """Grey or RGB. Where there is no data, it holds its own lowest valid value."""
    opacity: Plane | None = None
    has_alpha: bool = False

    def warped(self, matrix: NDArray[Any], shape: tuple[int, ...], n_threads: int) -> "Layer":
        pixels, opacity = self.pixels, self.opacity
        if (shrink := np.sqrt(abs(np.linalg.det(matrix[:2, :2])))) > 1.5:  # It would alias.
            channels = np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(np.float32)
            blurred = np.dstack([box_mean(each, round(shrink / 2), n_threads) for each in channels])
            pixels = (
                (blurred + 0.5 * (pixels.dtype.kind == "u"))
                .astype(pixels.dtype)
                .reshape(pixels.shape)
            )
        pixels, inside = warp(pixels, matrix, shape, n_threads)
        if opacity is not None:
            inside &= warp(np.float32(1) * (opacity == 0), matrix, shape, n_threads)[0] < 0.01
            return Layer(
                pixels,
                warp(opacity, matrix, shape, n_threads)[0].clip(0, 1) * inside,
                self.has_alpha,
            )
        return Layer(pixels, None if inside.all() else inside.astype(np.float32), self.has_alpha)


def layer_of(image: Any, name: str) -> Layer:
    """Check an image. Transparent, masked, NaN and infinite pixels are no data."""
    pixels = pillow_pixels(image) if isinstance(image, Image.Image) else np.asarray(image)
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, got dtype {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (2,), (3,), (4,)) or pixels.size == 0:
        raise ValueError(f"{name} must have shape (H, W) or (H, W, 3), got {pixels.shape}")
    channels = np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))
    opacity: Any = np.float32(1)
    if has_alpha := channels.shape[2] in (2, 4):
        opacity = np.nan_to_num(
            channels[..., -1] / np.float32(full_window(pixels.dtype).high)
        ).clip(0, 1)
        channels = channels[..., :-1]
    if np.ma.is_masked(image):
        opacity = opacity * ~np.atleast_3d(np.ma.getmaskarray(image)).any(axis=2)
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(channels)).all():
        opacity = opacity * is_finite.all(axis=2)
    pixels = channels if channels.shape[2] == 3 else channels[..., 0]
    if np.all(opacity == 1):
        return Layer(pixels)
    is_valid, pixels = opacity > 0, pixels.copy()
    pixels[~is_valid] = pixels[is_valid].min() if is_valid.any() else 0
    return Layer(pixels, np.asarray(opacity, np.float32), has_alpha)


def fill_gaps(
    planes: list[Plane], opacities: list[Plane | None], radius: int, n_threads: int
) -> list[Plane]:
    """Make each plane fade into the others where it has no data, so that no method sees an edge.

    Small holes, such as dead pixels, are filled from their own surroundings instead.
    """
    if all(opacity is None for opacity in opacities):
        return planes
    height, width = planes[0].shape
    filled = [
        plane if each is None else plane.copy()
        for plane, each in zip(planes, opacities, strict=True)
    ]

    def fill(tile: tuple[slice, slice]) -> None:
        outer = tuple(slice(max(span.start - radius, 0), span.stop + radius) for span in tile)
        inner = tuple(
            slice(a.start - b.start, a.stop - b.start) for a, b in zip(tile, outer, strict=True)
        )
        masks = [
            None if each is None or each[outer].min() == 1 else each[outer] for each in opacities
        ]
        if any(mask is not None for mask in masks):  # Most tiles have no gap.
            for index, part in _faded([plane[outer] for plane in planes], masks, radius).items():
                filled[index][tile] = part[inner]

    side = max(256, 8 * radius)
    list(
        map_blocks(
            fill, list(itertools.product(spans(height, side), spans(width, side))), n_threads
        )
    )
    return filled


def _faded(planes: list[Plane], opacities: list[Plane | None], radius: int) -> dict[int, Plane]:
    total, shares = np.zeros((2, *planes[0].shape), np.float32)
    fading: dict[int, tuple[Plane, Plane]] = {}
    for index, (plane, opacity) in enumerate(zip(planes, opacities, strict=True)):
        if opacity is None:
            total += plane
            shares += 1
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
    return {index: total + weight * (own - total) for index, (own, weight) in fading.items()}


def with_gaps(fused: NDArray[Any], layers: list[Layer]) -> NDArray[Any]:
    """Where no source has data, the result is transparent or NaN, as the sources were."""
    opacities = [layer.opacity for layer in layers if layer.opacity is not None]
    if len(opacities) < len(layers) or (opacity := np.max(opacities, axis=0)).min() == 1:
        return fused
    if any(layer.has_alpha for layer in layers):
        alpha = opacity * full_window(fused.dtype).high
        return np.dstack(
            [fused, (alpha if fused.dtype.kind == "f" else np.rint(alpha)).astype(fused.dtype)]
        )
    if fused.dtype.kind == "f":
        fused[opacity == 0] = np.nan
    return fused
