"""Fusion with guided filtering."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._checks import positive, positive_int
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.transforms import _filters as filters


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GuidedFiltering(Method):
    """Base and detail layers, weighted by saliency maps that a guided filter aligns to edges."""

    paper = "Li, Kang and Hu (2013), Image fusion with guided filtering"

    base_radius: int = option(45, positive_int, "the guided filter's, for base weights")
    base_epsilon: float = option(0.3, positive, "its regularisation")
    detail_radius: int = option(7, positive_int, "the guided filter's, for detail weights")
    detail_epsilon: float = option(1e-6, positive, "its regularisation")

    def tiling(self, job: Job) -> Tiling:
        return Tiling(max(2 * max(self.base_radius, self.detail_radius) + 6, 15))

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        saliencies = np.array([_saliency(plane).reshape(-1) for plane in planes])
        winners = rules.largest(saliencies).reshape(planes[0].shape)
        del saliencies

        def weights(radius: int, epsilon: float) -> NDArray[np.float32]:
            levels = np.empty((len(planes), *winners.shape), np.float32)
            for source, plane in enumerate(planes):
                chosen = (winners == source) * np.float32(255)
                # Centring the guide keeps float32 variances well above their rounding.
                smooth = filters.guided_filter(plane - 0.5, radius, epsilon, job.n_threads)(chosen)
                np.clip(np.rint(smooth, out=smooth), 255e-12, 255, out=levels[source])
            levels /= levels.sum(axis=0)
            return levels

        base_weights = weights(self.base_radius, self.base_epsilon)
        detail_weights = weights(self.detail_radius, self.detail_epsilon)
        fused = np.zeros_like(planes[0])
        for plane, base_weight, detail_weight in zip(
            planes, base_weights, detail_weights, strict=True
        ):
            base = filters.box_mean(np.pad(plane, 15, "edge"), 15, job.n_threads)[15:-15, 15:-15]
            fused += base_weight * base + detail_weight * (plane - base)
        return Fusion(fused, detail_weights)


def _saliency(plane: Plane) -> Plane:
    edges = np.pad(filters.absolute_laplacian(plane), 5, "edge")
    return filters.correlate(edges, filters.gaussian_taps(11, 5))
