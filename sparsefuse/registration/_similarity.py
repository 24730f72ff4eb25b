"""What the ways of matching two images share: a coarse search, and a climb from its result."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse.transforms._pyramid import reduce
from sparsefuse.transforms._warp import displacement, warp

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]
Matrix = NDArray[Any]
Scorer = Callable[[Plane, Mask], NDArray[np.floating]]
"""From a view of the moving image, and where it has data, to each shift's score, in FFT order."""

BORDER = 0.02  # Of the side. A frame's dark edge stays put while the scene moves.
_APART = 5 / 256  # Of the longer side, at a corner
_LEAST_SIDE = 24  # Of a strip's thumbnail, since filters use up its rim


class Match(NamedTuple):
    matrix: Matrix
    """From the fixed image's (x, y, 1) to the moving one's."""
    confidence: float
    """How far it stands out, over the least that can be trusted; 0 if it is ambiguous."""


def scale_of(matrix: Matrix) -> float:
    """A homography's is that at the origin."""
    return math.sqrt(abs(np.linalg.det(matrix / (matrix[2, 2] or 1))))


def scaling(factor: float) -> Matrix:
    return np.diag([factor, factor, 1.0])


def similarity(factor: complex, centre: complex, target: complex) -> Matrix:
    """Map z to target + factor * (z - centre)."""
    shift = target - factor * centre
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]]
    )


def centre_of(shape: tuple[int, ...]) -> complex:
    return complex(shape[1] - 1, shape[0] - 1) / 2


def overlap(matrix: Matrix, fixed: tuple[int, ...], moving: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the least and the greatest (x, y) of the fixed image that the moving one covers."""
    corners = np.array([(x, y, 1) for x in (0, moving[1]) for y in (0, moving[0])]).T
    places = np.linalg.inv(matrix) @ corners
    places = places[:2] / places[2]
    return np.clip([places.min(axis=1), places.max(axis=1)], 0, fixed[::-1])


def shift_lengths(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the length of each shift of a circular correlation."""
    return np.hypot.outer(*(np.fft.fftfreq(n, 1 / n) for n in shape))


class Pyramid:
    def __init__(self, image: Plane, n_threads: int) -> None:
        self.levels, self.shape, self.n_threads = [image], image.shape, n_threads

    def level(self, level: int) -> Plane:
        while len(self.levels) <= level:
            self.levels.append(reduce(self.levels[-1], self.n_threads))
        return self.levels[level]

    def at(self, matrix: Matrix, sharp: bool = False) -> tuple[Plane, Matrix]:
        """Return the level that `matrix` can sample without aliasing, and the matrix into it.

        A `sharp` level may alias a little, but is never enlarged.
        """
        level = max((math.floor if sharp else round)(math.log2(scale_of(matrix))), 0)
        return self.level(level), scaling(2.0**-level) @ matrix

    def thumbnail(self, side: int) -> tuple[Plane, Matrix]:
        """Return the image with that longer side, and the matrix from there to the original."""
        grow = scaling(min(max(self.shape) / side, min(self.shape) / _LEAST_SIDE))
        return warp(*self.at(grow), tuple(int(each / grow[0, 0]) for each in self.shape))[0], grow


def search(
    fixed: Pyramid,
    moving: Pyramid,
    side: int,
    scorer_for: Callable[[Plane], Scorer],
    stride: int = 1,
) -> Iterator[Matrix]:
    """Yield starts that lie apart, best first. The scorer's shifts are `stride` pixels each."""
    scales, angles, reach = 1.03 ** np.arange(-2, 3), [-4, -2, 0, 2, 4], 0.13
    if fixed.shape != moving.shape:  # The moving image shows from a third of the fixed, to more.
        fit = max(np.divide(moving.shape, fixed.shape))
        scales, angles, reach = fit * 1.04 ** np.arange(-8, 29), [-3, 0, 3], 0.25
    target, grow = fixed.thumbnail(side)
    scorer = scorer_for(target)
    centres = centre_of(target.shape), centre_of(moving.shape)
    found = []
    for scale, angle in itertools.product(scales, np.radians(angles)):
        matrix = similarity(scale * grow[0, 0] * np.exp(1j * angle), *centres)
        scores = scorer(*warp(*moving.at(matrix), target.shape))
        scores[shift_lengths(scores.shape) * stride > reach * max(target.shape)] = -np.inf
        peak = np.unravel_index(scores.argmax(), scores.shape)
        y, x = ((at + n // 2) % n - n // 2 for at, n in zip(peak, scores.shape, strict=True))
        shift = similarity(1, stride * complex(x, y), 0)
        found.append((scores[peak], matrix @ shift @ np.linalg.inv(grow)))
    return distinct(found, fixed.shape)


def distinct(scored: Iterable[tuple[float, Matrix]], shape: tuple[int, ...]) -> Iterator[Matrix]:
    """Yield the matches of a fixed image of `shape`, best first, without those found twice."""
    starts: list[Matrix] = []
    for _, matrix in sorted(scored, key=lambda each: -each[0]):
        if all(is_apart(matrix, each, shape) for each in starts):
            starts.append(matrix)
            yield matrix


def is_apart(first: Matrix, second: Matrix, shape: tuple[int, ...]) -> bool:
    """Are these two matches of a fixed image of `shape`, rather than one found twice?"""
    return distance(first, second, shape) > _APART * max(shape)


def distance(first: Matrix, second: Matrix, shape: tuple[int, ...]) -> float:
    return displacement(np.linalg.inv(first) @ second, shape)


def climb(
    score: Callable[[Matrix], float],
    middle: complex,
    radius: float,
    tolerance: float,
    start: ArrayLike = (0, 0, 0, 0),
) -> Matrix:
    """Find the best similarity near `start`: a shift's x and y, then how far scaling and turning
    move a point at `radius` from `middle`."""
    from scipy import optimize

    def matrix(motion: NDArray[np.float64]) -> Matrix:
        return similarity(1 + complex(*motion[2:]) / radius, middle, middle + complex(*motion[:2]))

    simplex = np.vstack([np.zeros(4), np.eye(4)]) + np.asarray(start, float)
    options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": np.inf}
    best = optimize.minimize(
        lambda motion: -score(matrix(motion)), simplex[0], method="Nelder-Mead", options=options
    )
    return matrix(best.x)
