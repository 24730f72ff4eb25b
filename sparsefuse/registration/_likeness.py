"""Whether two images show the same view, even if different sensors took them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._similarity import Plane, Pyramid, shift_lengths
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import warp

SAME_VIEW = 0.07
"""Unrelated images reach 0.065. Nine in ten aligned thermal and visible pairs are over it."""
_SIDE, _REACH = 96, 10


def edge_spectrum(plane: Plane) -> NDArray[Any]:
    """Describe a thumbnail by its edges' directions, less what any picture like it would have."""
    shrink = np.diag([plane.shape[1] / _SIDE, plane.shape[0] / _SIDE, 1])
    small = warp(*Pyramid(plane, 1).at(shrink), (_SIDE, _SIDE))[0]
    down, across = np.gradient(small)
    energy = down**2 + across**2
    doubled = (across + 1j * down) ** 2 / (
        energy + np.median(energy) + 1e-9
    )  # Edges may be reversed.
    real, imag = (x - box_mean(x, 4) for x in (doubled.real.copy(), doubled.imag.copy()))
    field = (real + 1j * imag)[2:-2, 2:-2]
    return np.fft.fft2(field / (np.linalg.norm(field) or 1), (_SIDE + _REACH,) * 2)


def likeness(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the best correlation of two `edge_spectrum`s, over small shifts."""
    scores = np.fft.ifft2(first * second.conj()).real
    return float(scores[shift_lengths(scores.shape) <= _REACH].max())
