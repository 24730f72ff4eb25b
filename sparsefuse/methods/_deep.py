"""The neural methods. Torch is imported only when one runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, option


def _densefuse(value: Any, name: str) -> Any:
    from sparsefuse import deep

    return value if isinstance(value, deep.DenseFuse) else deep.load_densefuse(str(value))


def _u2fusion(value: Any, name: str) -> Any:
    from sparsefuse import deep

    return value if isinstance(value, deep.U2Fusion) else deep.load_u2fusion(str(value))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RefinedDenseFuse(Method):
    """DenseFuse, with each feature map weighted by its Laplacian's energy. Needs torch."""

    paper = (
        "Maritime infrared and visible image fusion based on refined features fusion and Sobel loss"
    )
    devices: ClassVar[Sequence[str]] = ("cpu", "cuda")
    rule: ClassVar[str] = "refined"

    weights: Any = option(None, _densefuse, "our .npz or the authors' file; else the shipped ones")

    def __post_init__(self) -> None:
        from sparsefuse import deep

        object.__setattr__(self, "weights", self.weights or deep.load_densefuse())

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        from sparsefuse.deep._inference import fuse_densefuse

        fused = fuse_densefuse(self.weights, planes, self.rule, job.device, job.n_threads)
        return Fusion(fused if self.rule == "refined" else _stretched(fused, planes))


class DenseFuseAddition(RefinedDenseFuse):
    """DenseFuse, adding the feature maps. Needs torch."""

    paper = "Li and Wu (2019), DenseFuse: a fusion approach to infrared and visible images"
    rule = "add"


class DenseFuseL1(DenseFuseAddition):
    """DenseFuse, with each pixel's features weighted by their l1 norm. Needs torch."""

    rule = "l1"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class U2Fusion(Method):
    """A network trained to fuse an infrared and a visible image. Needs torch and its weights."""

    paper = (
        "Xu, Ma, Jiang, Guo and Ling (2020), U2Fusion: a unified unsupervised image fusion network"
    )
    devices: ClassVar[Sequence[str]] = ("cpu", "cuda")
    infrared_first = True

    weights: Any = option(None, _u2fusion, "the authors' checkpoint")

    def __post_init__(self) -> None:
        from sparsefuse.deep._weights import U2FUSION_SOURCE

        if self.weights is None:
            raise OptionError(f"u2fusion needs -p weights=FILE; download {U2FUSION_SOURCE}")

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        from sparsefuse.deep._inference import fuse_u2fusion

        return Fusion(
            _stretched(fuse_u2fusion(self.weights, planes, job.device, job.n_threads), planes)
        )


def _stretched(fused: Plane, planes: Sequence[Plane]) -> Plane:
    """Use the whole range, as the authors' code does on saving. Flat sources have none."""
    if (span := np.ptp(fused)) < 1e-5:
        return rules.mean(planes)
    return (fused - fused.min()) / span
