"""Telling structure from noise: a few atoms explain the one, and none the other."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._threads import map_blocks, spans
from sparsefuse.methods._base import Plane
from sparsefuse.methods._patchwise import Floats
from sparsefuse.methods._soft_choice import Activities
from sparsefuse.sparse._codes import l1_norms
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.restoration._noise import noise_level
from sparsefuse.sparse.restoration._rebuilding import SIZE, noise_limits, shipped_coder
from sparsefuse.transforms import _patches as patching

_N_ATOMS = 4
HALO = SIZE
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
        return plane + share * (_denoised(plane, noise, VIEW_STRIDE, n_threads) - plane)

    def cleaned(self, plane: Plane, source: int, n_threads: int) -> Plane:
        return _denoised(plane, self.noise_levels[source], 2, n_threads)

    def cleaned_colours(self, rgb: Plane, source: int, n_threads: int) -> Plane:
        """Return an image with the same differences between channels, less their noise."""
        result, noises = np.full(rgb.shape, 0.5, np.float32), self.colour_noise_levels[source]
        for channel, halved, noise in zip((0, 2), _differences(rgb), noises, strict=False):
            result[..., channel] = 2 * _denoised(halved, noise, VIEW_STRIDE, n_threads) - 0.5
        return result - result.min(axis=2, keepdims=True)


def _differences(rgb: Plane) -> list[Any]:
    """Return red less green, and blue less green, halved onto the scale 0 to 1."""
    return [(rgb[..., channel] - rgb[..., 1]) / 2 + 0.5 for channel in (0, 2)]


def _denoised(plane: Plane, noise: float, stride: int, n_threads: int) -> Plane:
    """The atoms are fixed, so that all tiles and frames are treated alike."""
    if noise < 0.5 / 255:
        return plane
    return shipped_coder(noise_limits(noise)).rebuilt(plane, stride, n_threads)


def activities(planes: list[Plane], stride: int, n_threads: int) -> Activities:
    """Return each source's squared l1 norm on a shared support, spread over the pixels."""
    height, width = planes[0].shape
    tops, lefts = patching.origins((height, width), SIZE, stride)
    planes = [patching.pad_to_patch(plane, SIZE) for plane in planes]
    coder = shipped_coder(Limits(_N_ATOMS, 0.0))

    def measure(rows: slice) -> Floats:
        return l1_norms(coder.encode(patching.centred_patches(planes, tops[rows], lefts, SIZE)[0]))

    bands = spans(len(tops), max(2048 // len(lefts), 1))
    norms = np.hstack(list(map_blocks(measure, bands, n_threads)))
    values = np.square(norms / SIZE).reshape(len(planes), len(tops), len(lefts))
    first, last = _covering(lefts, width)
    return Activities((values.take(first, 2) + values.take(last, 2)) / 2, *_covering(tops, height))


def _covering(starts: NDArray[np.int64], length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each pixel's first and last patch, which stand for the two or three over it."""
    pixels = np.arange(length)
    return starts.searchsorted(pixels - SIZE, "right"), starts.searchsorted(pixels, "right") - 1
