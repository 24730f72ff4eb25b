"""Fusion in Laplacian and ratio pyramids, with the settings of Liu, Liu and Wang (2015)."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparsefuse._checks import positive_int
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_RATIO_FLOOR = np.float32(1e-6 / 255)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Laplacian(Method):
    """A Laplacian pyramid: the locally strongest detail, on the mean base."""

    paper = "Burt and Adelson (1983), The Laplacian pyramid as a compact image code"

    levels: int = option(4, positive_int, "levels of detail")

    def tiling(self, job: Job) -> Tiling:
        scale = 2 ** self._n_levels(job)
        return Tiling(5 * scale, scale)

    def _n_levels(self, job: Job) -> int:
        return min(self.levels, max(job.shape).bit_length())

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        details = []
        for _ in range(self._n_levels(job)):
            height, width = planes[0].shape
            bands = np.empty((len(planes), height + height % 2, width + width % 2), np.float32)
            bases = []
            for plane, band in zip(map(even_sided, planes), bands, strict=True):
                bases.append(reduce(plane, job.n_threads))
                self.remove(plane, expand(bases[-1], job.n_threads, band))
            details.append((rules.consistent_max(bands, job.n_threads), height, width))
            planes = bases
        fused = self.fuse_bases(planes, job)
        for detail, height, width in reversed(details):
            self.restore(detail, expand(fused, job.n_threads))
            fused = detail[:height, :width]
        return Fusion(np.ascontiguousarray(fused))

    def fuse_bases(self, bases: Sequence[Plane], job: Job) -> Plane:
        return rules.mean(bases)

    def remove(self, plane: Plane, blurred: Plane) -> None:
        """Turn `blurred` into the plane's detail."""
        np.subtract(plane, blurred, out=blurred)

    def restore(self, detail: Plane, blurred: Plane) -> None:
        """Turn `detail` into a plane."""
        detail += blurred


class Ratio(Laplacian):
    """A ratio-of-low-pass pyramid: the locally brightest detail, on the mean base."""

    paper = "Toet (1989), Image fusion by a ratio of low-pass pyramid"

    def remove(self, plane: Plane, blurred: Plane) -> None:
        np.divide(plane, blurred + _RATIO_FLOOR, out=blurred)

    def restore(self, detail: Plane, blurred: Plane) -> None:
        detail *= blurred + _RATIO_FLOOR
