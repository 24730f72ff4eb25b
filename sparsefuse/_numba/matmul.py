"""A small matrix product that kernels can call.

BLAS from Numba costs a quarter of a second of imports, and its threads and rounding follow
process-wide settings. This one is serial and always adds in the same order.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel, subroutine

WIDTH = 16
"""Rows of floats are padded to a multiple of this."""
WIDE = 4 * WIDTH
"""Enough floats for a running sum not to wait on its last addition."""
_TILE_BYTES = 2 * simd.REGISTER_BYTES  # Four such rows of sums keep the multipliers busy.
_DEPTH = 128  # So many rows of a tile stay in the first cache.


@subroutine
def matmul(left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> None:
    """Set `out` to `left @ right`. Its sides are multiples of 4 and WIDTH.

    `left` may have any strides; the others' rows must each be contiguous.
    """
    for start in range(0, max(len(right), 1), _DEPTH):
        _narrow_tiles(left, right, out, start, _wide_tiles(left, right, out, start, 0))


def _tiler(n_bytes: int) -> Any:
    @inlined
    def fill(
        left: NDArray[Any], right: NDArray[Any], out: NDArray[Any], start: int, column: int
    ) -> int:
        """Add the terms from `start` to the tiles that fit from `column` on; return the next."""
        lanes = simd.lanes_in(out, n_bytes)
        while column + lanes <= out.shape[1]:
            for row in range(0, out.shape[0], 4):
                sum0 = sum1 = sum2 = sum3 = simd.zeros(out, lanes)
                if start:
                    sum0 = simd.load(out, (row, column), lanes)
                    sum1 = simd.load(out, (row + 1, column), lanes)
                    sum2 = simd.load(out, (row + 2, column), lanes)
                    sum3 = simd.load(out, (row + 3, column), lanes)
                for inner in range(start, min(start + _DEPTH, len(right))):
                    values = simd.load(right, (inner, column), lanes)
                    sum0 += values * simd.item(left, (row, inner))
                    sum1 += values * simd.item(left, (row + 1, inner))
                    sum2 += values * simd.item(left, (row + 2, inner))
                    sum3 += values * simd.item(left, (row + 3, inner))
                simd.store(out, (row, column), sum0)
                simd.store(out, (row + 1, column), sum1)
                simd.store(out, (row + 2, column), sum2)
                simd.store(out, (row + 3, column), sum3)
            column += lanes
        return column

    return fill


_wide_tiles, _narrow_tiles = _tiler(_TILE_BYTES), _tiler(simd.CACHE_LINE)


def spaced_zeros(n_rows: int, n_columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros with a gap after each row, so that a column does not crowd a few cache sets."""
    return simd.aligned_zeros((n_rows, n_columns + WIDTH), dtype)[:, :n_columns]


def pad_matrix(matrix: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Copy `matrix` into zeros with sides that `matmul` takes."""
    n_rows, n_columns = (simd.padded(side, WIDTH) for side in matrix.shape)
    padded = spaced_zeros(n_rows, n_columns, dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return what `matmul` computes."""
    out = spaced_zeros(len(left), right.shape[1], right.dtype)
    multiply(left, right, out)
    return out


@kernel
def multiply(left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> None:
    matmul(left, right, out)
