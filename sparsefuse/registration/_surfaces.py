"""How well small tiles of two cameras match at each small shift, and the motion that suits them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import kernel
from sparsefuse.registration._fields import Shots, edge_field
from sparsefuse.registration._similarity import (
    Matrix,
    Plane,
    centre_of,
    overlap,
    scale_of,
    similarity,
)

SIMILARITY, HOMOGRAPHY = 4, 8  # Their numbers of parameters

_TILE, _REACH, _LANES = 12, 7, 16
_SHIFTS = np.arange(-_REACH, _REACH + 1)
_RIVALS = np.hypot.outer(_SHIFTS, _SHIFTS) > 3.5  # Beyond the width of a peak
_MAX_ENLARGEMENT = 1.5  # Of the coarser camera, whose finest edges would else be lost
_BLURS = 1.5, 0.7  # Of the surfaces: to find a peak, then its top
_BLANK = 0.2  # Of a typical tile's contrast
_STIFFNESS = 0.02  # Prominence paid for a square pixel of distortion. It holds blank corners still.


class Surfaces:
    """Correlations about a matrix, summed over all shots, of about `n_pixels` of their overlap."""

    def __init__(self, first: Shots, second: Shots, matrix: Matrix, n_pixels: int) -> None:
        low, high = overlap(matrix, first[0].shape, second[0].shape)
        finest = max(1, 1 / scale_of(matrix)) / _MAX_ENLARGEMENT
        step = max(math.sqrt(np.prod(high - low) / n_pixels), finest)
        n_columns, n_rows = (max(math.ceil(side / step / _TILE), 2) for side in high - low)
        shape = n_rows * _TILE, n_columns * _TILE
        grid = similarity(step, middle := centre_of(shape), complex(*(low + high) / 2))
        around = matrix @ grid @ similarity(1, complex(_REACH, _REACH), 0)
        sums = np.zeros((n_rows, n_columns, len(_SHIFTS), _LANES), np.float32)
        for ours, theirs in zip(first, second, strict=True):
            tiles = edge_field(ours, grid, shape)
            views = edge_field(theirs, around, (shape[0] + 2 * _REACH, shape[1] + _LANES))
            _correlate(*(np.array([x.real, x.imag]) for x in (tiles, views)), sums)
        scores = sums[..., : len(_SHIFTS)].reshape(-1, *_RIVALS.shape).astype(float)
        self._scores = scores / (math.sqrt(scores[:, _RIVALS].var(axis=1).sum()) or 1)
        # Places are measured from the middle, in units that put the corners at 1.
        self.matrix, self._radius = matrix, abs(middle)
        self._frame = grid @ similarity(self._radius, 0, middle)
        rows, columns = np.indices((n_rows, n_columns)).reshape(2, -1)
        places = (columns + 1j * rows) * _TILE + centre_of((_TILE, _TILE)) - middle
        self._moves = _moves(places / self._radius)

    def prominence(self) -> float:
        """Return how far the match stands above nearby shifts, in their standard deviations."""
        total = self._scores.sum(axis=0)
        return float(total[_REACH, _REACH] - total[_RIVALS].mean())

    def margin(self) -> float:
        """As `prominence`, but above the best of them. Long lines match all along their length."""
        total = self._scores.sum(axis=0)
        return float(total[_REACH, _REACH] - total[_RIVALS].max())

    def best_matrix(self, n_parameters: int) -> Matrix:
        """No tile votes alone, so tiles that show different things do no harm."""
        return self._climbed(self._scores, n_parameters, _BLURS)

    def fairest_matrix(self, n_parameters: int) -> Matrix:
        """Share parallax out over the frame. The best matrix suits only the most detailed depth."""
        spreads = self._scores.std(axis=(1, 2), keepdims=True)
        typical = spreads.mean() or 1
        evened = self._scores * typical / (spreads + _BLANK * typical)
        return self._climbed(evened, n_parameters, _BLURS[:1])

    def _climbed(self, scores: NDArray[Any], n_parameters: int, blurs: tuple[float, ...]) -> Matrix:
        from scipy import optimize

        motion, bounds = np.zeros(n_parameters), optimize.Bounds(-_REACH, _REACH)
        for blur in blurs:
            motion = optimize.minimize(
                self._cost, motion, (scores, blur), "L-BFGS-B", jac=True, bounds=bounds, tol=1e-5
            ).x
        padded = np.pad(motion, (0, HOMOGRAPHY - n_parameters)) / self._radius
        x, y, zoom, turn, stretch, shear, pan, tilt = padded
        step = np.array(
            [[zoom + stretch, shear - turn, x], [shear + turn, zoom - stretch, y], [-pan, -tilt, 0]]
        )
        matrix = self.matrix @ self._frame @ (np.eye(3) + step) @ np.linalg.inv(self._frame)
        return matrix / matrix[2, 2]

    def _cost(self, motion: NDArray[Any], scores: NDArray[Any], blur: float) -> tuple[float, Any]:
        """Sum the blurred surfaces where a motion takes their tiles. Also return the slope."""
        moves = self._moves[: len(motion)]
        shifts = motion @ moves
        offsets = (_SHIFTS - np.array([shifts.imag, shifts.real])[..., np.newaxis]) / blur
        bells = np.exp(-(offsets**2) / 2) / (blur * math.sqrt(math.tau))
        down, across = np.stack([bells, bells * offsets / blur], axis=2)
        sums = down @ scores @ across.mT
        slope = moves.real @ sums[:, 0, 1] + moves.imag @ sums[:, 1, 0]
        bend = motion * (np.arange(len(motion)) >= SIMILARITY)
        return _STIFFNESS * bend @ bend - sums[:, 0, 0].sum(), 2 * _STIFFNESS * bend - slope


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
