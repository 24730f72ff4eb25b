"""Learning a dictionary with a sparse autoencoder (Chen, 2025, section 3.1)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._numba.matmul import pad_matrix, product
from sparsefuse._numba.simd import aligned_zeros
from sparsefuse._progress import track
from sparsefuse._threads import spans
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse.learning import _network as network
from sparsefuse.sparse.learning._sampling import draw
from sparsefuse.sparse.learning._training_set import MIN_SAMPLE, training_set

_N_MOMENTS = {"adam": 2, "sgd": 0}

# Chosen by the residual of 8-atom OMP on held-out patches of photographs, thermal and CT images.
_WHITENING_POWER = 0.35
_INPUT_NORM = 3.8
_INITIAL_NORM = 0.8
_ACTIVE_UNITS = 1.0
_TOTAL_DECAY = 0.028  # At three times this, units die.

_MAX_COVARIANCE_ROWS = 16384
_STEPS_PER_DRAW = 200


def train_autoencoder(
    signals: Any,
    n_atoms: int,
    rng: np.random.Generator,
    n_threads: int,
    *,
    init: NDArray[Any] | None = None,
    callback: Callable[[float], object] | None = None,
    n_steps: int = 2500,
    batch_size: int = 256,
    learning_rate: float = 0.12,
    rate_decay: float = 0.005,
    weight_decay: float | None = None,
    sparsity: float | None = None,
    sparsity_weight: float = 1.0,
    optimizer: str = "adam",
    whiten: bool = True,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the atoms, of any norm, and each step's loss."""
    _checks.positive_int(n_steps, "n_steps")
    if _checks.positive_int(batch_size, "batch_size") % 4:
        raise OptionError(f"batch_size must be a multiple of 4, got {batch_size}")
    _checks.non_negative(learning_rate, "learning_rate")
    _checks.non_negative(rate_decay, "rate_decay")
    if weight_decay is None:
        weight_decay = _TOTAL_DECAY / n_atoms
    if sparsity is None:
        sparsity = min(_ACTIVE_UNITS / n_atoms, 0.5)
    if not 0 < _checks.non_negative(sparsity, "sparsity") < 1:
        raise OptionError(f"sparsity must lie between 0 and 1, got {sparsity}")
    n_moments = _N_MOMENTS[_checks.one_of(optimizer, _N_MOMENTS, "optimizer")]
    objective = network.Objective(
        weight_decay=_checks.non_negative(weight_decay, "weight_decay"),
        sparsity=float(sparsity),
        sparsity_weight=_checks.non_negative(sparsity_weight, "sparsity_weight"),
        offset=0.5 if _checks.boolean(whiten, "whiten") else 0.0,
    )

    signals = training_set(signals).sample(max(MIN_SAMPLE, 1024 * n_atoms), rng)
    n_features = signals.shape[1]
    layers, slopes = (network.new_layers(n_features, n_atoms, np.float32) for _ in range(2))
    encoder, decoder = layers.encoder[:n_features, :n_atoms], layers.decoder[:n_atoms, :n_features]
    layers.hidden_bias[:n_atoms] = math.log(sparsity / (1 - sparsity))
    reach = math.sqrt(6 / (n_features + n_atoms + 1))
    encoder[:], decoder[:] = (rng.uniform(-reach, reach, each.shape) for each in (encoder, decoder))
    if whiten:
        inputs, chances, whitening, colouring = _whiten(signals, rng)
        # Units start at signals; the noise parts those that start at the same one.
        decoder *= 0.05
        if init is None:
            starts = inputs[draw(chances, n_atoms, rng)] * (_INITIAL_NORM / _INPUT_NORM)
        else:
            starts = unit_rows(product(pad_matrix(init), whitening)) * _INITIAL_NORM
        decoder += starts[:n_atoms, :n_features]
        encoder[:] = decoder.T
    else:
        inputs, chances = pad_matrix(signals), np.linspace(0, 1, len(signals) + 1)[1:]
        if init is not None:
            encoder[:], decoder[:] = init.T, init

    batch = network.new_batch(layers, batch_size, n_features, n_atoms)
    moments = aligned_zeros((n_moments, len(layers.flat)), np.float32)
    rates = learning_rate / (1 + rate_decay * np.arange(n_steps, dtype=np.float64))  # Eq. 10
    losses = np.empty(n_steps)
    for span in track(spans(n_steps, _STEPS_PER_DRAW), "Training"):
        drawn = rng.permutation(draw(chances, _STEPS_PER_DRAW * batch_size, rng))
        rows = drawn.reshape(-1, batch_size)[: span.stop - span.start]
        steps = network.Steps(inputs, rows, rates[span], span.start, moments)
        losses[span] = network.train(layers, objective, batch, slopes, steps, n_threads)
        if callback:
            for loss in losses[span].tolist():
                callback(loss)
    if not np.isfinite(layers.flat).all():
        raise ValueError("training diverged; lower learning_rate")
    # The paper takes the weights into the hidden units. Those out of them code better.
    atoms = product(layers.decoder, colouring)[:n_atoms, :n_features] if whiten else encoder.T
    return atoms, losses


def _whiten(
    signals: NDArray[Any], rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.float32], NDArray[np.float32]]:
    """Normalise contrast and flatten the spectrum part-way.

    Return the inputs, their cumulative chances of being drawn, and the matrices that do and undo
    the whitening. Stronger signals are drawn more often, since most weak patches are noise.
    """
    inputs = pad_matrix(signals / (np.abs(signals).max() or 1))
    norms = np.sqrt(np.einsum("ij,ij->i", inputs, inputs))
    inputs /= np.maximum(norms, 1e-12)[:, np.newaxis]
    chances = np.cumsum(np.sqrt(norms[: len(signals)]), dtype=np.float64)

    sample = pad_matrix(inputs[draw(chances, min(4 * len(inputs), _MAX_COVARIANCE_ROWS), rng)])
    covariance = product(sample.T, sample) / len(sample)
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    variances = np.maximum(variances, 0)
    gains = (variances + 1e-4 / len(variances)) ** -_WHITENING_POWER
    gains *= _INPUT_NORM / (math.sqrt(np.sum(variances * gains**2)) or 1)
    whitening, colouring = (
        pad_matrix(np.einsum("ik,k,jk->ij", axes, each, axes)) for each in (gains, 1 / gains)
    )
    return product(inputs, whitening), chances, whitening, colouring
