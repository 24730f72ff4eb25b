"""Reading a large image as a small plane of luma, in one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse._regions import Grid, shape_of
from sparsefuse.image import Image, Window
from sparsefuse.image._luma import kernel_input, luma
from sparsefuse.registration._similarity import Matrix, Plane, similarity

_BLOCK = 512, 8192
_CHANNELS = 4  # One vector takes all of a pixel's.


def binned(image: Image, window: Window, size: int) -> Plane:
    """Average squares of `size` pixels a side. What is left over at the far edges is dropped."""
    plane = np.empty([side // size for side in image.shape], np.float32)
    for block in Grid.regular(
        plane.shape, (max(_BLOCK[0] // size, 1), _BLOCK[1] // size)
    ).regions():
        rows, columns = (slice(span.start * size, span.stop * size) for span in block)
        values, low, span = kernel_input(pixels := image.read((rows, columns)).pixels, window)
        values, shape = values.reshape(len(pixels), -1), (*shape_of(block), *pixels.shape[2:])
        sums = np.empty(np.prod(shape) + _CHANNELS, np.float32)
        _bin(
            values, size, pixels[0, 0].size, np.zeros(values.shape[1] + _CHANNELS, np.float32), sums
        )
        totals = Window(float(low) * size**2, (float(low) + float(span)) * size**2)
        plane[block] = luma(sums[:-_CHANNELS].reshape(shape), totals)
    return plane


def unbinning(size: int) -> Matrix:
    """Return the matrix from a binned plane to its image."""
    return similarity(size, 0, (size - 1) / 2 * (1 + 1j))


@kernel
def _bin(rows: NDArray[Any], size: int, n_channels: int, line: Plane, sums: Plane) -> None:
    width, at = rows.shape[1], 0
    for top in range(0, len(rows), size):
        line[:] = 0
        for row in range(top, top + size):
            values = rows[row]
            for x in range(width):
                line[x] += np.float32(values[x])
        for left in range(0, width, size * n_channels):
            total = simd.zeros(line, _CHANNELS)
            for x in range(size):
                total += simd.load(line, (left + x * n_channels,), _CHANNELS)
            simd.store(sums, (at,), total)  # The next overwrites the lanes that are not channels.
            at += n_channels
