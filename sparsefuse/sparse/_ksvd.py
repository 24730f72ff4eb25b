"""K-SVD (Aharon, Elad and Bruckstein, 2006), with the update of Rubinstein et al. (2008)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sparsefuse import _checks
from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse._numba.matmul import WIDTH, pad_matrix, product
from sparsefuse._progress import track
from sparsefuse.sparse._atoms import dot, unit_rows
from sparsefuse.sparse._codes import Codes, add_atoms
from sparsefuse.sparse._omp import omp
from sparsefuse.sparse._sampling import draw

_MIN_USES = 4
_MAX_CORRELATION = 0.99


def train_ksvd(
    signals: NDArray[Any],
    n_atoms: int,
    rng: np.random.Generator,
    n_threads: int | None,
    *,
    n_iterations: int = 80,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    batch_size: int | None = None,
    relaxation: float = 3.0,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the atoms, and each iteration's residual relative to its signals."""
    n_signals, n_features = signals.shape
    batch_size = (
        32 * n_atoms if batch_size is None else _checks.positive_int(batch_size, "batch_size")
    )
    scale = float(np.abs(signals).max()) or 1.0
    if max_error is not None:
        max_error = _checks.non_negative(max_error, "max_error") / scale
    elif n_nonzero_coefs is None:
        n_nonzero_coefs = min(8, -(-n_features // 2))  # A full basis would leave nothing to learn.
    padded = np.zeros((n_signals, simd.padded(n_features, WIDTH)), signals.dtype)
    np.divide(signals, scale, out=padded[:, :n_features])

    # Strong signals are drawn more often and scaled down, which keeps the expected error but lowers
    # its variance. Under an error bound, a signal's scale must stay.
    norms = np.sqrt(np.einsum("ij,ij->i", padded, padded))
    chances = norms**1.5 if max_error is None else np.ones_like(norms)
    cumulative = np.cumsum(chances, dtype=np.float64)

    # Atoms start at signals, and at random where those run out.
    atoms = np.zeros((n_atoms, padded.shape[1]), signals.dtype)
    atoms[:, :n_features] = rng.standard_normal((n_atoms, n_features))
    starts = rng.permutation(np.unique(draw(cumulative, 2 * n_atoms, rng)))
    starts = starts[norms[starts] > 0][:n_atoms]
    atoms[: len(starts)] = padded[starts]
    atoms[:] = unit_rows(atoms)

    losses = np.empty(_checks.positive_int(n_iterations, "n_iterations"))
    reaches = np.linspace(1, _checks.positive(relaxation, "relaxation"), n_iterations)[::-1]
    for iteration in track(range(n_iterations), "Training"):
        batch, previous = padded, atoms.copy()
        if batch_size < n_signals and cumulative[-1]:
            drawn = draw(cumulative, batch_size, rng)
            batch = padded[drawn]
            batch *= chances[drawn, np.newaxis] ** -0.5
        limits: dict[str, Any] = {"n_nonzero_coefs": n_nonzero_coefs, "max_error": max_error}
        codes = omp(batch, atoms, n_threads=n_threads, **limits)
        residuals, uses = update_atoms(batch, codes, atoms)
        atoms[:] = unit_rows(previous + reaches[iteration] * (atoms - previous))
        errors = np.einsum("ij,ij->i", residuals, residuals)
        losses[iteration] = math.sqrt(errors.sum() / (np.einsum("ij,ij->", batch, batch) or 1))
        rare = uses < min(_MIN_USES, max(codes.nnz // (4 * n_atoms), 1))
        replace_atoms(atoms, rare, batch, errors)
    return atoms[:, :n_features], losses


def update_atoms(
    signals: NDArray[Any], codes: csr_array, atoms: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Refit each atom and its coefficients in turn; return the residuals and each atom's uses."""
    residuals = signals.copy()
    add_atoms(residuals, Codes(codes.indptr, codes.indices, codes.data[None]), -codes.data, atoms)
    users = codes.tocsc()
    _sweep(residuals, users.indptr, users.indices, users.data, atoms, np.empty_like(atoms[:1]))
    return residuals, np.diff(users.indptr)


def replace_atoms(
    atoms: NDArray[Any], rare: NDArray[np.bool_], signals: NDArray[Any], errors: NDArray[Any]
) -> None:
    """Give rare atoms, and near copies of earlier ones, to the worst represented signals."""
    rows = pad_matrix(atoms)
    correlations = np.abs(product(rows, pad_matrix(rows.T))[: len(atoms), : len(atoms)])
    copies = np.tril(correlations > _MAX_CORRELATION, -1)[:, ~rare].any(axis=1)
    if not len(spare := np.flatnonzero(rare | copies)):
        return
    worst = np.argsort(-errors, kind="stable")[: 8 * len(spare)]
    for candidate in unit_rows(signals[worst[errors[worst] > 0]]):
        if len(spare) and np.abs(np.einsum("ij,j->i", atoms, candidate)).max() <= _MAX_CORRELATION:
            atoms[spare[0]], spare = candidate, spare[1:]


@kernel
def _sweep(
    residuals: NDArray[Any],
    starts: NDArray[Any],
    users: NDArray[Any],
    coefs: NDArray[Any],
    atoms: NDArray[Any],
    new: NDArray[Any],
) -> None:
    """With E the users' residuals without this atom: d = E'g / |E'g|, and then g = E d."""
    n_features = atoms.shape[1]
    for atom in range(len(atoms)):
        uses = range(starts[atom], starts[atom + 1])
        weight = 0.0
        new[0, :] = 0
        for use in uses:
            weight += coefs[use] ** 2
            for at in range(0, n_features, WIDTH):
                values = simd.load(residuals, (users[use], at), WIDTH) * coefs[use]
                simd.store(new, (0, at), simd.load(new, (0, at), WIDTH) + values)
        for feature in range(n_features):
            new[0, feature] += weight * atoms[atom, feature]
        norm = math.sqrt(dot(new, 0, new, 0))
        if norm < 1e-15:
            continue
        for feature in range(n_features):
            new[0, feature] /= norm
        overlap = dot(new, 0, atoms, atom)
        for use in uses:
            coef = dot(residuals, users[use], new, 0) + coefs[use] * overlap
            for at in range(0, n_features, WIDTH):
                values = simd.load(residuals, (users[use], at), WIDTH)
                values += simd.load(atoms, (atom, at), WIDTH) * coefs[use]
                simd.store(
                    residuals, (users[use], at), values - simd.load(new, (0, at), WIDTH) * coef
                )
        for feature in range(n_features):
            atoms[atom, feature] = new[0, feature]
