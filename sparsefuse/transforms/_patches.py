"""Sliding patches, and their overlap average."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel

_RUN = 8  # Pixels moved at once: one row of the usual patch.


def extract_patches(image: ArrayLike, patch_size: int = 8, stride: int = 1) -> NDArray[Any]:
    """Cut a grey image into square patches that cover every pixel.

    The last patch of each row and column lies flush with the edge. An image smaller than a patch
    is first mirrored out to that size.

    Parameters
    ----------
    image : array_like of shape (height, width)
    patch_size : int, default=8
    stride : int, default=1
        Pixels from one patch to the next; at most `patch_size`.

    Returns
    -------
    patches : ndarray of shape (n_patches, patch_size**2)
        In reading order, each flattened row by row. Float32 for a float32 image, otherwise float64.

    Examples
    --------
    >>> extract_patches([[1, 2, 3], [4, 5, 6]], patch_size=2, stride=2)
    array([[1., 2., 4., 5.],
           [2., 3., 5., 6.]])
    """
    image = _checks.real_array(image, "image", ("height", "width"))
    tops, lefts = origins(image.shape, patch_size, stride)
    image = _checks.kernel_array(pad_to_patch(image, patch_size), _checks.float_dtype(image))
    patches = np.empty((len(tops) * len(lefts), patch_size**2), image.dtype)
    gather(image, tops, lefts, patch_size, patches)
    return patches


def merge_patches(patches: ArrayLike, shape: Sequence[int], stride: int = 1) -> NDArray[Any]:
    """Undo `extract_patches`, averaging the patches where they overlap.

    Examples
    --------
    >>> merge_patches([[0, 2, 0, 2], [4, 6, 4, 6]], (2, 3))
    array([[0., 3., 6.],
           [0., 3., 6.]])
    """
    patches = _checks.real_array(patches, "patches", ("n_patches", "patch_size**2"))
    size = math.isqrt(patches.shape[1])
    if size**2 != patches.shape[1]:
        raise ValueError(f"patches must be square, got {patches.shape[1]} pixels each")
    tops, lefts = origins(shape, size, stride)
    if len(patches) != len(tops) * len(lefts):
        raise ValueError(
            f"an image of shape {tuple(shape)} has {len(tops) * len(lefts)} patches at "
            f"stride {stride}, got {len(patches)}"
        )
    patches = _checks.kernel_array(patches, _checks.float_dtype(patches))
    total = np.zeros((tops[-1] + size, lefts[-1] + size), patches.dtype)
    scatter(patches, tops, lefts, size, total)
    divide_by_coverage(total, tops, lefts, size)
    return total[: shape[0], : shape[1]]


def origins(shape: Sequence[int], size: int, stride: int) -> list[NDArray[np.int64]]:
    """Return the patches' top rows and left columns."""
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"the image's shape must be (height, width), got {tuple(shape)}")
    if _checks.positive_int(stride, "stride") > _checks.positive_int(size, "patch_size"):
        raise OptionError(f"stride must be at most the patch size, {size}, to leave no gaps")
    lasts = (max(side - size, 0) for side in shape)
    return [np.append(np.arange(0, last, stride), last) for last in lasts]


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
