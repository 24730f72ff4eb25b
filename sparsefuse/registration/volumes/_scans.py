"""Small grey copies of volumes, for matching."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._space import (
    affine_of,
    capacity_of,
    shape_of,
    shift,
    spacing_of,
)

_MAX_TIMES = 8


class Scan(NamedTuple):
    voxels: NDArray[np.float32]
    affine: Matrix

    @classmethod
    def of(cls, volume: Image, spacing: float) -> Scan:
        """Bin a slice at a time, and over time, since a dynamic PET starts empty."""
        bins = _bins(affine_of(volume), shape_of(volume), spacing)
        times = list(np.ndindex(volume.outer_shape[:-1]))
        times = times[:: math.ceil(len(times) / _MAX_TIMES)]
        voxels = np.zeros(np.array(shape_of(volume)) // bins[::-1], np.float32)
        for time in times:
            for z in range(len(voxels) * bins[2]):
                pixels, opacity = volume.at((*time, z)).read()
                plane = pixels.mean(axis=2) if pixels.ndim == 3 else pixels
                plane = plane if opacity is None else np.where(opacity > 0, plane, np.nan)
                voxels[z // bins[2]] += _means(plane, bins[1::-1]) / (bins[2] * len(times))
        is_known = np.isfinite(voxels)
        voxels[~is_known] = voxels[is_known].min() if is_known.any() else 0
        return cls(voxels, affine_of(volume) @ _unbinning(bins))

    @property
    def capacity(self) -> float:
        return capacity_of(self.affine, self.voxels.shape)

    def blurred(self, width: float) -> Scan:
        """Look as if the voxels were `width` millimetres wide, and bin them as far as suits."""
        bins = _bins(self.affine, self.voxels.shape, 0.75 * width)
        voxels, affine = _means(self.voxels, bins[::-1]), self.affine @ _unbinning(bins)
        sigmas = np.sqrt(np.maximum((width / spacing_of(affine)) ** 2 - 0.5, 0)) / 2
        return Scan(ndimage.gaussian_filter(voxels, sigmas[::-1], mode="nearest"), affine)

    def toned(self) -> Scan:
        """Go half way to equalising, or a CT's soft tissue and a PET's body would be one tone."""
        sample = self.voxels.ravel()[:: self.voxels.size // 2**17 * 2 + 1]
        levels = np.unique(np.quantile(sample, np.linspace(0.002, 0.998, 65)))
        tones = np.linspace(0, 1, len(levels)) + (levels - levels[0]) / (np.ptp(levels) or 1)
        return self._replace(voxels=np.interp(self.voxels, levels, tones / 2).astype(np.float32))


def _bins(affine: Matrix, shape: tuple[int, ...], spacing: float) -> NDArray[np.int_]:
    most = np.maximum(np.array(shape[::-1]) // 6, 1)
    return (spacing / spacing_of(affine) + 0.3).astype(int).clip(1, most)


def _unbinning(bins: NDArray[np.int_]) -> Matrix:
    return shift((bins - 1) / 2) @ np.diag([*bins, 1])


def _means(values: NDArray[Any], bins: NDArray[np.int_]) -> NDArray[np.float32]:
    values = values.astype(np.float32, copy=False)
    for axis, size in enumerate(bins.tolist()):
        lines = np.moveaxis(values, axis, 0)
        parts = (lines[at : len(lines) // size * size : size] for at in range(size))
        values = np.moveaxis(sum(parts, np.float32(0)) / size, 0, axis)
    return values
