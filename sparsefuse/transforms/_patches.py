"""Square patches of a plane: where they lie, and kernels that cut them and add them back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel

Floats = NDArray[np.float32]

_RUN = 8  # Pixels moved at once: one row of the usual patch.


def origins(shape: Sequence[int], size: int, stride: int) -> list[NDArray[np.int64]]:
    """Return the patches' top rows and left columns."""
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"the image's shape must be (height, width), got {tuple(shape)}")
    if _checks.positive_int(stride, "stride") > _checks.positive_int(size, "patch_size"):
        raise OptionError(f"stride must be at most the patch size, {size}, to leave no gaps")
    return [starts_along(side, size, stride) for side in shape]


def starts_along(length: int, size: int, stride: int) -> NDArray[np.int64]:
    """The last patch lies flush with the edge."""
    last = max(length - size, 0)
    return np.append(np.arange(0, last, stride), last)


def pad_to_patch(image: NDArray[Any], size: int) -> NDArray[Any]:
    """Mirror the last two axes out to `size`."""
    if min(image.shape[-2:]) >= size:
        return image
    padding = [(0, max(size - side, 0)) for side in image.shape[-2:]]
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + padding, "symmetric")


def divide_by_coverage(
    total: NDArray[Any], tops: NDArray[np.int64], lefts: NDArray[np.int64], size: int
) -> None:
    total /= coverage(tops, size).astype(total.dtype)[:, np.newaxis]
    total /= coverage(lefts, size).astype(total.dtype)


def coverage(starts: NDArray[np.int64], size: int) -> NDArray[Any]:
    """Count the patches over each pixel of one axis."""
    return np.convolve(np.bincount(starts), np.ones(size))


def sample_patches(
    image: NDArray[Any], size: int, count: int, rng: np.random.Generator
) -> NDArray[Any]:
    """Return `count` different patches of an image or a stack at random, or all if fewer."""
    windows = sliding_window_view(pad_to_patch(image, size), (size, size), axis=(-2, -1))
    n_places = math.prod(places := windows.shape[:-2])
    chosen = rng.choice(n_places, min(count, n_places), replace=False)
    return windows[np.unravel_index(np.sort(chosen), places)].reshape(len(chosen), -1)


def centred_patches(
    planes: Sequence[Floats], tops: NDArray[Any], lefts: NDArray[Any], size: int
) -> tuple[Floats, Floats]:
    """Return the planes' patches without their means, and the means."""
    details = np.empty((len(planes), len(tops) * len(lefts), size**2), np.float32)
    means = np.empty(details.shape[:2], np.float32)
    for source, plane in enumerate(planes):
        gather(plane, tops, lefts, size, details[source])
        _remove_means(details[source], means[source])
    return details, means


@kernel
def gather(
    image: NDArray[Any], tops: NDArray[Any], lefts: NDArray[Any], size: int, patches: NDArray[Any]
) -> None:
    whole = size - size % _RUN
    for row in range(len(tops)):
        for column in range(len(lefts)):
            patch, top, left = row * len(lefts) + column, tops[row], lefts[column]
            for x in range(0, whole, _RUN):
                for y in range(size):
                    pixels = simd.load(image, (top + y, left + x), _RUN)
                    simd.store(patches, (patch, y * size + x), pixels)
            for x in range(whole, size):
                for y in range(size):
                    patches[patch, y * size + x] = simd.item(image, (top + y, left + x))


@kernel
def scatter(
    patches: NDArray[Any], tops: NDArray[Any], lefts: NDArray[Any], size: int, total: NDArray[Any]
) -> None:
    """Add each patch to `total`."""
    whole = size - size % _RUN
    for row in range(len(tops)):
        # Neighbours take turns, since reading pixels that were just written stalls the processor.
        for turn in range(_RUN):
            for column in range(turn, len(lefts), _RUN):
                patch, top, left = row * len(lefts) + column, tops[row], lefts[column]
                for x in range(0, whole, _RUN):
                    for y in range(size):
                        pixels = simd.load(total, (top + y, left + x), _RUN)
                        pixels += simd.load(patches, (patch, y * size + x), _RUN)
                        simd.store(total, (top + y, left + x), pixels)
                for x in range(whole, size):
                    for y in range(size):
                        total[top + y, left + x] += patches[patch, y * size + x]


@kernel
def _remove_means(patches: Floats, means: Floats) -> None:
    n_patches, n_pixels = patches.shape
    whole = n_pixels - n_pixels % _RUN
    for patch in range(n_patches):
        # Summing differences from one pixel leaves a flat patch exactly zero.
        corner = patches[patch, 0]
        sums = simd.zeros(patches, _RUN)
        for start in range(0, whole, _RUN):
            sums += simd.load(patches, (patch, start), _RUN) - corner
        total = simd.total(sums)
        for pixel in range(whole, n_pixels):
            total += patches[patch, pixel] - corner
        means[patch] = mean = corner + total / np.float32(n_pixels)
        for start in range(0, whole, _RUN):
            simd.store(patches, (patch, start), simd.load(patches, (patch, start), _RUN) - mean)
        for pixel in range(whole, n_pixels):
            patches[patch, pixel] -= mean


@kernel
def spread(
    values: Floats, tops: NDArray[Any], lefts: NDArray[Any], size: int, total: Floats
) -> None:
    """Add each patch's one value to all its pixels."""
    for row in range(len(tops)):
        first = last = 0
        covering = 0.0
        for x in range(total.shape[1]):
            while last < len(lefts) and lefts[last] <= x:
                covering += values[row * len(lefts) + last]
                last += 1
            while lefts[first] + size <= x:
                covering -= values[row * len(lefts) + first]
                first += 1
            for y in range(size):
                total[np.uint64(tops[row] + y), x] += np.float32(covering)
