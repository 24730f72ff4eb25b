"""Patch fusion on the GPU, from the uploaded images to the fused one, one warp a patch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import track
from sparsefuse._threads import spans
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.cuda._coder import CudaCoder
from sparsefuse.sparse.cuda._platform import (
    WARP,
    cuda,
    device_function,
    kernel,
    launch,
    to_host,
    warp_sum,
    xp,
)
from sparsefuse.transforms._patches import coverage

_ZERO = np.float32(0)


class Rule(NamedTuple):
    shared_support: bool
    max_abs: bool
    """Choose each coefficient by its magnitude, rather than whole codes by their l1 norm."""
    keep_residual: bool
    brightest_mean: bool


def fuse_patches(
    planes: Sequence[NDArray[np.float32]],
    dictionary: NDArray[np.float32],
    limits: Limits,
    rule: Rule,
    origins: Sequence[NDArray[np.int64]],
    n_layers: int,
) -> NDArray[np.float32]:
    """Return the fused plane and, in any further layers, each source's share of it."""
    n_sources, size = len(planes), len(planes[0]) - int(origins[0][-1])
    coder = CudaCoder(dictionary, np.float32, limits, len(origins[0]) * len(origins[1]))
    images = xp.stack([xp.asarray(plane) for plane in planes])
    tops, lefts = (xp.asarray(each) for each in origins)
    total = xp.zeros((n_layers, *planes[0].shape), np.float32)
    for band in track(
        spans(len(tops), max(coder.block_size(n_sources) // len(lefts), 1)), "Fusing"
    ):
        n_patches = (band.stop - band.start) * len(lefts)
        details = xp.empty((n_sources, n_patches, size**2), np.float32)
        means = xp.empty((n_sources, n_patches), np.float32)
        launch(gather, n_patches, images, tops[band], lefts, size, details, means)
        groups = [details] if rule.shared_support else [each[None] for each in details]
        _, indices, coefs = zip(*map(coder.encode_padded, groups), strict=True)
        codes = xp.stack(indices), xp.concatenate(coefs)
        flags = rule.max_abs, rule.keep_residual, rule.brightest_mean
        launch(
            combine,
            n_patches,
            details,
            means,
            *codes,
            coder.rows,
            *flags,
            tops[band],
            lefts,
            size,
            total,
        )
    rows, columns = (xp.asarray(coverage(each, size), np.float32) for each in origins)
    total /= rows[:, None] * columns
    return to_host(total)


@kernel
def gather(images: Any, tops: Any, lefts: Any, size: int, details: Any, means: Any) -> None:
    for patch in range(cuda.blockIdx.x, means.shape[1], cuda.gridDim.x):
        top, left = tops[patch // len(lefts)], lefts[patch % len(lefts)]
        for source in range(len(images)):
            # Summing differences from one pixel leaves a flat patch exactly zero.
            corner, total = images[source, top, left], _ZERO
            for pixel in range(cuda.threadIdx.x, size * size, WARP):
                value = images[source, top + pixel // size, left + pixel % size]
                details[source, patch, pixel] = value
                total += value - corner
            mean = corner + warp_sum(total) / np.float32(size * size)
            for pixel in range(cuda.threadIdx.x, size * size, WARP):
                details[source, patch, pixel] -= mean
            if cuda.threadIdx.x == 0:
                means[source, patch] = mean


@kernel
def combine(
    details: Any,
    means: Any,
    indices: Any,
    coefs: Any,
    atoms: Any,
    max_abs: bool,
    keep_residual: bool,
    brightest_mean: bool,
    tops: Any,
    lefts: Any,
    size: int,
    total: Any,
) -> None:
    """Add each fused patch to `total`. `indices` has a row for each source, or one for all."""
    n_sources, n_patches, limit = coefs.shape
    for patch in range(cuda.blockIdx.x, n_patches, cuda.gridDim.x):
        winner = roughest = 0
        largest_norm = largest_energy = _ZERO
        brightest = means[0, patch]
        for source in range(n_sources):
            support, code = indices[min(source, len(indices) - 1), patch], coefs[source, patch]
            norm = energy = _ZERO
            for slot in range(limit):
                norm += abs(code[slot])
            if norm > largest_norm:
                winner, largest_norm = source, norm
            brightest = max(brightest, means[source, patch])
            if keep_residual:
                for pixel in range(cuda.threadIdx.x, size * size, WARP):
                    value = details[source, patch, pixel]
                    for slot in range(limit):
                        value -= code[slot] * atoms[support[slot], pixel]
                    details[source, patch, pixel] = value
                    energy += value * value
                energy = warp_sum(energy)
                if energy > largest_energy:
                    roughest, largest_energy = source, energy

        top, left = tops[patch // len(lefts)], lefts[patch % len(lefts)]
        for pixel in range(cuda.threadIdx.x, size * size, WARP):
            value = brightest if brightest_mean else means[winner, patch]
            if keep_residual:
                value += details[roughest, patch, pixel]
            for source in range(n_sources):
                for slot in range(limit):
                    if (
                        _is_largest(indices, coefs, patch, source, slot)
                        if max_abs
                        else source == winner
                    ):
                        atom = indices[min(source, len(indices) - 1), patch, slot]
                        value += coefs[source, patch, slot] * atoms[atom, pixel]
            y, x = top + pixel // size, left + pixel % size
            cuda.atomic.add(total, (0, y, x), value)
            if len(total) > 1:
                cuda.atomic.add(total, (1 + winner, y, x), np.float32(1))


@device_function
def _is_largest(indices: Any, coefs: Any, patch: int, source: int, slot: int) -> bool:
    """Whether this is the largest coefficient on its atom; the first source wins a tie."""
    is_shared, magnitude = len(indices) == 1, abs(coefs[source, patch, slot])
    first, stop = (slot, slot + 1) if is_shared else (0, coefs.shape[2])
    for other in range(len(coefs)):
        for place in range(first, stop):
            if is_shared or indices[other, patch, place] == indices[source, patch, slot]:
                rival = abs(coefs[other, patch, place])
                if rival > magnitude or (rival == magnitude and other < source):
                    return False
    return True
