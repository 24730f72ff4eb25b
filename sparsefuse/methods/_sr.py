"""Fusion by sparse representation, of whole images or of a pyramid's base."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sparsefuse._checks import non_negative, positive_int
from sparsefuse.io._dictionaries import load_dictionary
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.methods._patchwise import (
    Floats,
    fuse_patches,
    fuse_patches_on_gpu,
    patch_dictionary,
    patch_size_of,
)
from sparsefuse.methods._pyramids import Laplacian
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import add_atoms
from sparsefuse.sparse._limits import limits_for


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SparseRepresentation(Method):
    """Each patch comes from the source whose code has the largest l1 norm."""

    paper = "Yang and Li (2010), with the settings of Liu, Liu and Wang (2015)"
    devices: ClassVar[Sequence[str]] = ("cpu", "cuda")

    dictionary: Any = option(None, patch_dictionary, "a file or array; else the shipped K-SVD one")
    stride: int = option(2, positive_int, "pixels from one patch to the next")
    max_error: float = option(0.1, non_negative, "a patch's residual norm, in 8-bit levels")

    def __post_init__(self) -> None:
        if self.dictionary is None:
            object.__setattr__(self, "dictionary", load_dictionary())

    def tiling(self, job: Job) -> Tiling:
        return Tiling(patch_size_of(self.dictionary), self.stride)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        atoms = self.dictionary
        limits = limits_for(atoms.shape, None, self.max_error / 255)
        if job.device == "cuda":
            rule = dict.fromkeys(
                ["shared_support", "max_abs", "keep_residual", "brightest_mean"], False
            )
            return fuse_patches_on_gpu(planes, atoms, self.stride, limits, job, **rule)
        coder = Coder(
            atoms, np.float32, limits, math.prod(job.shape) // self.stride**2, job.n_threads
        )

        def combine(details: Floats, means: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
            codes = coder.encode_separately(details)
            winners = rules.max_l1(codes)
            fused = np.zeros_like(details[0])
            add_atoms(fused, codes, rules.take_codes(codes, winners), atoms)
            return fused, rules.take(means, winners), winners

        return fuse_patches(planes, patch_size_of(atoms), self.stride, combine, job)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PyramidSparseRepresentation(Laplacian, SparseRepresentation):
    """A Laplacian pyramid whose base is fused by sparse representation."""

    paper = "Liu, Liu and Wang (2015)"
    devices = ("cpu",)

    def tiling(self, job: Job) -> Tiling:
        pyramid, patches = Laplacian.tiling(self, job), SparseRepresentation.tiling(self, job)
        return Tiling(pyramid.halo + pyramid.step * patches.halo, pyramid.step * patches.step)

    def fuse_bases(self, bases: Sequence[Plane], job: Job) -> Plane:
        return SparseRepresentation.fuse(self, bases, job._replace(wants_weights=False)).plane
