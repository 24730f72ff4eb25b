"""Cutting images and volumes into patches, and merging them again: the public functions."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse.transforms import _patches as patching

Sides = int | Sequence[int]


def extract_patches(
    image: ArrayLike, patch_size: Sides = 8, stride: Sides = 1, *, channel_axis: int | None = None
) -> NDArray[Any]:
    """Cut an image or a volume into patches that cover every pixel.

    The last patch along each axis lies flush with the edge. An image smaller than a patch is first
    mirrored out to that size.

    Parameters
    ----------
    image : array_like
        Of shape (height, width), unless the other arguments say that it has more axes.
    patch_size : int or tuple of int, default=8
        A square's side, or a side for each axis but that of the channels, such as (4, 8, 8).
    stride : int or tuple of int, default=1
        Pixels from one patch to the next; at most `patch_size`.
    channel_axis : int, optional
        The axis of colours, which each patch holds whole.

    Returns
    -------
    patches : ndarray of shape (n_patches, n_features)
        In reading order, each flattened with its axes in the image's order. Float32 for a float32
        image, otherwise float64.

    Examples
    --------
    >>> extract_patches([[1, 2, 3], [4, 5, 6]], patch_size=2, stride=2)
    array([[1., 2., 4., 5.],
           [2., 3., 5., 6.]])
    >>> extract_patches(np.zeros((16, 16, 3)), 8, stride=4, channel_axis=-1).shape
    (9, 192)
    """
    image = np.asarray(_checks.untracked(image))
    sizes, starts = layout = _Layout.of(image.shape, patch_size, stride, channel_axis)
    image = _checks.real_array(image, "image", ("side",) * image.ndim)
    if image.shape != layout.padded:
        padding = [(0, new - old) for new, old in zip(layout.padded, image.shape, strict=True)]
        image = np.pad(image, padding, "symmetric")
    image = _checks.kernel_array(image, _checks.float_dtype(image))
    if not layout.is_square:
        return sliding_window_view(image, sizes)[np.ix_(*starts)].reshape(layout.n_patches, -1)
    patches = np.empty((layout.n_patches, math.prod(sizes)), image.dtype)
    patching.gather(image, *starts, sizes[0], patches)
    return patches


def merge_patches(
    patches: ArrayLike,
    shape: Sequence[int],
    stride: Sides = 1,
    *,
    patch_size: Sides | None = None,
    channel_axis: int | None = None,
) -> NDArray[Any]:
    """Undo `extract_patches`, averaging the patches where they overlap.

    Parameters
    ----------
    patches : array_like of shape (n_patches, n_features)
    shape : tuple of int
        The image's, with any channels.
    stride, patch_size, channel_axis
        As given to `extract_patches`. Square patches need no `patch_size`.

    Examples
    --------
    >>> merge_patches([[0, 2, 0, 2], [4, 6, 4, 6]], (2, 3))
    array([[0., 3., 6.],
           [0., 3., 6.]])
    """
    patches, shape = _checks.real_array(patches, "patches", ("n_patches", "n_features")), (*shape,)
    if patch_size is None:
        patch_size = _square_side(patches.shape[1], shape, channel_axis)
    sizes, starts = layout = _Layout.of(shape, patch_size, stride, channel_axis)
    if patches.shape != (wanted := (layout.n_patches, math.prod(sizes))):
        raise ValueError(
            f"patches must have shape {wanted} for an image of shape {shape} at patch_size "
            f"{patch_size} and stride {stride}, got {patches.shape}"
            + "; they are rows, so try patches.T"
            * (patches.shape[::-1] == wanted)
        )
    patches = _checks.kernel_array(patches, _checks.float_dtype(patches))
    total = np.zeros(layout.padded, patches.dtype)
    if layout.is_square:
        patching.scatter(patches, *starts, sizes[0], total)
    else:
        _add_blocks(patches.reshape(*map(len, starts), *sizes), starts, total)
    for counts in np.ix_(*map(patching.coverage, starts, sizes, strict=True)):
        total /= counts.astype(total.dtype)
    return total[*map(slice, shape)]


class _Layout(NamedTuple):
    """Along each axis, the patches' side and where they start. Channels are one more axis."""

    sizes: list[int]
    starts: list[NDArray[np.int64]]

    @classmethod
    def of(
        cls, shape: tuple[int, ...], patch_size: Sides, stride: Sides, channel_axis: int | None
    ) -> _Layout:
        sizes = _sides(patch_size, np.size(patch_size) if np.ndim(patch_size) else 2, "patch_size")
        strides = _sides(stride, len(sizes), "stride")
        if any(step > size for step, size in zip(strides, sizes, strict=True)):
            raise OptionError(
                f"stride must be at most the patch size, {patch_size}, to leave no gaps"
            )
        at = _require_axes(shape, len(sizes), channel_axis)
        if at is not None:
            sizes.insert(at, shape[at])
            strides.insert(at, 1)
        return cls(sizes, list(map(patching.starts_along, shape, sizes, strides, strict=True)))

    @property
    def n_patches(self) -> int:
        return math.prod(map(len, self.starts))

    @property
    def padded(self) -> tuple[int, ...]:
        return tuple(int(x[-1]) + size for x, size in zip(self.starts, self.sizes, strict=True))

    @property
    def is_square(self) -> bool:
        return self.sizes == self.sizes[:1] * 2


