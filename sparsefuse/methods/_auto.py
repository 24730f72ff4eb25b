"""The default method. docs/auto.md describes it, and the choice of its constants."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse.methods import _structure as structure
from sparsefuse.methods._base import Fusion, Job, Method, Plane, option
from sparsefuse.methods._blending import SETTINGS, blend_pyramids
from sparsefuse.methods._focus import focus_weights

# Clean photographs measure up to 3 levels of noise, so decisions ignore that much.
_QUIET, _NOISY = 3.5 / 255, 5.5 / 255


def _indices(value: Any, name: str) -> Any:
    return _checks.real_array(value, name, ("height", "width"))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Auto(Method):
    """A decision map for focus, and a soft pyramid across modalities, guided by sparse codes."""

    paper = "none; see docs/auto.md"

    denoise: bool = option(False, _checks.boolean, "estimate the noise and remove it")
    decision_map: Any = option(None, _indices, "for focus, an array of each pixel's source")
    sparse: bool = option(
        True, _checks.boolean, "false drops the sparse stage, to measure its worth"
    )
    noise_levels: Sequence[float] = ()

    def fit(self, planes: Sequence[Plane], job: Job) -> Self:
        if self.noise_levels:
            return self
        levels = [
            structure.noise_level(each) if self.sparse or self.denoise else 0.0 for each in planes
        ]
        return dataclasses.replace(self, noise_levels=levels)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        views = [
            self._view(*each, job)
            for each in zip(track(planes, "Coding"), self.noise_levels, strict=True)
        ]
        if self.denoise:
            planes = views
        if self.decision_map is not None:
            weights = _chosen(self.decision_map, planes)
        elif job.task == "focus":
            weights = focus_weights(views, job.n_threads)
        else:
            return Fusion(
                blend_pyramids(planes, views, SETTINGS[job.task], self.sparse, job.n_threads)
            )
        return _mixed(planes, weights)

    def _view(self, plane: Plane, noise: float, job: Job) -> Plane:
        """Return the plane as decisions should see it: without noise to follow."""
        if self.denoise:
            return structure.denoised(plane, noise, 2, job.n_threads)
        if noise <= _QUIET:
            return plane
        share = min((noise - _QUIET) / (_NOISY - _QUIET), 1)
        return plane + share * (structure.denoised(plane, noise, 4, job.n_threads) - plane)


def _chosen(indices: Any, planes: Sequence[Plane]) -> Plane:
    if indices.shape != planes[0].shape:
        raise ValueError(
            f"decision_map must have the sources' shape, {planes[0].shape}, not {indices.shape}"
        )
    weights = np.array([indices == source for source in range(len(planes))], np.float32)
    if not weights.any(axis=0).all():
        raise OptionError(f"decision_map must hold whole numbers from 0 to {len(planes) - 1}")
    return weights


def _mixed(planes: Sequence[Plane], weights: Plane) -> Fusion:
    fused = planes[0] * weights[0]
    for plane, weight in zip(planes[1:], weights[1:], strict=True):
        fused += plane * weight
    return Fusion(fused, weights)


def denoised_colours(rgb: Plane, n_threads: int) -> Plane:
    """Return an image with the same differences between channels as `rgb`, less their noise."""
    result = np.full(rgb.shape, 0.5, np.float32)
    for channel in 0, 2:
        halved: Any = (rgb[..., channel] - rgb[..., 1]) / 2 + 0.5
        result[..., channel] = (
            2 * structure.denoised(halved, structure.noise_level(halved), 4, n_threads) - 0.5
        )
    return result - result.min(axis=2, keepdims=True)
