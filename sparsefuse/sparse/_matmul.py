"""A small matrix product that kernels can call.

BLAS from Numba costs a quarter of a second of imports, and its threads and rounding follow
process-wide settings. This one is serial and always adds in the same order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _simd as simd
from sparsefuse._jit import kernel

WIDTH = 16
"""Rows of floats are padded to a multiple of this."""


@kernel
def matmul(left: NDArray[Any], transpose: bool, right: NDArray[Any], out: NDArray[Any]) -> None:
    """Set `out` to `left @ right`, or `left.T @ right`. Its sides are multiples of 4 and WIDTH."""
    row_step, inner_step = (1, left.shape[1]) if transpose else (left.shape[1], 1)
    for column in range(0, out.shape[1], WIDTH):
        for row in range(0, out.shape[0], 4):
            sum0 = sum1 = sum2 = sum3 = simd.zeros(out, WIDTH)
            at = row * row_step
            for inner in range(right.shape[0]):
                values = simd.load(right, (inner, column), WIDTH)
                sum0 += values * simd.item(left, (0, at))
                sum1 += values * simd.item(left, (0, at + row_step))
                sum2 += values * simd.item(left, (0, at + 2 * row_step))
                sum3 += values * simd.item(left, (0, at + 3 * row_step))
                at += inner_step
            simd.store(out, (row, column), sum0)
            simd.store(out, (row + 1, column), sum1)
            simd.store(out, (row + 2, column), sum2)
            simd.store(out, (row + 3, column), sum3)


def pad_matrix(matrix: NDArray[Any]) -> NDArray[np.float32]:
    """Copy `matrix` into zeros with sides that `matmul` takes."""
    shape = tuple(simd.padded(side, WIDTH) for side in matrix.shape)
    padded = simd.aligned_zeros(shape, np.float32)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


def product(left: NDArray[Any], right: NDArray[Any], *, transpose: bool = False) -> NDArray[Any]:
    """Return what `matmul` computes."""
    out = simd.aligned_zeros((left.shape[int(transpose)], right.shape[1]), right.dtype)
    matmul(left, transpose, right, out)
    return out
