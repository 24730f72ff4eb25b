"""Rebuilding planes from the atoms that stand out of their noise (Elad and Aharon, 2006)."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from sparsefuse.io._dictionaries import SHIPPED, load_dictionary
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import add_atoms
from sparsefuse.sparse._limits import Limits
from sparsefuse.transforms._overlap import Rebuilt, average_patches
from sparsefuse.transforms._patches import Floats

SIZE = 8
_ERROR_IN_DEVIATIONS = 1.1


class PatchCoder(Coder):
    """Codes the mean-removed patches of one plane, or of several end to end."""

    def __init__(self, dictionary: Floats, limits: Limits) -> None:
        super().__init__(dictionary, np.float32, limits, 2**30, 1)
        self.dictionary = dictionary

    def approximate(self, signals: Floats) -> Floats:
        codes, fits = self.encode(signals[np.newaxis]), np.zeros_like(signals)
        add_atoms(fits, codes, codes.coefs[0], self.dictionary)
        return fits


@functools.cache
def shipped_atoms() -> Floats:
    return load_dictionary(SHIPPED / "sae.npz")


@functools.lru_cache(maxsize=8)
def shipped_coder(limits: Limits) -> PatchCoder:
    return PatchCoder(shipped_atoms(), limits)


def noise_limits(noise: float, n_features: int) -> Limits:
    """Code a patch until what is left could be noise alone."""
    return Limits(SIZE**2, _ERROR_IN_DEVIATIONS * noise * math.sqrt(n_features))


def denoised(
    planes: Sequence[Floats] | Floats, coder: PatchCoder, stride: int, n_threads: int
) -> Floats:
    """Average the patches' approximations. All the planes of a patch share one code."""

    def rebuild(details: Floats, means: Floats) -> list[Rebuilt]:
        return list(zip(split(coder.approximate(joined(details))), means, strict=True))

    return average_patches(planes, SIZE, stride, rebuild, n_threads)


def joined(patches: Floats) -> Floats:
    """From shape (n_planes, n_patches, SIZE**2) to one signal a patch."""
    return patches.swapaxes(0, 1).reshape(-1, len(patches) * SIZE**2)


def split(signals: Floats) -> Floats:
    """Undo `joined`."""
    return np.ascontiguousarray(signals.reshape(len(signals), -1, SIZE**2).swapaxes(0, 1))
