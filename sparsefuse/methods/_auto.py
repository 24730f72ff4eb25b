"""The default method. docs/auto.md describes it, and the choice of its constants."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse.methods import _blending as blending
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.methods._blending import SETTINGS
from sparsefuse.methods._structure import HALO, VIEW_STRIDE, Denoising
from sparsefuse.methods.focus._retouch import require_map
from sparsefuse.methods.focus._stack import Stack
from sparsefuse.methods.focus._stacking import Stacking


def _indices(value: Any, name: str) -> Any:
    return _checks.real_array(value, name, ("height", "width"))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Auto(Method):
    """Soft pyramids for each task, whose choices sparse coding keeps from following noise."""

    paper = "none; see docs/auto.md"
    keeps_saturation = True

    denoise: bool = option(False, _checks.boolean, "estimate the noise and remove it")
    decision_map: Any = option(None, _indices, "for focus, an array of each pixel's source")
    sparse: bool = option(
        True, _checks.boolean, "false drops the sparse stage, to measure its worth"
    )
    denoising: Denoising = Denoising((), ())

    def tiling(self, job: Job) -> Tiling:
        if job.task.chooses:  # Until it is fitted
            return Tiling(0)
        inner = blending.tiling(SETTINGS[job.task])
        # Views come first, so their reach adds to all that is made of them.
        coarse = inner.coarse and inner.coarse._replace(
            reducing_halo=inner.coarse.reducing_halo + HALO
        )
        return Tiling(inner.halo + HALO, math.lcm(inner.step, VIEW_STRIDE), coarse)

    @property
    def needs_sample(self) -> bool:
        return not self.denoising.noise_levels

    def fit(self, samples: Sequence[Plane], colours: Sequence[Plane | None], job: Job) -> Method:
        denoising = Denoising([0] * len(samples), ())
        if self.sparse or self.denoise:
            denoising = Denoising.of(samples, colours if self.denoise else ())
        if self.decision_map is not None:
            if not job.task.chooses:
                raise OptionError(f"a decision map is for the task focus, not {job.task}")
            require_map(self.decision_map, len(samples), job.shape)
        if job.task.chooses:
            stack = Stack.of(samples, colours, denoising, self.denoise, job)
            return Stacking(stack=stack, decision_map=self.decision_map)
        return dataclasses.replace(self, denoising=denoising)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        views = self._views(planes, job)
        planes = views if self.denoise else planes
        return Fusion(blending.blend(planes, views, SETTINGS[job.task], self.sparse, job))

    def reduce(self, planes: Sequence[Plane], job: Job) -> Plane:
        views = self._views(planes, job)
        return blending.reduced(views if self.denoise else planes, views, SETTINGS[job.task])

    def fuse_reduced(self, reduced: Sequence[Plane], job: Job) -> Plane:
        return blending.blend_reduced(reduced, SETTINGS[job.task], job.n_threads)

    @property
    def cleans_colours(self) -> bool:
        return self.denoise

    def clean_colours(self, rgb: Plane, source: int, job: Job) -> Plane:
        return self.denoising.cleaned_colours(rgb, source, job.n_threads)

    def _views(self, planes: Sequence[Plane], job: Job) -> list[Plane]:
        see = self.denoising.cleaned if self.denoise else self.denoising.view
        sources = track(range(len(planes)), "Denoising") if self.denoise else range(len(planes))
        return [see(planes[at], at, job.n_threads) for at in sources]
