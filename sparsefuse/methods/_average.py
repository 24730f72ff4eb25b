"""The plainest baseline."""

from collections.abc import Sequence

from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling
from sparsefuse.methods._rules import mean


class Average(Method):
    """The mean of the sources."""

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        return Fusion(mean(planes))

    def tiling(self, job: Job) -> Tiling:
        return Tiling(0)
