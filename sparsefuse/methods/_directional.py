"""Fusion in the NSCT and NSST: the locally strongest coefficient, on the mean low band."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparsefuse._progress import track
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, option
from sparsefuse.transforms._nonsubsampled import Frame
from sparsefuse.transforms._nsct import STAGES, check_stages, contourlets
from sparsefuse.transforms._nsst import DIRECTIONS, check_directions, shearlets


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Contourlet(Method):
    """The nonsubsampled contourlet transform."""

    paper = "da Cunha, Zhou and Do (2006), with the fusion settings of Liu, Liu and Wang (2015)"

    stages: Sequence[int] = option(STAGES, check_stages, "log2 of directions, coarse to fine")

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        return _fuse(planes, contourlets(planes[0].shape, np.float32, self.stages, job.n_threads))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shearlet(Method):
    """The nonsubsampled shearlet transform."""

    paper = "Easley, Labate and Lim (2008)"

    directions: Sequence[int] = option(DIRECTIONS, check_directions, "directions, coarse to fine")

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        return _fuse(planes, shearlets(planes[0].shape, np.float32, self.directions, job.n_threads))


def _fuse(planes: Sequence[Plane], frame: Frame) -> Fusion:
    bands = track(frame.analyse(np.array(planes)), "Fusing", frame.n_details + 1)
    fused = (
        rules.consistent_max(band, frame.n_threads) if index < frame.n_details else rules.mean(band)
        for index, band in enumerate(bands)
    )
    return Fusion(frame.synthesise(fused))
