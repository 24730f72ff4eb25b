"""Rebuilding a plane from the atoms that stand out of its noise (Elad and Aharon, 2006)."""

import functools

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io._dictionaries import SHIPPED, load_dictionary
from sparsefuse.sparse._coder import Coder
from sparsefuse.sparse._codes import add_atoms
from sparsefuse.sparse._limits import Limits
from sparsefuse.transforms._overlap import Rebuilt, average_patches
from sparsefuse.transforms._patches import Floats

SIZE = 8
_ERROR_IN_DEVIATIONS = 1.1


class PatchCoder(Coder):
    """Codes mean-removed patches."""

    def __init__(self, dictionary: Floats, limits: Limits) -> None:
        super().__init__(dictionary, np.float32, limits, 2**30, 1)
        self._dictionary = dictionary

    def approximate(self, patches: Floats) -> Floats:
        codes, fits = self.encode(patches[np.newaxis]), np.zeros_like(patches)
        add_atoms(fits, codes, codes.coefs[0], self._dictionary)
        return fits

    def rebuilt(
        self, plane: Floats, stride: int, n_threads: int, where: NDArray[np.bool_] | None = None
    ) -> Floats:
        """Return the average of the patches' approximations, at least `where` it is wanted."""

        def rebuild(details: Floats, means: Floats) -> list[Rebuilt]:
            return [(self.approximate(details[0]), means[0])]

        return average_patches([plane], SIZE, stride, rebuild, n_threads, where=where)[0]


@functools.cache
def shipped_atoms() -> Floats:
    return load_dictionary(SHIPPED / "sae.npz")


@functools.lru_cache(maxsize=8)
def shipped_coder(limits: Limits) -> PatchCoder:
    return PatchCoder(shipped_atoms(), limits)


def noise_limits(noise: float) -> Limits:
    """Code a patch until what is left could be noise alone."""
    return Limits(SIZE**2, _ERROR_IN_DEVIATIONS * noise * SIZE)
