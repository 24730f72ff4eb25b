"""Adapting atoms to one plane, by a few K-SVD iterations on a sample of its patches."""

import numpy as np

from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse._signals import Signals
from sparsefuse.sparse.learning._ksvd import update_atoms
from sparsefuse.sparse.restoration._rebuilding import SIZE, PatchCoder
from sparsefuse.transforms._patches import Floats, sample_patches

_BATCH_SIZE = 16_000
_FEW_USES = 50
_RELAXATION = 2.0  # The first update goes this many times as far, and the last once.


def adapted(
    atoms: Floats, plane: Floats, limits: Limits, n_iterations: int, n_threads: int
) -> Floats:
    rng = np.random.default_rng(0)
    patches = sample_patches(plane, SIZE, min(n_iterations, 4) * _BATCH_SIZE, rng)
    patches -= patches.mean(axis=1, keepdims=True)
    # The others would get no atom, and so teach nothing.
    (strong,) = np.nonzero(np.einsum("ij,ij->i", patches, patches) > limits.max_error**2)
    for reach in np.linspace(_RELAXATION, 1, n_iterations if len(strong) else 0):
        batch, moved = patches[rng.permutation(strong)[:_BATCH_SIZE]], atoms.copy()
        codes = Signals.of(batch).coded(PatchCoder(atoms, limits), len(atoms), n_threads, False)
        uses = update_atoms(batch, codes, moved)[1][:, np.newaxis]
        # An atom that few patches use would learn their noise.
        steps = reach * uses / (uses + _FEW_USES) * (moved - atoms)
        atoms = unit_rows(atoms + steps).astype(np.float32)
    return atoms
