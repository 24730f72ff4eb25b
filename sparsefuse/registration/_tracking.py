"""Following a stack from frame to frame, where each lies close to the one before.

From coarse to fine, Newton's method finds the similarity along which tiles of two frames' detail
correlate best. The slope that it follows is zero for frames that differ only in gain or by an
even blur, so a deep stack's small errors do not all point one way.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse.registration._similarity import BORDER, Matrix, Plane, Pyramid, scaling, similarity
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import expand
from sparsefuse.transforms._warp import displacement, warp

Bands = list[Plane]
"""A frame's detail at each level, finest first; NaN where there is none to trust."""

_TILE, _LANES = 16, 8
_LEAST_SIDE = 24
_MAX_STEPS = 8
_LONGEST_STEP = 2
_SETTLED = 0.1  # Pixels. The last step is still taken, and leaves a small part of that.
_USABLE, _RELATED, _NEAR = 0.3, 0.6, 0.8  # Correlations
_N_FINE_LEVELS = 3  # Anything may pass for a match at coarser ones.
_TINY = 1e-20


class _Fit(NamedTuple):
    step: Matrix
    """Towards the best match."""
    correlation: float
    """Before that step."""
    doubt: float
    """The step's standard error in pixels, from how its tiles scatter."""


def bands_of(plane: Plane) -> Bands:
    pyramid, bands = Pyramid(plane, 1), []
    for level in range(max((min(plane.shape) // _LEAST_SIDE).bit_length(), 1)):
        fine = pyramid.level(level)
        band = smooth(expand(pyramid.level(level + 1), 1, onto=fine, gain=-1))
        rim = max(round(BORDER * min(band.shape)), 2)
        band[:rim] = band[-rim:] = band[:, :rim] = band[:, -rim:] = np.nan
        bands.append(band)
    return bands


def follow(frames: Iterable[Bands]) -> Iterator[Matrix | None]:
    """Yield the matrix from each frame to the next, or None where the trail is lost.

    Frames are compared on the grid of the first. Interpolation misjudges a very small shift by a
    share of it, which would add up if each frame were laid on its neighbour's.
    """
    seen, place = None, np.eye(3)
    for last, bands in itertools.pairwise(frames):
        seen = seen or last
        if (found := _settle(seen[: _n_levels(last, bands)], bands, place)) is None:
            yield None
            seen, place = bands, np.eye(3)
        else:
            yield found @ np.linalg.inv(place)
            seen, place = [_view(bands, level, found) for level in range(len(bands))], found


def _n_levels(last: Bands, bands: Bands) -> int:
    """Start no coarser than needed, as that could lead a periodic subject a period astray."""
    near = (at for at in range(len(bands)) if _fit(last[at], bands[at]).correlation > _NEAR)
    return next(near, len(bands) - 1) + 1


def _settle(fixed: Bands, moving: Bands, matrix: Matrix) -> Matrix | None:
    """Return the best match near `matrix`, if there is a good one."""
    least_doubt, is_related = np.inf, False
    for level in reversed(range(len(fixed))):
        grow, trial = scaling(2.0**level), matrix
        for count in range(_MAX_STEPS):
            fit = _fit(fixed[level], _view(moving, level, trial))
            trial = trial @ grow @ fit.step @ np.linalg.inv(grow)
            is_small = displacement(fit.step, fixed[level].shape) < _SETTLED * (3 if level else 1)
            # A step may be a tenth out, and so would a deep stack if one were all it took.
            if is_small and (count or least_doubt < np.inf):
                break
        else:
            continue
        is_related |= level < _N_FINE_LEVELS and fit.correlation > _RELATED
        # Where nothing is in focus, a finer level knows less than a coarser one.
        if fit.correlation > _USABLE and fit.doubt * 2**level < 1.5 * least_doubt:
            matrix, least_doubt = trial, min(least_doubt, fit.doubt * 2**level)
    return matrix if is_related else None


def mismatches(fixed: Bands, moving: Bands, matrix: Matrix) -> NDArray[np.float64]:
    """Compare two frames at each level: 0 if alike, 1 if unrelated."""
    fits = (_fit(band, _view(moving, level, matrix)) for level, band in enumerate(fixed))
    return np.array([1 - each.correlation for each in fits])


def _view(bands: Bands, level: int, matrix: Matrix) -> Plane:
    matrix = scaling(2.0**-level) @ matrix @ scaling(2.0**level)
    return warp(bands[level], matrix, bands[level].shape)[0]


def _fit(fixed: Plane, moving: Plane) -> _Fit:
    sums = np.empty((8, *((side - 2) // _TILE + 1 for side in fixed.shape)))
    _tile_sums(fixed, moving, sums)
    ours, theirs, shared, slope_x, slope_y, xx, xy, yy = sums.reshape(8, -1)
    # Any tile well above the noise has an equal say, as far as its two views agree.
    energy = np.sqrt(ours * theirs)
    correlation = shared.sum() / (energy.sum() + _TINY)
    energy += 0.02 * energy.mean() + _TINY
    agreement = np.maximum(shared / energy, 0) ** 2 * (xx > 0) * (yy > 0)
    says = trust = agreement / (1.1 - agreement)

    # How each tile moves with the similarity's shift, scaling and turning
    middle, radius = complex(*fixed.shape[::-1]) / 2, np.hypot(*fixed.shape) / 2
    rows, columns = (np.indices(sums.shape[1:]).reshape(2, -1) + 0.5) * _TILE
    x, y, one = (columns - middle.real) / radius, (rows - middle.imag) / radius, np.ones(len(rows))
    across, down = np.array([one, 0 * one, x, -y]), np.array([0 * one, one, y, x])
    bend_x, bend_y = xx * across + xy * down, xy * across + yy * down
    for _ in range(3):
        pull_x, pull_y = across * (trust / energy), down * (trust / energy)
        curvature = pull_x @ bend_x.T + pull_y @ bend_y.T
        # Along stripes, nothing says where to go.
        inverse = np.linalg.inv(curvature + (1e-3 * np.trace(curvature) + _TINY) * np.eye(4))
        motion = inverse @ (pull_x @ slope_x + pull_y @ slope_y)
        # Tiles that would rather go elsewhere, such as on a moving leg, lose their say.
        left_x, left_y = slope_x - motion @ bend_x, slope_y - motion @ bend_y
        misses = np.hypot(left_x, left_y) / (abs(xx + yy) + _TINY)
        trust = says / (1 + (misses / (1.5 * says @ misses / (says.sum() + _TINY) + 1e-6)) ** 2)
    motion *= 1.1  # Differences of neighbours overstate a band's curvature by about this.
    motion /= max(abs(motion).max() / _LONGEST_STEP, 1)
    return _Fit(
        similarity(1 + complex(*motion[2:]) / radius, middle, middle + complex(*motion[:2])),
        correlation,
        float(np.linalg.norm(inverse @ (pull_x * left_x + pull_y * left_y))),
    )


@inlined
def _cell(image: Plane, row: int, column: int) -> Any:
    """Return the sums of 2 x 2 pixels, and their slopes across and down."""
    a, b = simd.load(image, (row, column), _LANES), simd.load(image, (row, column + 1), _LANES)
    c, d = (
        simd.load(image, (row + 1, column), _LANES),
        simd.load(image, (row + 1, column + 1), _LANES),
    )
    return a + b + c + d, (b - a + d - c) * 2, (c - a + d - b) * 2


@inlined
def _known(test: Any, value: Any) -> Any:
    return simd.if_greater(abs(test), -1, value, 0)


@kernel
def _tile_sums(fixed: Plane, moving: Plane, sums: NDArray[np.float64]) -> None:
    """For each tile: both energies, then the correlation, its slope and its curvature by shift."""
    height, width = fixed.shape
    for down in range(sums.shape[1]):
        for across in range(sums.shape[2]):
            ours = theirs = shared = slope_x = slope_y = xx = xy = yy = simd.zeros(fixed, _LANES)
            for column in range(across * _TILE, min((across + 1) * _TILE, width - _LANES), _LANES):
                for row in range(down * _TILE, min((down + 1) * _TILE, height - 1)):
                    (a, ax, ay), (b, bx, by) = _cell(fixed, row, column), _cell(moving, row, column)
                    both = a + b
                    a, ax, ay = _known(both, a), _known(both, ax), _known(both, ay)
                    b, bx, by = _known(both, b), _known(both, bx), _known(both, by)
                    ours, theirs, shared = ours + a * a, theirs + b * b, shared + a * b
                    slope_x, slope_y = slope_x + a * bx - b * ax, slope_y + a * by - b * ay
                    xx, xy, yy = xx + ax * bx, xy + ax * by + ay * bx, yy + ay * by
            totals = ours, theirs, shared, slope_x * 0.5, slope_y * 0.5, xx, xy * 0.5, yy
            for index in range(8):
                sums[index, down, across] = simd.total(totals[index])
