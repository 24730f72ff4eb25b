"""The sparse autoencoder's loss, gradient and optimisers, as kernels.

Equation numbers are those of Chen (2025). Layers are padded to WIDTH; masks keep the padding idle.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse import _simd as simd
from sparsefuse._jit import inlined, kernel
from sparsefuse._matmul import WIDTH, matmul, spaced_zeros

_ADAM_DECAYS = 0.9, 0.99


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


@kernel
def fill(batch: NDArray[Any], signals: NDArray[Any], rows: NDArray[np.intp]) -> None:
    for row in range(len(batch)):
        for start in range(0, batch.shape[1], WIDTH):
            simd.store(batch, (row, start), simd.load(signals, (rows[row], start), WIDTH))


@kernel
def loss_and_gradient(layers: Layers, objective: Objective, batch: Batch, slopes: Layers) -> float:
    """Return the loss of Eq. 5 on `batch.inputs`, and put its gradient in `slopes`."""
    n_rows, n_features = batch.inputs.shape
    n_hidden = len(layers.hidden_bias)

    matmul(batch.inputs, layers.encoder, batch.hidden)
    for unit in range(0, n_hidden, WIDTH):
        bias = simd.load(layers.hidden_bias, (unit,), WIDTH)
        mask = simd.load(batch.hidden_mask, (unit,), WIDTH)
        sums = simd.zeros(batch.hidden, WIDTH)
        for row in range(n_rows):
            active = _sigmoid(simd.load(batch.hidden, (row, unit), WIDTH) + bias) * mask
            simd.store(batch.hidden, (row, unit), active)
            sums += active
        simd.store(batch.sparsity_slopes, (unit,), sums)

    loss = 0.0
    wanted = objective.sparsity
    for unit in range(n_hidden):  # Eqs. 6 and 7
        mean = min(max(batch.sparsity_slopes[unit] / n_rows, 1e-6), 1 - 1e-6)
        on, off = wanted / mean, (1 - wanted) / (1 - mean)
        weight = objective.sparsity_weight * batch.hidden_mask[unit]
        loss += weight * (wanted * math.log(on) + (1 - wanted) * math.log(off))
        batch.sparsity_slopes[unit] = weight * (off - on) / n_rows

    matmul(batch.hidden, layers.decoder, batch.output_errors)
    for feature in range(0, n_features, WIDTH):
        bias = simd.load(layers.output_bias, (feature,), WIDTH)
        mask = simd.load(batch.output_mask, (feature,), WIDTH)
        sums = squares = simd.zeros(batch.hidden, WIDTH)
        for row in range(n_rows):
            output = _sigmoid(simd.load(batch.output_errors, (row, feature), WIDTH) + bias)
            target = simd.load(batch.inputs, (row, feature), WIDTH) + objective.offset
            error = (output - target) * mask
            squares += error * error
            error *= output * (1 - output) * (1 / n_rows)
            simd.store(batch.output_errors, (row, feature), error)
            sums += error
        simd.store(slopes.output_bias, (feature,), sums)
        loss += simd.total(squares) / (2 * n_rows)

    for unit in range(n_hidden):
        for feature in range(n_features):
            batch.decoder_transposed[feature, unit] = layers.decoder[unit, feature]
    matmul(batch.output_errors, batch.decoder_transposed, batch.hidden_errors)
    zero = simd.zeros(batch.hidden, WIDTH)
    for row in range(n_rows):
        for unit in range(0, n_hidden, WIDTH):
            active = simd.load(batch.hidden, (row, unit), WIDTH)
            error = simd.load(batch.hidden_errors, (row, unit), WIDTH)
            error += simd.load(batch.sparsity_slopes, (unit,), WIDTH)
            error *= active * (1 - active)
            simd.store(batch.hidden_errors, (row, unit), error)
            sums = simd.load(slopes.hidden_bias, (unit,), WIDTH) if row else zero
            simd.store(slopes.hidden_bias, (unit,), sums + error)
    matmul(batch.inputs.T, batch.hidden_errors, slopes.encoder)
    matmul(batch.hidden.T, batch.output_errors, slopes.decoder)

    squares = zero
    for index in range(0, len(layers.flat) - n_hidden - n_features, WIDTH):  # Eq. 4's decay
        weights = simd.load(layers.flat, (index,), WIDTH)
        squares += weights * weights
        slope = simd.load(slopes.flat, (index,), WIDTH) + weights * objective.weight_decay
        simd.store(slopes.flat, (index,), slope)
    return loss + objective.weight_decay / 2 * simd.total(squares)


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


@kernel
def adam_step(
    values: NDArray[Any], slopes: NDArray[Any], moments: NDArray[Any], rate: float, step: int
) -> None:
    """Kingma and Ba (2015). `step` counts from 1."""
    fast, slow = _ADAM_DECAYS
    rate *= math.sqrt(1 - slow**step) / (1 - fast**step)
    for index in range(0, len(values), WIDTH):
        slope = simd.load(slopes, (index,), WIDTH)
        mean = simd.load(moments, (0, index), WIDTH) * fast + slope * (1 - fast)
        power = simd.load(moments, (1, index), WIDTH) * slow + slope * slope * (1 - slow)
        simd.store(moments, (0, index), mean)
        simd.store(moments, (1, index), power)
        change = mean * rate / (simd.sqrt(power) + 1e-8)
        simd.store(values, (index,), simd.load(values, (index,), WIDTH) - change)


@kernel
def descent_step(
    values: NDArray[Any], slopes: NDArray[Any], moments: NDArray[Any], rate: float, step: int
) -> None:
    """Eqs. 8 and 9, with the arguments of `adam_step`."""
    for index in range(0, len(values), WIDTH):
        change = simd.load(slopes, (index,), WIDTH) * rate
        simd.store(values, (index,), simd.load(values, (index,), WIDTH) - change)
