"""Filling a plane's gaps: a guess from half the size, masked OMP, and then refinement."""

import numpy as np
from numpy.typing import NDArray

from sparsefuse.sparse._omp import omp_coder
from sparsefuse.sparse._signals import Signals
from sparsefuse.sparse.restoration._adapting import adapted
from sparsefuse.sparse.restoration._rebuilding import SIZE, PatchCoder, noise_limits, shipped_atoms
from sparsefuse.sparse.restoration._scales import doubled, halved
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._overlap import Rebuilt, average_patches
from sparsefuse.transforms._patches import Floats

Mask = NDArray[np.bool_]

_N_ATOMS, _STRIDE = 4, 2
# As shares of the picture's contrast. The first is what masked OMP may leave.
_LEAST_ERROR = 0.0075
_ERRORS = 0.06, 0.035, 0.02, 0.01
_REFINING_STRIDES = 3, 2, 4  # Taking turns keeps any one grid from showing.
_RELAXATION = 1.8


def filled(plane: Floats, missing: Mask, contrast: float, n_threads: int) -> Floats:
    """Some pixel must be known. `contrast` is the range of the picture's brightness."""
    if not missing.any():
        return plane
    known = (~missing).astype(np.float32)
    shares = halved(known)
    small = halved(plane * known)
    np.divide(small, shares, out=small, where=shares > 0)
    small = filled(small, shares == 0, contrast, n_threads)
    plane = np.where(missing, doubled(small, plane.shape), plane)
    # Further from known pixels the guess is better than OMP, and stands in for them.
    _extend(plane, missing & (smooth(known) > 0), contrast, n_threads)
    _refine(plane, missing, contrast, n_threads)
    return plane


def _extend(plane: Floats, missing: Mask, contrast: float, n_threads: int) -> None:
    """Fit atoms to each patch's other pixels, and let them give the missing ones."""
    atoms = shipped_atoms()
    limits = noise_limits(_LEAST_ERROR * contrast)._replace(n_atoms=_N_ATOMS)
    like = Signals(np.empty((0, SIZE**2), np.float32), np.empty((0, SIZE**2), bool), False)
    coder = omp_coder(atoms, like, 0, limits, False, 1)

    def rebuild(details: Floats, means: Floats) -> list[Rebuilt]:
        seen = details[1] + means[1, :, np.newaxis] < 0.5
        counts = seen.sum(axis=1, dtype=np.float32)
        offsets = np.einsum("ij,ij->i", details[0], seen) / np.maximum(counts, 1)
        patches, has_gaps = details[0] - offsets[:, np.newaxis], counts < SIZE**2
        signals = Signals(patches[has_gaps], seen[has_gaps], False)
        patches[has_gaps] = signals.coded(coder, len(atoms), 1, warns=False) @ atoms
        return [(patches, means[0] + offsets)]

    layers = [plane, missing.astype(np.float32)]
    (fits,) = average_patches(layers, SIZE, _STRIDE, rebuild, n_threads, where=missing)
    np.copyto(plane, fits, where=missing)


def _refine(plane: Floats, missing: Mask, contrast: float, n_threads: int) -> None:
    """Take the fill's errors for noise, and remove ever less of it."""
    atoms = shipped_atoms()
    for error in _ERRORS:
        limits = noise_limits(error * contrast)
        atoms = adapted(atoms, plane, limits, 1, n_threads)
        coder = PatchCoder(atoms, limits)
        for stride in _REFINING_STRIDES:
            fits = coder.rebuilt(plane, stride, n_threads, where=missing)[missing]
            plane[missing] += _RELAXATION * (fits - plane[missing])
