"""What images from different sensors have in common: which way their edges run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._similarity import Mask, Matrix, Plane, Pyramid, similarity
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import warp

Field = NDArray[np.complex64]
Shots = Sequence[Pyramid]
"""One camera's images, all of one size."""

_SURROUND = 6  # The radius of what counts as near an edge
_CLEAR = 2  # Pixels from a frame's edge, which may be dark


def directions(image: Plane, same_sensor: bool, seen: Mask | None = None) -> Field:
    """Return gradients, shortened to about unit length, without the outermost pixels.

    Across sensors an edge may be reversed, so angles are doubled. What is `seen` sets how strong an
    edge must be to count fully.
    """
    across, down = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    energy = across**2 + down**2
    energy += (
        np.sqrt(energy[seen] if seen is not None and seen.any() else energy).mean() ** 2 + 1e-9
    )
    field, lengths = np.empty(energy.shape, np.complex64), np.sqrt(energy, out=energy)
    field.real, field.imag = across / lengths, down / lengths
    return field if same_sensor else field * field


def edge_field(image: Pyramid, matrix: Matrix, shape: tuple[int, ...]) -> Field:
    """Return the directions at `matrix @ (x, y, 1)`, or 0 outside the image.

    The finest edges tell scenes apart best, so nothing is smoothed. The surroundings' mean is taken
    off, as any two streets have upright edges above level ones.
    """
    padded = matrix @ similarity(1, 1 + 1j, 0)
    view, inside = warp(*image.at(padded, sharp=True), (shape[0] + 2, shape[1] + 2))
    seen = box_mean(inside.astype(np.float32), _CLEAR)[1:-1, 1:-1] > 0.99
    field = directions(view, same_sensor=False, seen=seen) * seen
    for part in field.real, field.imag:
        part -= box_mean(part.copy(), _SURROUND)
    return field * seen
