"""The arrays that the OMP kernel works on. Those named `coarse` are int16 copies for screening."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.simd import REGISTER_BYTES, aligned_zeros, padded

LANES = 16
"""Signals that advance together."""
SQUARE = LANES * LANES
"""The values of a vector for each signal, which are reduced together."""
ZERO_ROWS = 3
"""Above the Cholesky factor, so that any number of its rows can be read four at a time."""
BLOCK = 128
"""Atoms scored at once. Dictionaries are padded to a multiple."""
SHARED_ROWS = 64
"""Of the factor, in which signals share vectors. In later rows a signal fills them alone."""
PANEL = 64 if REGISTER_BYTES == 64 else 16
"""Atoms correlated at once. Four signals' int32 sums take half of the registers."""
FULL_SCALE = 32760
"""What 1 becomes in int16, with room for a unit vector's rounding."""
CACHE_BYTES = 2**20
"""About what a core has to itself."""
ROUNDING = 4
"""The relative error of a correlation, in machine epsilons."""
DEPENDENCE = 8
"""An atom is refused if the Gram matrix's condition number would pass 1 / (this many epsilons)."""


class Atoms(NamedTuple):
    """Unit-norm atoms, zero-padded in number and length."""

    rows: NDArray[Any]  # (n_atoms, n_features)
    inverse_norms: NDArray[Any]  # (n_atoms,)
    coarse_panels: NDArray[np.int16]  # (n_panels, n_features / 2, PANEL pairs of features)
    coarse_error: float  # The largest norm of what rounding added to an atom there
    columns: NDArray[Any]  # (n_features, n_atoms) if they are few, or else no rows
    n_columns: int  # Of those, without the gap that spreads them over the cache
    is_small: bool  # A rebase is then cheap enough to keep the shortlists short.
    max_pending: int  # Past this, correlating afresh is cheaper than a Gram row for each atom.
    gram: NDArray[Any]  # (n_atoms, n_atoms), or no rows where it would not pay
    coarse_gram: NDArray[np.int16]


class Workspace(NamedTuple):
    """The state of one batch of signals."""

    signals: NDArray[Any]  # (n_sources, LANES, n_features), as of the last rebase
    coarse_signals: NDArray[np.int16]
    firsts: NDArray[Any]  # (n_sources, LANES, n_atoms): the products with `Atoms.columns`
    coarse_correlations: NDArray[np.int16]  # (n_sources, LANES, n_atoms)
    scores: NDArray[np.int16]  # (LANES, n_atoms)
    block_bests: NDArray[np.int32]  # (n_blocks, LANES)
    coarse_partials: NDArray[np.int16]  # (n_blocks, SQUARE)
    partials: NDArray[Any]  # (LANES, LANES): a vector for each signal, before its reduction
    shortlist: NDArray[np.int32]  # (LANES * n_atoms + 1,), each atom * LANES + lane
    support: NDArray[np.int32]  # (limit, LANES)
    overlaps: NDArray[Any]  # (limit, LANES): the newest atom with the earlier ones
    factor: NDArray[Any]  # (ZERO_ROWS + SHARED_ROWS + 1, limit, LANES): lower triangular
    later_rows: NDArray[Any]  # (LANES, ZERO_ROWS + limit - SHARED_ROWS, limit)
    own: NDArray[Any]  # (2, limit): one lane's overlaps, and their weights
    coefs: NDArray[Any]  # (n_sources, limit, LANES), since the last rebase
    coarse_coefs: NDArray[np.int16]
    spaced_coefs: NDArray[np.int16]  # (n_sources, 2 * limit + 1): one lane's, between zeros
    banked: NDArray[Any]  # Like `coefs`, up to the last rebase
    correlations: NDArray[Any]  # (n_sources, LANES), with the newest atom
    energies: NDArray[Any]  # (n_sources, LANES), of the residuals
    # The rest have one value a lane.
    counts: NDArray[np.int32]  # Atoms chosen
    cutoffs: NDArray[np.int32]  # The lowest score that the truly best atom can have
    bests: NDArray[Any]  # The highest exact score so far
    first_errors: NDArray[Any]  # The most that rounding signals and atoms can move a score
    pending_errors: NDArray[Any]  # The same for pending atoms
    units: NDArray[Any]  # The power of two that the signal was divided by
    scales: NDArray[Any]  # From `signals` to `coarse_signals`
    bases: NDArray[Any]  # The strongest source's energy at the last rebase
    goals: NDArray[Any]  # The energy at which to stop
    noise: NDArray[Any]  # The energy that rounding may have put into `signals`
    floors: NDArray[Any]  # The correlation that cannot be told from rounding
    traces: NDArray[Any]  # Of the support's inverse Gram matrix: how much it amplifies rounding
    n_listed: NDArray[Any]  # The shortlist's length
    n_checked: NDArray[Any]  # The sum of those since the last rebase


def new_workspace(atoms: Atoms, n_sources: int, limit: int) -> Workspace:
    (n_atoms, n_features), dtype = atoms.rows.shape, atoms.rows.dtype
    width, n_later = padded(limit, LANES) | LANES, max(limit - SHARED_ROWS, 0)
    return Workspace(
        aligned_zeros((n_sources, LANES, n_features), dtype),
        aligned_zeros((n_sources, LANES, n_features), np.int16),
        aligned_zeros((n_sources, LANES, n_atoms * bool(atoms.n_columns)), dtype),
        aligned_zeros((n_sources, LANES, n_atoms), np.int16),
        aligned_zeros((LANES, n_atoms), np.int16),
        np.zeros((n_atoms // BLOCK, LANES), np.int32),
        aligned_zeros((n_atoms // BLOCK, SQUARE), np.int16),
        aligned_zeros((LANES, LANES), dtype),
        np.zeros(LANES * n_atoms + 1, np.int32),
        aligned_zeros((limit, LANES), np.int32),
        aligned_zeros((limit, LANES), dtype),
        # Odd strides spread over the cache.
        aligned_zeros((ZERO_ROWS + min(limit, SHARED_ROWS + 1), limit | 1, LANES), dtype),
        aligned_zeros((LANES, ZERO_ROWS + n_later, width), dtype),
        aligned_zeros((2, width), dtype),
        aligned_zeros((n_sources, limit, LANES), dtype),
        np.zeros((n_sources, limit, LANES), np.int16),
        np.zeros((n_sources, 2 * limit + 1), np.int16),
        aligned_zeros((n_sources, limit, LANES), dtype),
        *np.zeros((2, n_sources, LANES), dtype),
        *np.zeros((2, LANES), np.int32),
        *aligned_zeros((12, LANES), dtype),
    )
