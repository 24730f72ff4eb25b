"""Fusion in Laplacian and ratio pyramids, with the settings of Liu, Liu and Wang (2015)."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparsefuse._checks import positive_int
from sparsefuse._threads import map_blocks, spans
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_RATIO_FLOOR = np.float32(1e-6 / 255)
_VOTE_REACH = 2
_STRIP_PIXELS, _PIXELS_WORTH_THREADS = 2**16, 2**18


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
        return Fusion(self._fused(planes, self._n_levels(job), job))

    def _fused(self, planes: Sequence[Plane], n_levels: int, job: Job) -> Plane:
        """Details are made and used a strip at a time, so they never leave the cache."""
        if not n_levels:
            return self.fuse_bases(planes, job)
        bases = [reduce(plane, job.n_threads) for plane in planes]
        coarse, fused = self._fused(bases, n_levels - 1, job), np.empty_like(planes[0])
        height, width = fused.shape

        def fuse_strip(rows: slice) -> None:
            top, bottom = max(rows.start - _VOTE_REACH, 0), rows.stop + _VOTE_REACH
            strips = [even_sided(plane[top:bottom]) for plane in planes]
            bands = np.empty((len(planes), *strips[0].shape), np.float32)
            for strip, base, band in zip(strips, bases, bands, strict=True):
                self.remove(strip, expand(base, 1, band, top=top))
            detail = rules.consistent_max(bands, 1)[rows.start - top : rows.stop - top, :width]
            self.restore(detail, expand(coarse, 1, fused[rows], top=rows.start))

        n_rows = 2 * max(_STRIP_PIXELS // width // 2, 16)
        n_threads = job.n_threads if fused.size > _PIXELS_WORTH_THREADS else 1
        list(map_blocks(fuse_strip, spans(height, n_rows), n_threads))
        return fused

    def fuse_bases(self, bases: Sequence[Plane], job: Job) -> Plane:
        return rules.mean(bases)

    def remove(self, plane: Plane, blurred: Plane) -> None:
        """Turn `blurred` into the plane's detail."""
        np.subtract(plane, blurred, out=blurred)

    def restore(self, detail: Plane, blurred: Plane) -> None:
        """Turn `blurred` into the plane that has this detail."""
        blurred += detail


class Ratio(Laplacian):
    """A ratio-of-low-pass pyramid: the locally brightest detail, on the mean base."""

    paper = "Toet (1989), Image fusion by a ratio of low-pass pyramid"

    def remove(self, plane: Plane, blurred: Plane) -> None:
        blurred += _RATIO_FLOOR
        np.divide(plane, blurred, out=blurred)

    def restore(self, detail: Plane, blurred: Plane) -> None:
        blurred += _RATIO_FLOOR
        blurred *= detail
