"""The default method. docs/auto.md describes it, and the choice of its constants."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._lazy import Lazy
from sparsefuse._progress import track
from sparsefuse.methods import _blending as blending
from sparsefuse.methods import _focus as focus
from sparsefuse.methods import _structure as structure
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Selection, Tiling, option
from sparsefuse.methods._blending import SETTINGS

_logger = logging.getLogger("sparsefuse")

# Clean photographs measure up to 3 levels of noise, so decisions ignore that much.
_QUIET, _NOISY = 3.5 / 255, 5.5 / 255
_VIEW_STRIDE = 4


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
    colour_noise_levels: Sequence[Sequence[float]] = ()
    gain: float = 1.0
    dim_frames: Mapping[int, float] = dataclasses.field(default_factory=dict)

    def tiling(self, job: Job) -> Tiling:
        if self.decision_map is not None:
            inner = Tiling(0, streams=True)
        elif job.task.chooses:
            inner = focus.tiling(job.shape)
        else:
            inner = blending.tiling(SETTINGS[job.task])
        # Views come first, so their reach adds to all that is made of them.
        coarse = inner.coarse and inner.coarse._replace(
            reducing_halo=inner.coarse.reducing_halo + structure.HALO
        )
        step, streams = math.lcm(inner.step, _VIEW_STRIDE), inner.streams and not self.denoise
        return Tiling(inner.halo + structure.HALO, step, coarse, bool(self.dim_frames), streams)

    @property
    def needs_sample(self) -> bool:
        return not self.noise_levels

    def fit(self, samples: Sequence[Plane], colours: Sequence[Plane | None], job: Job) -> Self:
        is_wanted = self.sparse or self.denoise
        is_deciding = job.task.chooses and self.decision_map is None
        gain = focus.gain_for(samples) if is_deciding and not self.denoise else 1.0
        if gain != 1:
            samples = [each * np.float32(gain) for each in samples]
        return dataclasses.replace(
            self,
            gain=gain,
            dim_frames=focus.dim_frames(samples) if is_deciding else {},
            noise_levels=[structure.noise_level(each) if is_wanted else 0.0 for each in samples],
            colour_noise_levels=[
                [] if rgb is None else list(map(structure.noise_level, _differences(rgb)))
                for rgb in colours
            ],
        )

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion | Selection:
        views = self._views(planes, job)
        if self.denoise:
            planes = views = list(track(views, "Denoising"))
        if self.decision_map is not None:
            selection = _chosen(self.decision_map, len(planes), job)
        elif job.task.chooses:
            shares = job.coarse
            if shares is None:
                left_out = self._unlit(self.measure(planes, job)[np.newaxis], job)
                shares = focus.weights(focus.sharpness(views, job), left_out, job.n_threads)
            selection = focus.enlarged(shares, job)
        else:
            return Fusion(blending.blend(planes, list(views), SETTINGS[job.task], self.sparse, job))
        return selection.applied(planes) if self.denoise else selection

    def measure(self, planes: Sequence[Plane], job: Job) -> Plane:
        return np.array(
            [self.gain * focus.highlight(planes[at], job.core) for at in self.dim_frames]
        )

    def _unlit(self, highlights: Plane, job: Job) -> list[int]:
        """Return the dim frames that have no highlight anywhere, as a sparse slice would."""
        limits = self.dim_frames.items()
        unlit = [at for n, (at, limit) in enumerate(limits) if highlights[:, n].max() <= limit]
        for index in unlit * (job.region[0].start == job.region[1].start == 0):
            _logger.warning(
                "Leaving out frame %d of %d, as it is dark.", index + 1, len(self.noise_levels)
            )
        return unlit

    def reduce(self, planes: Sequence[Plane], job: Job) -> Plane:
        if job.task.chooses:
            return focus.sharpness(self._views(planes, job), job)
        views = list(self._views(planes, job))
        return blending.reduced(views if self.denoise else planes, views, SETTINGS[job.task])

    def fuse_reduced(self, reduced: Sequence[Plane], job: Job) -> Plane:
        if job.task.chooses:
            return focus.weights(reduced, self._unlit(job.measures, job), job.n_threads)
        return blending.blend_reduced(reduced, SETTINGS[job.task], job.n_threads)[np.newaxis]

    @property
    def cleans_colours(self) -> bool:
        return self.denoise

    def clean_colours(self, rgb: Plane, source: int, job: Job) -> Plane:
        """Return an image with the same differences between channels, less their noise."""
        result = np.full(rgb.shape, 0.5, np.float32)
        for channel, halved, noise in zip(
            (0, 2), _differences(rgb), self.colour_noise_levels[source], strict=True
        ):
            clean = structure.denoised(halved, noise, _VIEW_STRIDE, job.n_threads)
            result[..., channel] = 2 * clean - 0.5
        return result - result.min(axis=2, keepdims=True)

    def _views(self, planes: Sequence[Plane], job: Job) -> Sequence[Plane]:
        return Lazy(len(planes), lambda at: self._view(planes[at], self.noise_levels[at], job))

    def _view(self, plane: Plane, noise: float, job: Job) -> Plane:
        """Return the plane as decisions should see it: without noise to follow."""
        if self.denoise:
            return structure.denoised(plane, noise, 2, job.n_threads)
        plane = plane if self.gain == 1 else plane * np.float32(self.gain)
        if noise <= _QUIET:
            return plane
        share = min((noise - _QUIET) / (_NOISY - _QUIET), 1)
        clean = structure.denoised(plane, noise, _VIEW_STRIDE, job.n_threads)
        return plane + share * (clean - plane)


def _differences(rgb: Plane) -> list[Any]:
    """Return red less green, and blue less green, halved onto the scale 0 to 1."""
    return [(rgb[..., channel] - rgb[..., 1]) / 2 + 0.5 for channel in (0, 2)]


def _chosen(indices: Any, n_sources: int, job: Job) -> Selection:
    if indices.shape != job.shape:
        raise ValueError(
            f"decision_map must have the sources' shape, {job.shape}, not {indices.shape}"
        )
    here = indices[job.region]
    if not (present := set(np.unique(here).tolist())) <= set(range(n_sources)):
        raise OptionError(f"decision_map must hold whole numbers from 0 to {n_sources - 1}")
    return Selection(
        Lazy(n_sources, lambda at: (here == at).astype(np.float32) if at in present else None)
    )
