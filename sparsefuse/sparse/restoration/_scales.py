"""Halving and doubling planes. Unlike a pyramid's filter, a plain mean leaves noise white."""

from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._patches import Floats
from sparsefuse.transforms._pyramid import even_sided


def halved(plane: Floats) -> Floats:
    """Average each 2 x 2 block."""
    plane = even_sided(plane)
    rows = plane[::2] + plane[1::2]
    means = rows[:, ::2] + rows[:, 1::2]
    means /= 4
    return means


def doubled(plane: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate linearly, back to the shape that was halved."""
    return smooth(plane.repeat(2, axis=1).repeat(2, axis=0)[: shape[0], : shape[1]])
