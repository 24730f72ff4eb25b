"""The frame of every patch method: cut, combine, and average the overlaps, a tile at a time."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, spans
from sparsefuse.io._dictionaries import load_dictionary
from sparsefuse.methods._base import Fusion, Job, Plane
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._limits import Limits
from sparsefuse.transforms import _patches as patching

Floats = NDArray[np.float32]
Combine = Callable[[Floats, Floats], tuple[Floats, Floats, NDArray[np.intp]]]
"""From the sources' mean-removed patches and their means, to the fused ones and each's winner."""

_VALUES_PER_TILE = 2**19
_RUN = 8


def patch_dictionary(value: Any, name: str) -> Floats:
    """Check an option that is a dictionary of square patches or its file; give it unit atoms."""
    if isinstance(value, str | os.PathLike):
        value = load_dictionary(value)
    atoms = _checks.real_array(value, name, ("n_atoms", "patch_size**2"))
    if atoms.size == 0 or patch_size_of(atoms) ** 2 != atoms.shape[1]:
        raise ValueError(f"{name} must have a square patch in each row, got shape {atoms.shape}")
    _checks.require_finite(atoms, name)
    return unit_rows(atoms).astype(np.float32)


def patch_size_of(dictionary: NDArray[Any]) -> int:
    return math.isqrt(dictionary.shape[1])


def centred_patches(
    planes: Sequence[Plane], tops: NDArray[Any], lefts: NDArray[Any], size: int
) -> tuple[Floats, Floats]:
    """Return the sources' patches without their means, and the means."""
    details = np.empty((len(planes), len(tops) * len(lefts), size**2), np.float32)
    means = np.empty(details.shape[:2], np.float32)
    for source, plane in enumerate(planes):
        patching.gather(plane, tops, lefts, size, details[source])
        _remove_means(details[source], means[source])
    return details, means


def fuse_patches(
    planes: Sequence[Plane], size: int, stride: int, combine: Combine, job: Job
) -> Fusion:
    """Tiles are fixed and added in order, so the result does not depend on the threads."""
    height, width = planes[0].shape
    tops, lefts = patching.origins((height, width), size, stride)
    planes = [patching.pad_to_patch(plane, size) for plane in planes]
    n_layers = 1 + job.wants_weights * len(planes)

    def fuse_tile(tile: tuple[slice, slice]) -> tuple[int, int, Floats]:
        rows, columns = tops[tile[0]], lefts[tile[1]]
        fused, fused_means, winners = combine(*centred_patches(planes, rows, columns, size))

        top, left = rows[0], columns[0]
        rows, columns = rows - top, columns - left
        sums = np.zeros((n_layers, rows[-1] + size, columns[-1] + size), np.float32)
        patching.scatter(fused, rows, columns, size, sums[0])
        _spread(fused_means, rows, columns, size, sums[0])
        for source in range(n_layers - 1):
            _spread((winners == source).astype(np.float32), rows, columns, size, sums[1 + source])
        return top, left, sums

    side = max(math.isqrt(_VALUES_PER_TILE // (len(planes) * size**2)), 8)
    tiles = list(itertools.product(spans(len(tops), side), spans(len(lefts), side)))
    total = np.zeros((n_layers, *planes[0].shape), np.float32)
    for top, left, sums in track(map_blocks(fuse_tile, tiles, job.n_threads), "Fusing", len(tiles)):
        total[:, top : top + sums.shape[1], left : left + sums.shape[2]] += sums
    patching.divide_by_coverage(total, tops, lefts, size)
    return _cropped(total, height, width)


def fuse_patches_on_gpu(
    planes: Sequence[Plane], dictionary: Floats, stride: int, limits: Limits, job: Job, **rule: bool
) -> Fusion:
    """A rule cannot be a Python function there, so `rule` sets the fields of the kernel's."""
    from sparsefuse.sparse.cuda import _fusion

    size, n_layers = patch_size_of(dictionary), 1 + job.wants_weights * len(planes)
    origins = patching.origins(planes[0].shape, size, stride)
    padded = [patching.pad_to_patch(plane, size) for plane in planes]
    total = _fusion.fuse_patches(
        padded, dictionary, limits, _fusion.Rule(**rule), origins, n_layers
    )
    return _cropped(total, *planes[0].shape)


def _cropped(layers: Floats, height: int, width: int) -> Fusion:
    layers = np.ascontiguousarray(layers[:, :height, :width])
    return Fusion(layers[0], layers[1:] if len(layers) > 1 else None)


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
def _spread(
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
