"""The sparse autoencoder's loss, gradient and optimisers, as kernels.

Equation numbers are those of Chen (2025). Layers are padded to WIDTH; masks keep the padding idle.
A step has three rounds, each cut into the same shards whatever the number of threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.matmul import WIDTH, matmul, spaced_zeros
from sparsefuse._numba.references import by_reference
from sparsefuse._threads import map_blocks
from sparsefuse.sparse.learning import _rounds as tasks

_ADAM_DECAYS = 0.9, 0.99
_N_ROUNDS, _N_SHARDS = 3, 4
_MIN_SHARED_PRODUCTS = 2**19  # A smaller layer's step is too short to share out.


class Layers(NamedTuple):
    """Parameters or their gradients. The others are views of `flat`."""

    flat: NDArray[Any]
    encoder: NDArray[Any]  # (n_features, n_hidden)
    decoder: NDArray[Any]  # (n_hidden, n_features)
    hidden_bias: NDArray[Any]
    output_bias: NDArray[Any]


class Objective(NamedTuple):
    weight_decay: float  # lambda
    sparsity: float  # rho
    sparsity_weight: float  # beta
    offset: float  # From an input to its target, which a sigmoid must be able to reach


class Steps(NamedTuple):
    """A run of training steps."""

    signals: NDArray[Any]  # (n_signals, n_features), padded
    rows: NDArray[np.intp]  # (n_steps, batch_size): each step's signals
    rates: NDArray[np.float64]  # (n_steps,)
    n_earlier: int
    moments: NDArray[Any]  # (2, n_parameters) for Adam; no rows for plain descent


class Batch(NamedTuple):
    inputs: NDArray[Any]  # (batch_size, n_features)
    hidden: NDArray[Any]  # (batch_size, n_hidden)
    output_errors: NDArray[Any]
    hidden_errors: NDArray[Any]
    decoder_transposed: NDArray[Any]
    sparsity_slopes: NDArray[Any]  # (n_hidden,)
    hidden_mask: NDArray[Any]
    output_mask: NDArray[Any]


def new_layers(n_features: int, n_hidden: int, dtype: DTypeLike) -> Layers:
    n_features, n_hidden = simd.padded(n_features, WIDTH), simd.padded(n_hidden, WIDTH)
    sizes = [n_features * (n_hidden + WIDTH), n_hidden * (n_features + WIDTH), n_hidden, n_features]
    flat = simd.aligned_zeros((sum(sizes),), dtype)
    encoder, decoder, *biases = np.split(flat, np.cumsum(sizes[:-1]))
    # Rows are spaced as by `spaced_zeros`.
    encoder, decoder = encoder.reshape(n_features, -1), decoder.reshape(n_hidden, -1)
    return Layers(flat, encoder[:, :n_hidden], decoder[:, :n_features], *biases)


def new_batch(layers: Layers, batch_size: int, n_features: int, n_hidden: int) -> Batch:
    """`batch_size` must be a multiple of 4."""
    (n_inputs, n_units), dtype = layers.encoder.shape, layers.flat.dtype
    return Batch(
        inputs=spaced_zeros(batch_size, n_inputs, dtype),
        hidden=spaced_zeros(batch_size, n_units, dtype),
        output_errors=spaced_zeros(batch_size, n_inputs, dtype),
        hidden_errors=spaced_zeros(batch_size, n_units, dtype),
        decoder_transposed=spaced_zeros(n_inputs, n_units, dtype),
        sparsity_slopes=np.zeros(n_units, dtype),
        hidden_mask=(np.arange(n_units) < n_hidden).astype(dtype),
        output_mask=(np.arange(n_inputs) < n_features).astype(dtype),
    )


def train(
    layers: Layers, objective: Objective, batch: Batch, slopes: Layers, steps: Steps, n_threads: int
) -> NDArray[np.float64]:
    """Take the steps, and return the loss of Eq. 5 before each. `slopes` gets the last gradient."""
    losses, tally = np.zeros((len(steps.rows), _N_ROUNDS * _N_SHARDS)), tasks.new_tally()
    n_products = len(batch.inputs) * layers.encoder.size
    n_workers = min(n_threads, _N_SHARDS) if n_products >= _MIN_SHARED_PRODUCTS else 1

    def work(_: int) -> None:
        # Looking `n_products` times at the tally outlasts several tasks.
        _work(layers, objective, batch, slopes, steps, tally, n_products, losses.reshape(-1))

    list(map_blocks(work, range(n_workers), n_workers))
    return losses.sum(axis=1)


@kernel
def _work(
    layers: Layers,
    objective: Objective,
    batch: Batch,
    slopes: Layers,
    steps: Steps,
    tally: NDArray[np.int64],
    patience: int,
    losses: NDArray[np.float64],
) -> None:
    """Each task puts its part of the loss in `losses`."""
    layers, slopes = by_reference(layers), by_reference(slopes)
    batch, steps = by_reference(batch), by_reference(steps)
    while True:
        task = tasks.claim(tally, _N_SHARDS, len(losses), patience)
        if task < 0:
            return
        step, shard = task // (_N_ROUNDS * _N_SHARDS), task % _N_SHARDS
        stage = task // _N_SHARDS % _N_ROUNDS
        if stage == 0:
            losses[task] = _forward(layers, objective, batch, steps, step, shard)
        elif stage == 1:
            losses[task] = _backward(layers, objective, batch, slopes, shard)
        else:
            losses[task] = _update(layers, objective, slopes, steps, step, shard)
        tasks.finish(tally)


@inlined
def _span(length: int, multiple: int, shard: int) -> tuple[int, int]:
    count = length // multiple
    return count * shard // _N_SHARDS * multiple, count * (shard + 1) // _N_SHARDS * multiple


@inlined
def _forward(
    layers: Layers, objective: Objective, batch: Batch, steps: Steps, step: int, shard: int
) -> float:
    """Run a shard of the batch's rows through the network; return their squared errors' loss."""
    n_rows, n_features = batch.inputs.shape
    first, stop = _span(n_rows, 4, shard)
    for row in range(first, stop):
        for feature in range(0, n_features, WIDTH):
            values = simd.load(steps.signals, (steps.rows[step, row], feature), WIDTH)
            simd.store(batch.inputs, (row, feature), values)

    hidden = batch.hidden[first:stop]
    matmul(batch.inputs[first:stop], layers.encoder, hidden)
    for unit in range(0, len(layers.hidden_bias), WIDTH):
        bias = simd.load(layers.hidden_bias, (unit,), WIDTH)
        mask = simd.load(batch.hidden_mask, (unit,), WIDTH)
        for row in range(len(hidden)):
            active = _sigmoid(simd.load(hidden, (row, unit), WIDTH) + bias) * mask
            simd.store(hidden, (row, unit), active)

    matmul(hidden, layers.decoder, batch.output_errors[first:stop])
    squares = simd.zeros(hidden, WIDTH)
    for feature in range(0, n_features, WIDTH):
        bias = simd.load(layers.output_bias, (feature,), WIDTH)
        mask = simd.load(batch.output_mask, (feature,), WIDTH)
        for row in range(first, stop):
            output = _sigmoid(simd.load(batch.output_errors, (row, feature), WIDTH) + bias)
            target = simd.load(batch.inputs, (row, feature), WIDTH) + objective.offset
            error = (output - target) * mask
            squares += error * error
            error *= output * (1 - output) * (1 / n_rows)
            simd.store(batch.output_errors, (row, feature), error)
    return simd.total(squares) / (2 * n_rows)


@inlined
def _backward(
    layers: Layers, objective: Objective, batch: Batch, slopes: Layers, shard: int
) -> float:
    """Find the gradient for a shard of the hidden units; return their sparsity loss."""
    n_rows, n_features = batch.inputs.shape
    first, stop = _span(n_features, WIDTH, shard)
    _sum_rows(batch.output_errors, first, stop, slopes.output_bias)

    first, stop = _span(len(layers.hidden_bias), WIDTH, shard)
    _sum_rows(batch.hidden, first, stop, batch.sparsity_slopes)
    loss, wanted = 0.0, objective.sparsity
    for unit in range(first, stop):  # Eqs. 6 and 7
        mean = min(max(batch.sparsity_slopes[unit] / n_rows, 1e-6), 1 - 1e-6)
        on, off = wanted / mean, (1 - wanted) / (1 - mean)
        weight = objective.sparsity_weight * batch.hidden_mask[unit]
        loss += weight * (wanted * math.log(on) + (1 - wanted) * math.log(off))
        batch.sparsity_slopes[unit] = weight * (off - on) / n_rows

    transposed, errors = batch.decoder_transposed[:, first:stop], batch.hidden_errors[:, first:stop]
    for unit in range(stop - first):
        for feature in range(n_features):
            transposed[feature, unit] = simd.item(layers.decoder, (first + unit, feature))
    matmul(batch.output_errors, transposed, errors)
    for unit in range(first, stop, WIDTH):
        sparsity_slopes = simd.load(batch.sparsity_slopes, (unit,), WIDTH)
        sums = simd.zeros(errors, WIDTH)
        for row in range(n_rows):
            active = simd.load(batch.hidden, (row, unit), WIDTH)
            error = simd.load(batch.hidden_errors, (row, unit), WIDTH) + sparsity_slopes
            error *= active * (1 - active)
            simd.store(batch.hidden_errors, (row, unit), error)
            sums += error
        simd.store(slopes.hidden_bias, (unit,), sums)
    matmul(batch.inputs.T, errors, slopes.encoder[:, first:stop])
    matmul(batch.hidden.T[first:stop], batch.output_errors, slopes.decoder[first:stop])
    return loss


@inlined
def _sum_rows(matrix: NDArray[Any], first: int, stop: int, out: NDArray[Any]) -> None:
    for column in range(first, stop, WIDTH):
        sums = simd.zeros(matrix, WIDTH)
        for row in range(len(matrix)):
            sums += simd.load(matrix, (row, column), WIDTH)
        simd.store(out, (column,), sums)


@inlined
def _sigmoid(values: Any) -> Any:
    """Eq. 3, with exp(z) as the eighth power of a Pade approximant; within 1e-6."""
    eighth = simd.minimum(simd.maximum(values, -20), 20) * 0.125
    square = eighth * eighth
    even = 1 + square * (3 / 28 + square * (1 / 1680))
    odd = eighth * (1 / 2 + square * (1 / 84))
    up, down = even + odd, even - odd
    for _ in range(3):
        up, down = up * up, down * down
    return up / (up + down)


@inlined
def _update(
    layers: Layers, objective: Objective, slopes: Layers, steps: Steps, step: int, shard: int
) -> float:
    """Move a shard of the parameters, by Adam (Kingma and Ba, 2015) or by Eqs. 8 and 9.

    Return the loss of their decay (Eq. 4), whose gradient is added first.
    """
    (fast, slow), rate, moments = _ADAM_DECAYS, steps.rates[step], steps.moments
    if len(moments):
        count = float(steps.n_earlier + step + 1)
        rate *= math.sqrt(1 - slow**count) / (1 - fast**count)
    n_weights = len(layers.flat) - len(layers.hidden_bias) - len(layers.output_bias)
    first, stop = _span(len(layers.flat), WIDTH, shard)
    squares = simd.zeros(layers.flat, WIDTH)
    for index in range(first, stop, WIDTH):
        values = simd.load(layers.flat, (index,), WIDTH)
        slope = simd.load(slopes.flat, (index,), WIDTH)
        if index < n_weights:
            squares += values * values
            slope += values * objective.weight_decay
            simd.store(slopes.flat, (index,), slope)
        if len(moments):
            mean = simd.load(moments, (0, index), WIDTH) * fast + slope * (1 - fast)
            power = simd.load(moments, (1, index), WIDTH) * slow + slope * slope * (1 - slow)
            simd.store(moments, (0, index), mean)
            simd.store(moments, (1, index), power)
            change = mean * rate / (simd.sqrt(power) + 1e-8)
        else:
            change = slope * rate
        simd.store(layers.flat, (index,), values - change)
    return objective.weight_decay / 2 * simd.total(squares)
