"""ITFSAE: patches coded in a sparse autoencoder's dictionary. docs/methods.md gives our reading."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._checks import boolean, positive_int, seed
from sparsefuse._errors import OptionError
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Tiling, option
from sparsefuse.methods._patchwise import (
    Floats,
    fuse_patches,
    fuse_patches_on_gpu,
    patch_dictionary,
    patch_size_of,
)
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import add_atoms
from sparsefuse.sparse._limits import limits_for
from sparsefuse.sparse.learning._learn import learn_dictionary
from sparsefuse.transforms._patches import origins, sample_patches

_N_TRAINING_PATCHES = 30_000  # The union of two 128 x 128 images' patches, as in the paper.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Itfsae(Method):
    """Sparse codes in an autoencoder's dictionary, with one support for all sources."""

    paper = "Chen (2025), Research on image processing based on machine learning feature fusion and sparse representation"  # noqa: E501
    devices: ClassVar[Sequence[str]] = ("cpu", "cuda")
    training: ClassVar[dict[str, Any]] = {}

    dictionary: Any = option(None, patch_dictionary, "a file or array; else trained on the sources")
    patch_size: int | None = option(None, positive_int, "the dictionary's, or 8")
    stride: int = option(1, positive_int, "pixels from one patch to the next")
    n_nonzero_coefs: int = option(4, positive_int, "atoms for each patch")
    shared_support: bool = option(True, boolean, "code all sources with the same atoms")
    keep_residual: bool = option(True, boolean, "add back the strongest coding residual")
    n_atoms: int = option(256, positive_int, "atoms to train")
    n_steps: int = option(600, positive_int, "training steps")
    random_state: int = option(0, seed, "the training seed")

    def __post_init__(self) -> None:
        if self.patch_size not in (None, size := self._size):
            raise OptionError(f"patch_size is {self.patch_size}, but the dictionary's is {size}")
        origins((size, size), size, self.stride)  # Refuses a bad stride before any work.

    @property
    def _size(self) -> int:
        return (self.patch_size or 8) if self.dictionary is None else patch_size_of(self.dictionary)

    def tiling(self, job: Job) -> Tiling:
        return Tiling(self._size, self.stride)

    @property
    def needs_sample(self) -> bool:
        return self.dictionary is None

    def fit(self, samples: Sequence[Plane], colours: Sequence[Plane | None], job: Job) -> Self:
        count, rng = (
            -(-_N_TRAINING_PATCHES // len(samples)),
            np.random.default_rng(self.random_state),
        )
        union = np.concatenate([sample_patches(each, self._size, count, rng) for each in samples])
        if self.training.get("whiten", True):
            union -= union.mean(axis=1, keepdims=True)
        dictionary = learn_dictionary(
            union,
            self.n_atoms,
            method="sae",
            random_state=rng,
            n_threads=job.n_threads,
            n_steps=self.n_steps,
            **self.training,
        )
        return dataclasses.replace(self, dictionary=dictionary)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        limits = limits_for(self.dictionary.shape, self.n_nonzero_coefs, None)
        if job.device == "cuda":
            return fuse_patches_on_gpu(
                planes,
                self.dictionary,
                self.stride,
                limits,
                job,
                shared_support=self.shared_support,
                max_abs=True,
                keep_residual=self.keep_residual,
                brightest_mean=not job.task.chooses,
            )
        coder = Coder(self.dictionary, np.float32, limits, math.prod(job.shape), job.n_threads)
        encode = coder.encode if self.shared_support else coder.encode_separately

        def combine(details: Floats, means: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
            codes = encode(details)
            winners = rules.max_l1(codes)
            # Across modalities the winner's mean would blotch skies and hollow out hot targets.
            fused_means = rules.take(means, winners) if job.task.chooses else means.max(axis=0)
            if self.keep_residual:
                for patches, coefs in zip(details, codes.coefs, strict=True):
                    add_atoms(patches, codes, -coefs, self.dictionary)
                fused = rules.take(details, rules.largest(np.vecdot(details, details)))
            else:
                fused = np.zeros_like(details[0])
            add_atoms(fused, codes, rules.max_abs(codes.coefs), self.dictionary)  # Eq. 14
            return fused, fused_means, winners

        return fuse_patches(planes, self._size, self.stride, combine, job)


class ItfsaePaper(Itfsae):
    """ITFSAE to the letter: separate codes, no residual, plain gradient descent."""

    training: ClassVar[dict[str, Any]] = {
        "whiten": False,
        "optimizer": "sgd",
        "weight_decay": 1e-4,
        "sparsity": 0.5,
        "sparsity_weight": 3.0,
        "learning_rate": 0.5,
        "rate_decay": 1e-3,
    }
    n_nonzero_coefs = 8
    shared_support = False
    keep_residual = False
    n_steps = 2500
