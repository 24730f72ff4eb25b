"""The neural methods. Torch is imported only when one runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option


def _densefuse(value: Any, name: str) -> Any:
    from sparsefuse import deep

    return value if isinstance(value, deep.DenseFuse) else deep.load_densefuse(str(value))


def _u2fusion(value: Any, name: str) -> Any:
    from sparsefuse import deep

    return value if isinstance(value, deep.U2Fusion) else deep.load_u2fusion(str(value))


class _Neural(Method):
    """A network whose result is stretched to the whole range, as its authors do on saving."""

    devices: ClassVar[Sequence[str]] = ("cpu", "cuda")
    has_own_threads = True
    weights: Any

    def run(self, planes: Sequence[Plane], job: Job) -> Plane:
        raise NotImplementedError

    def tiling(self, job: Job) -> Tiling:
        return Tiling(len(self.weights.encoder) + len(self.weights.decoder), measures=True)

    def measure(self, planes: Sequence[Plane], job: Job) -> NDArray[Any]:
        fused = self.run(planes, job)[job.core]
        return np.array([fused.min(), fused.max()])

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        fused = self.run(planes, job)
        values = fused if job.measures is None else job.measures
        if (span := np.ptp(values)) < 1e-5:  # Flat sources have no range.
            return Fusion(rules.mean(planes))
        return Fusion((fused - values.min()) / span)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DenseFuseAddition(_Neural):
    """DenseFuse, adding the feature maps. Needs torch."""

    paper = "Li and Wu (2019), DenseFuse: a fusion approach to infrared and visible images"
    rule: ClassVar[str] = "add"

    weights: Any = option(None, _densefuse, "our .npz or the authors' file; else the shipped ones")

    def __post_init__(self) -> None:
        from sparsefuse import deep

        object.__setattr__(self, "weights", self.weights or deep.load_densefuse())

    def run(self, planes: Sequence[Plane], job: Job) -> Plane:
        from sparsefuse.deep._inference import fuse_densefuse

        energies = None if job.measures is None else job.measures.sum(axis=0)
        return fuse_densefuse(self.weights, planes, self.rule, job.device, job.n_threads, energies)


class DenseFuseL1(DenseFuseAddition):
    """DenseFuse, with each pixel's features weighted by their l1 norm. Needs torch."""

    rule = "l1"


class RefinedDenseFuse(DenseFuseAddition):
    """DenseFuse, with each feature map weighted by its Laplacian's energy. Needs torch."""

    paper = (
        "Maritime infrared and visible image fusion based on refined features fusion and Sobel loss"
    )
    rule = "refined"

    def measure(self, planes: Sequence[Plane], job: Job) -> NDArray[Any]:
        from sparsefuse.deep._inference import feature_energies

        return feature_energies(self.weights, planes, job.core, job.device, job.n_threads)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        return Fusion(self.run(planes, job))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class U2Fusion(_Neural):
    """A network trained to fuse an infrared and a visible image. Needs torch and its weights."""

    paper = (
        "Xu, Ma, Jiang, Guo and Ling (2020), U2Fusion: a unified unsupervised image fusion network"
    )
    infrared_first = True

    weights: Any = option(None, _u2fusion, "the authors' checkpoint")

    def __post_init__(self) -> None:
        from sparsefuse.deep._weights import U2FUSION_SOURCE

        if self.weights is None:
            raise OptionError(f"u2fusion needs the option weights=FILE; download {U2FUSION_SOURCE}")

    def run(self, planes: Sequence[Plane], job: Job) -> Plane:
        from sparsefuse.deep._inference import fuse_u2fusion

        return fuse_u2fusion(self.weights, planes, job.device, job.n_threads)
