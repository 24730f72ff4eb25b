"""How well small tiles of two cameras match at each small shift, and the motion that suits them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse.registration._fields import Shots, edge_field
from sparsefuse.registration._similarity import Matrix, Plane, overlap, scaling, similarity

_TILE, _REACH, _LANES = 12, 7, 16
_SHIFTS = np.arange(-_REACH, _REACH + 1)
_LENGTHS = np.hypot.outer(_SHIFTS, _SHIFTS)
_RIVALS = _LENGTHS > 3.5  # Beyond the width of a peak
SIMILARITY, HOMOGRAPHY = 4, 8  # Their numbers of parameters


class Surfaces:
    """Correlations round a matrix, summed over all shots, with a pixel for `step` of the first's."""

    def __init__(self, first: Shots, second: Shots, matrix: Matrix, step: float) -> None:
        low, high = overlap(matrix, first[0].shape, second[0].shape)
        n_columns, n_rows = np.maximum(np.ceil((high - low) / step / _TILE), 2).astype(int).tolist()
        shape = n_rows * _TILE, n_columns * _TILE
        # Places are measured from the middle, in units that put the corners at 1.
        self._radius, middle = math.hypot(*shape) / 2, complex(shape[1] - 1, shape[0] - 1) / 2
        grid = similarity(step, middle, complex(*(low + high) / 2))
        self._frame, self._matrix = grid @ similarity(self._radius, 0, middle), matrix
        around = matrix @ grid @ similarity(1, complex(_REACH, _REACH), 0)
        sums = np.zeros((n_rows, n_columns, len(_SHIFTS), _LANES), np.float32)
        for ours, theirs in zip(first, second, strict=True):
            tiles = edge_field(ours, grid, shape)
            views = edge_field(theirs, around, (shape[0] + 2 * _REACH, shape[1] + _LANES))
            _correlate(*(np.array([x.real, x.imag]) for x in (tiles, views)), sums)
        self._scores = sums[..., : len(_SHIFTS)].reshape(-1, *_LENGTHS.shape).astype(float)
        self._noise = math.sqrt(self._scores[:, _RIVALS].var(axis=1).sum()) or 1.0
        rows, columns = np.indices((n_rows, n_columns)).reshape(2, -1)
        places = (
            (columns + 1j * rows) * _TILE + (_TILE - 1) / 2 * (1 + 1j) - middle
        ) / self._radius
        self._moves = _moves(places)
        self.halves = (rows // 2 + columns // 2) % 2 == 0

    def best_matrix(self, n_parameters: int, blurs: Any = (1.5, 0.7)) -> Matrix:
        return self.matrix_of(self._climb(n_parameters, np.ones(len(self._scores)), blurs))

    def matrix_of(self, motion: Any) -> Matrix:
        x, y, zoom, turn, stretch, shear, p, q = np.pad(motion, (0, 8 - len(motion))) / self._radius
        step = [
            [1 + zoom + stretch, shear - turn, x],
            [shear + turn, 1 + zoom - stretch, y],
            [-p, -q, 1],
        ]
        matrix = self._matrix @ self._frame @ step @ np.linalg.inv(self._frame)
        return matrix / matrix[2, 2]

    def prominence(self) -> float:
        """Return how far the match stands above nearby shifts, in their standard deviations."""
        total = self._scores.sum(axis=0)
        return float(total[_REACH, _REACH] - total[_RIVALS].mean()) / self._noise

    def _climb(self, n_parameters: int, weights: Any, blurs: Any, stiffness: float = 0.0) -> Any:
        from scipy import optimize

        motion = np.zeros(n_parameters)
        for blur in blurs:

            def cost(motion: Any, blur: float = blur) -> Any:
                score, slope = self._score(motion, weights, blur)
                bend = motion * (np.arange(len(motion)) >= 4)
                return stiffness * bend @ bend - score, 2 * stiffness * bend - slope

            bounds = [(-_REACH, _REACH)] * n_parameters
            motion = optimize.minimize(
                cost, motion, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}
            ).x
        return motion

    def _score(self, motion: Any, weights: Any, blur: float) -> Any:
        """Return the sum of the blurred surfaces where a motion takes their tiles, and its slope."""
        moves = self._moves[: len(motion)]
        shifts = motion @ moves
        offsets = (_SHIFTS - np.array([shifts.imag, shifts.real])[..., np.newaxis]) / blur
        bells = np.exp(-(offsets**2) / 2) / (blur * math.sqrt(math.tau))
        down, across = np.stack([bells, bells * offsets / blur], axis=2)
        sums = down @ self._scores @ across.swapaxes(1, 2) * (weights / self._noise)[:, None, None]
        return sums[:, 0, 0].sum(), moves.real @ sums[:, 0, 1] + moves.imag @ sums[:, 1, 0]


def _moves(z: NDArray[Any]) -> NDArray[Any]:
    """Return how each parameter of a homography near the identity moves each place."""
    return np.array([z**0, 1j * z**0, z, 1j * z, z.conj(), 1j * z.conj(), z * z.real, z * z.imag])


@kernel
def _correlate(tiles: Plane, views: Plane, sums: Plane) -> None:
    """Add each tile's products with the views. A vector holds all the shifts along a row."""
    for row, column, down in np.ndindex(sums.shape[:3]):
        total = simd.load(sums, (row, column, down, 0), _LANES)
        for y in range(row * _TILE, (row + 1) * _TILE):
            for x in range(column * _TILE, (column + 1) * _TILE):
                real = simd.load(views, (0, y + down, x), _LANES) * tiles[0, y, x]
                total += real + simd.load(views, (1, y + down, x), _LANES) * tiles[1, y, x]
        simd.store(sums, (row, column, down, 0), total)
