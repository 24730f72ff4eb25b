"""Telling structure from noise: a few atoms explain the one, and none the other."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import hide_progress
from sparsefuse._tasks import Task
from sparsefuse._threads import map_blocks, spans
from sparsefuse.io._dictionaries import SHIPPED, load_dictionary
from sparsefuse.methods._base import Job, Plane
from sparsefuse.methods._patchwise import Floats, centred_patches, fuse_patches
from sparsefuse.methods._soft_choice import Activities
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import add_atoms, l1_norms
from sparsefuse.sparse._limits import Limits
from sparsefuse.transforms import _patches as patching

_SIZE, _N_ATOMS = 8, 4
HALO = _SIZE
_N_NOISE_PATCHES = 1024
# The tenth percentile of the residual's RMS, for white noise of unit deviation.
_NOISE_RESIDUAL = 0.673
_ERROR_IN_DEVIATIONS = 1.1
# Clean photographs measure up to 3 levels of noise, so decisions ignore that much.
QUIET, _NOISY = 3.5 / 255, 5.5 / 255
VIEW_STRIDE = 4


class Denoising(NamedTuple):
    """Each source's noise, and the ways to see past it."""

    noise_levels: Sequence[float]
    colour_noise_levels: Sequence[Sequence[float]]

    @classmethod
    def of(cls, samples: Sequence[Plane], colours: Sequence[Plane | None]) -> Self:
        differences = ([] if rgb is None else _differences(rgb) for rgb in colours)
        return cls(
            list(map(noise_level, samples)), [list(map(noise_level, x)) for x in differences]
        )

    def view(self, plane: Plane, source: int, n_threads: int) -> Plane:
        """Return the plane as decisions should see it: without noise to follow."""
        if (noise := self.noise_levels[source]) <= QUIET:
            return plane
        share = min((noise - QUIET) / (_NOISY - QUIET), 1)
        return plane + share * (denoised(plane, noise, VIEW_STRIDE, n_threads) - plane)

    def cleaned(self, plane: Plane, source: int, n_threads: int) -> Plane:
        return denoised(plane, self.noise_levels[source], 2, n_threads)

    def cleaned_colours(self, rgb: Plane, source: int, n_threads: int) -> Plane:
        """Return an image with the same differences between channels, less their noise."""
        result, noises = np.full(rgb.shape, 0.5, np.float32), self.colour_noise_levels[source]
        for channel, halved, noise in zip((0, 2), _differences(rgb), noises, strict=False):
            result[..., channel] = 2 * denoised(halved, noise, VIEW_STRIDE, n_threads) - 0.5
        return result - result.min(axis=2, keepdims=True)


def _differences(rgb: Plane) -> list[Any]:
    """Return red less green, and blue less green, halved onto the scale 0 to 1."""
    return [(rgb[..., channel] - rgb[..., 1]) / 2 + 0.5 for channel in (0, 2)]


@functools.cache
def _atoms() -> Floats:
    return load_dictionary(SHIPPED / "sae.npz")


@functools.lru_cache(maxsize=8)
def _coder(limits: Limits) -> Coder:
    return Coder(_atoms(), np.float32, limits, 2**30, 1)


def noise_level(pieces: Plane) -> float:
    """Estimate the noise's deviation from what four atoms leave of the pieces' plainest patches."""
    pieces = patching.pad_to_patch(pieces, _SIZE)
    n_pieces, height, width = pieces.shape
    count = math.ceil(math.sqrt(_N_NOISE_PATCHES / n_pieces))
    tops, lefts = (
        np.unique(np.linspace(0, side - _SIZE, count, dtype=np.int64)) for side in (height, width)
    )
    tops = np.add.outer(height * np.arange(n_pieces), tops).ravel()
    details, means = centred_patches([pieces.reshape(-1, width)], tops, lefts, _SIZE)
    codes = _coder(Limits(_N_ATOMS, 0.0)).encode(details)
    add_atoms(details[0], codes, -codes.coefs[0], _atoms())
    errors = np.linalg.norm(details[0], axis=1) / _SIZE
    # Noise is clipped near black and white, and absent from a flat background.
    usable = (errors > 0) & (np.abs(means[0] - 0.5) < 0.5 - 2 * errors)
    if usable.sum() < max(16, len(usable) / 8):  # So few may all be edges.
        return 0.0
    return float(np.quantile(errors[usable], 0.1)) / _NOISE_RESIDUAL


def denoised(plane: Plane, noise: float, stride: int, n_threads: int) -> Plane:
    """Code each patch until what is left could be noise alone (Elad and Aharon, 2006)."""
    if noise < 0.5 / 255:
        return plane
    coder = _coder(Limits(_SIZE**2, _ERROR_IN_DEVIATIONS * noise * _SIZE))

    def rebuild(details: Floats, means: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
        codes, patches = coder.encode(details), np.zeros_like(details[0])
        add_atoms(patches, codes, codes.coefs[0], _atoms())
        return patches, means[0], np.zeros(0, np.intp)

    with hide_progress():
        return fuse_patches([plane], _SIZE, stride, rebuild, Job(Task.FOCUS, n_threads)).plane


def activities(planes: list[Plane], stride: int, n_threads: int) -> Activities:
    """Return each source's squared l1 norm on a shared support, spread over the pixels."""
    height, width = planes[0].shape
    tops, lefts = patching.origins((height, width), _SIZE, stride)
    planes = [patching.pad_to_patch(plane, _SIZE) for plane in planes]
    coder = _coder(Limits(_N_ATOMS, 0.0))

    def measure(rows: slice) -> Floats:
        return l1_norms(coder.encode(centred_patches(planes, tops[rows], lefts, _SIZE)[0]))

    bands = spans(len(tops), max(2048 // len(lefts), 1))
    norms = np.hstack(list(map_blocks(measure, bands, n_threads)))
    values = np.square(norms / _SIZE).reshape(len(planes), len(tops), len(lefts))
    first, last = _covering(lefts, width)
    return Activities((values.take(first, 2) + values.take(last, 2)) / 2, *_covering(tops, height))


def _covering(starts: NDArray[np.int64], length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each pixel's first and last patch, which stand for the two or three over it."""
    pixels = np.arange(length)
    return starts.searchsorted(pixels - _SIZE, "right"), starts.searchsorted(pixels, "right") - 1
