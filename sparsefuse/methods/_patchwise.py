"""The frame of every patch method: cut, combine, and average the overlaps, a tile at a time."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse.io._dictionaries import load_dictionary
from sparsefuse.methods._base import Fusion, Job, Plane
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._limits import Limits
from sparsefuse.transforms import _patches as patching
from sparsefuse.transforms._overlap import Rebuilt, average_patches

Floats = NDArray[np.float32]
Combine = Callable[[Floats, Floats], tuple[Floats, Floats, NDArray[np.intp]]]
"""From the sources' mean-removed patches and their means, to the fused ones and each's winner."""


def patch_dictionary(value: Any, name: str) -> Floats:
    """Check an option that is a dictionary of square patches or its file; give it unit atoms."""
    if isinstance(value, str | os.PathLike):
        value = load_dictionary(value)
    atoms = _checks.real_array(value, name, ("n_atoms", "patch_size**2"))
    if atoms.size == 0 or patch_size_of(atoms) ** 2 != atoms.shape[1]:
        raise ValueError(f"{name} must have a square patch in each row, got shape {atoms.shape}")
    _checks.require_finite(atoms, name)
    return unit_rows(atoms).astype(np.float32)


def patch_size_of(dictionary: NDArray[Any]) -> int:
    return math.isqrt(dictionary.shape[1])


def fuse_patches(
    planes: Sequence[Plane], size: int, stride: int, combine: Combine, job: Job
) -> Fusion:
    weighed = range(job.wants_weights * len(planes))

    def rebuild(details: Floats, means: Floats) -> list[Rebuilt]:
        fused, fused_means, winners = combine(details, means)
        return [(fused, fused_means), *((None, (winners == x).astype(np.float32)) for x in weighed)]

    layers = average_patches(planes, size, stride, rebuild, job.n_threads, activity="Fusing")
    return _cropped(layers, *planes[0].shape)


def fuse_patches_on_gpu(
    planes: Sequence[Plane], dictionary: Floats, stride: int, limits: Limits, job: Job, **rule: bool
) -> Fusion:
    """A rule cannot be a Python function there, so `rule` sets the fields of the kernel's."""
    from sparsefuse.sparse.cuda import _fusion

    size, n_layers = patch_size_of(dictionary), 1 + job.wants_weights * len(planes)
    origins = patching.origins(planes[0].shape, size, stride)
    padded = [patching.pad_to_patch(plane, size) for plane in planes]
    total = _fusion.fuse_patches(
        padded, dictionary, limits, _fusion.Rule(**rule), origins, n_layers
    )
    return _cropped(total, *planes[0].shape)


def _cropped(layers: Floats, height: int, width: int) -> Fusion:
    layers = np.ascontiguousarray(layers[:, :height, :width])
    return Fusion(layers[0], layers[1:] if len(layers) > 1 else None)