def _sides(value: Any, n_axes: int, name: str) -> list[int]:
    sides = list(value) if np.ndim(value) else [value] * n_axes
    if len(sides) != n_axes or not sides:
        raise OptionError(f"{name} must be a number, or one for each axis of a patch; got {value}")
    return [_checks.positive_int(each, name) for each in sides]


def _require_axes(shape: tuple[int, ...], n_sides: int, channel_axis: Any) -> int | None:
    """Check an image's shape, and return the channels' axis counted from the first."""
    names = (["length"] * n_sides + ["depth", "height", "width"])[-n_sides:]
    if channel_axis is not None:
        if not (
            isinstance(channel_axis, numbers.Integral) and ~n_sides <= int(channel_axis) <= n_sides
        ):
            raise OptionError(
                f"channel_axis must be from {~n_sides} to {n_sides}, got {channel_axis!r}"
            )
        channel_axis = int(channel_axis) % (n_sides + 1)
        names.insert(channel_axis, "n_channels")
    if len(shape) != len(names) or min(shape) < 1:
        advice = "; give channel_axis for colour, or for a volume a patch_size such as (4, 8, 8)"
        raise ValueError(
            f"the image must have shape ({', '.join(names)}) and not be empty, got {shape}"
            + advice * (len(shape) > len(names))
        )
    return channel_axis


def _square_side(n_features: int, shape: tuple[int, ...], channel_axis: int | None) -> int:
    n_channels = 1 if (at := _require_axes(shape, 2, channel_axis)) is None else shape[at]
    if n_channels * (side := math.isqrt(n_features // n_channels)) ** 2 != n_features:
        raise ValueError(
            f"patches must have shape (n_patches, {n_channels} * side**2) to be square, got "
            f"{n_features} features; give patch_size for another shape"
        )
    return side


def _add_blocks(blocks: NDArray[Any], starts: list[NDArray[np.int64]], total: NDArray[Any]) -> None:
    """Add a grid of patches, looping over them or over a patch's pixels, whichever are fewer."""
    counts, sizes = blocks.shape[: total.ndim], blocks.shape[total.ndim :]
    windows = sliding_window_view(total, sizes, writeable=True)
    if math.prod(counts) < math.prod(sizes):
        for index in np.ndindex(counts):
            windows[*(x[at] for x, at in zip(starts, index, strict=True))] += blocks[index]
    else:
        for offset in np.ndindex(sizes):
            windows[*np.ix_(*starts), *offset] += blocks[..., *offset]
