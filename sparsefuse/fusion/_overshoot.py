"""Keeping resampled measurements within what was measured."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region
from sparsefuse.registration._similarity import Matrix


def without_overshoot(
    moved: NDArray[Any], pixels: NDArray[Any], matrix: Matrix, places: tuple[Region, Region]
) -> NDArray[Any]:
    """Hold each value between the four that lie around it. `places` is as for `warp`.

    Cubic interpolation rings, which would draw a cold outline round anything hot.
    """
    rows, columns = np.ogrid[places[1]]
    x, y, scale = (a * columns + b * rows + c for a, b, c in matrix)
    ys, xs = (
        [(np.floor(at / scale) + step - span.start).clip(0, n - 1).astype(int) for step in (0, 1)]
        for at, span, n in zip((y, x), places[0], pixels.shape, strict=False)
    )
    around = [pixels[row, column] for row in ys for column in xs]
    return moved.clip(np.minimum.reduce(around), np.maximum.reduce(around))
