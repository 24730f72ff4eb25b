"""K-SVD (Aharon, Elad and Bruckstein, 2006), with the update of Rubinstein et al. (2008)."""

import math
from collections.abc import Callable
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
from sparsefuse.sparse._limits import limits_for
from sparsefuse.sparse._omp import omp_coder
from sparsefuse.sparse._signals import Signals
from sparsefuse.sparse.learning._sampling import draw
from sparsefuse.sparse.learning._training_set import MIN_SAMPLE, training_set

_MIN_USES = 4
_MAX_CORRELATION = 0.99


def train_ksvd(
    signals: Any,
    n_atoms: int,
    rng: np.random.Generator,
    n_threads: int,
    *,
    init: NDArray[Any] | None = None,
    callback: Callable[[float], object] | None = None,
    n_iterations: int = 80,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    batch_size: int | None = None,
    relaxation: float = 3.0,
    positive: bool = False,
    positive_atoms: bool = False,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the atoms, and each iteration's residual relative to its signals."""
    losses = np.empty(_checks.positive_int(n_iterations, "n_iterations"))
    reaches = np.linspace(1, _checks.positive(relaxation, "relaxation"), n_iterations)[::-1]
    batch_size = (
        32 * n_atoms if batch_size is None else _checks.positive_int(batch_size, "batch_size")
    )
    _checks.boolean(positive, "positive")
    _checks.boolean(positive_atoms, "positive_atoms")
    signals = training_set(signals).sample(max(MIN_SAMPLE, 16 * batch_size), rng)
    n_signals, n_features = signals.shape
    scale = float(np.abs(signals).max()) or 1.0
    if max_error is not None:
        max_error = _checks.non_negative(max_error, "max_error") / scale
    elif n_nonzero_coefs is None:
        n_nonzero_coefs = min(8, -(-n_features // 8))  # Long codes fit well in any atoms.
    limits = limits_for((n_atoms, n_features), n_nonzero_coefs, max_error)
    padded = np.zeros((n_signals, simd.padded(n_features, WIDTH)), signals.dtype)
    np.divide(signals, scale, out=padded[:, :n_features])

    # Strong signals are drawn more often and scaled down, which keeps the expected error but lowers
    # its variance. Under an error bound, a signal's scale must stay.
    norms = np.sqrt(np.einsum("ij,ij->i", padded, padded))
    chances = norms**1.5 if max_error is None else np.ones_like(norms)
    cumulative = np.cumsum(chances, dtype=np.float64)

    if init is None:
        starts = rng.permutation(np.unique(draw(cumulative, 2 * n_atoms, rng)))
        init = padded[starts, :n_features]
    atoms = np.zeros((n_atoms, padded.shape[1]), signals.dtype)
    atoms[:, :n_features] = first_atoms(init, n_atoms, positive_atoms, rng)

    for iteration in track(range(n_iterations), "Training"):
        batch, previous = padded, atoms.copy()
        if batch_size < n_signals and cumulative[-1]:
            drawn = draw(cumulative, batch_size, rng)
            batch = padded[drawn]
            batch *= chances[drawn, np.newaxis] ** -0.5
        coder = omp_coder(
            atoms, given := Signals.of(batch), len(batch), limits, positive, n_threads
        )
        codes = given.coded(coder, n_atoms, n_threads, warns=False)
        residuals, uses = update_atoms(batch, codes, atoms, positive, positive_atoms)
        further = previous + reaches[iteration] * (atoms - previous)
        atoms[:] = unit_rows(further.clip(0) if positive_atoms else further)
        errors = np.einsum("ij,ij->i", residuals, residuals)
        losses[iteration] = math.sqrt(errors.sum() / (np.einsum("ij,ij->", batch, batch) or 1))
        replace_atoms(atoms, rarely_used(uses), batch.clip(0) if positive_atoms else batch, errors)
        if callback:
            callback(float(losses[iteration]))
    return atoms[:, :n_features], losses


def first_atoms(
    starts: NDArray[Any], n_atoms: int, is_positive: bool, rng: np.random.Generator
) -> NDArray[Any]:
    """Return unit atoms along the first `starts`, and at random where those are zero or run out."""
    atoms = rng.standard_normal((n_atoms, starts.shape[1]))
    if is_positive:
        atoms, starts = np.abs(atoms), starts.clip(0)
    usable = np.flatnonzero(starts[:n_atoms].any(axis=1))
    atoms[usable] = starts[usable]
    return unit_rows(atoms).astype(starts.dtype)


def update_atoms(
    signals: NDArray[Any],
    codes: csr_array,
    atoms: NDArray[Any],
    positive: bool = False,
    positive_atoms: bool = False,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Refit each atom and its coefficients in turn; return the residuals and each atom's uses."""
    residuals = signals.copy()
    add_atoms(residuals, Codes(codes.indptr, codes.indices, codes.data[None]), -codes.data, atoms)
    users, new = codes.tocsc(), np.empty_like(atoms[:1])
    _sweep(residuals, users.indptr, users.indices, users.data, atoms, new, positive, positive_atoms)
    return residuals, np.diff(users.indptr)


def rarely_used(uses: NDArray[Any]) -> NDArray[np.bool_]:
    return uses < min(_MIN_USES, max(uses.sum() // (4 * len(uses)), 1))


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
    worst = worst[(errors[worst] > 0) & signals[worst].any(axis=1)]
    for candidate in unit_rows(signals[worst]):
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
    positive: bool,
    positive_atoms: bool,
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
            if positive_atoms:
                new[0, feature] = max(new[0, feature], 0)
        norm = math.sqrt(dot(new, 0, new, 0))
        if norm < 1e-15:
            continue
        for feature in range(n_features):
            new[0, feature] /= norm
        overlap = dot(new, 0, atoms, atom)
        for use in uses:
            coef = dot(residuals, users[use], new, 0) + coefs[use] * overlap
            if positive and coef < 0:
                coef -= coef  # Zero, in the same precision
            for at in range(0, n_features, WIDTH):
                values = simd.load(residuals, (users[use], at), WIDTH)
                values += simd.load(atoms, (atom, at), WIDTH) * coefs[use]
                simd.store(
                    residuals, (users[use], at), values - simd.load(new, (0, at), WIDTH) * coef
                )
        for feature in range(n_features):
            atoms[atom, feature] = new[0, feature]
