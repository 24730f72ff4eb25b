"""What a thermal image and a photograph have in common: which way their edges run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._edges import RIM, directions
from sparsefuse.registration._similarity import Matrix, Pyramid, similarity
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import warp

Shots = Sequence[Pyramid]
"""One camera's images, all of one size."""

_SURROUND = 4
_CLEAR = 2  # Pixels from a frame's edge, which may be dark


def edge_field(image: Pyramid, matrix: Matrix, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    """Return the directions at `matrix @ (x, y, 1)`, or 0 outside the image.

    The surroundings' mean is taken off, as any two streets have upright edges above level ones.
    """
    padded = matrix @ similarity(1, complex(RIM, RIM), 0)
    view, inside = warp(*image.at(padded), (shape[0] + 2 * RIM, shape[1] + 2 * RIM))
    seen = box_mean(inside.astype(np.float32), _CLEAR)[RIM:-RIM, RIM:-RIM] > 0.99
    field = directions(view, same_sensor=False, seen=seen)
    for part in field.real, field.imag:
        part -= box_mean(part.copy(), _SURROUND)
    return field * seen
