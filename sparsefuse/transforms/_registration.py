"""Finding the shift, rotation and scale between two images, from the directions of their edges.

A search over scales and angles, on thumbnails, gives a start. Then, from coarse to fine, a grid of
tiles is correlated over small shifts, and SciPy finds the similarity along which those correlations
add up highest. No tile votes alone, so tiles that show different things do no harm.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse.transforms._filters import box_mean, correlate, gaussian_taps
from sparsefuse.transforms._pyramid import even_sided, reduce
from sparsefuse.transforms._warp import warp

Image = NDArray[np.float32]
Matrix = NDArray[np.float64]

_THUMBNAIL = 96
_TILE, _REACH, _MAX_TILES = 32, 8, 16
_GLIMPSE_TILES = 6
_RIM = 4  # What `_directions` loses on each side.


class Match(NamedTuple):
    matrix: Matrix
    """From the fixed image's (x, y, 1) to the moving one's."""
    prominence: float
    """How far the match stands above nearby shifts, in their standard deviations."""
    disagreement: float
    """Between the matrices of two halves of the tiles, in pixels of the coarser image."""


def find_similarity(fixed: Image, moving: Image, *, same_sensor: bool, n_threads: int = 1) -> Match:
    matrix = _search(fixed, moving, same_sensor, n_threads)
    # Compare at the coarser image's resolution at best.
    finest = max(round(-math.log2(_scale(matrix))), 0)
    coarsest = max(math.ceil(math.log2(max(fixed.shape) / (3 * _THUMBNAIL))), finest)
    levels = [fixed]
    while len(levels) <= coarsest:
        levels.append(reduce(even_sided(levels[-1]), n_threads))
    pyramid = _Pyramid(moving, n_threads)
    for level in [coarsest, *range(coarsest, finest - 1, -1), finest]:
        grow = np.diag([2.0**level, 2.0**level, 1])
        tiles = _Tiles(levels[level], *pyramid.at(matrix @ grow), same_sensor)
        step = tiles.best_similarity()
        matrix = matrix @ grow @ step @ np.linalg.inv(grow)
    halves = [tiles.best_similarity(tiles.parities == parity) for parity in (0, 1)]
    return Match(matrix, tiles.prominence(), tiles.spread(*halves))


def glimpse_spans(length: int) -> list[slice]:
    """Return all that `may_be_misaligned` looks at along one axis, to be joined end to end."""
    margin = _REACH + _RIM
    if length <= _GLIMPSE_TILES * (_TILE + 2 * margin):
        return [slice(0, length)]
    starts = np.linspace(0, length - _TILE, _GLIMPSE_TILES).astype(int).tolist()
    return [slice(max(at - margin, 0), min(at + _TILE + margin, length)) for at in starts]


def may_be_misaligned(fixed: Image, moving: Image) -> bool:
    """A quick look at a same-sensor pair: do many tiles fail to match in place?"""
    tiles = _Tiles(fixed, moving, None, same_sensor=True, n_tiles=_GLIMPSE_TILES)
    strongest = tiles.surfaces.reshape(len(tiles.surfaces), -1)
    offsets = np.hypot(*(np.array(np.divmod(strongest.argmax(axis=1), 2 * _REACH + 1)) - _REACH))
    weights = strongest.max(axis=1).clip(0) ** 2
    return bool(weights[offsets > 2.5].sum() > 0.45 * weights.sum())


def _scale(matrix: Matrix) -> float:
    return math.sqrt(abs(np.linalg.det(matrix[:2, :2])))


def _similarity(factor: complex, centre: complex, target: complex) -> Matrix:
    """Map z to target + factor * (z - centre)."""
    shift = target - factor * centre
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]]
    )


def _directions(image: Image, same_sensor: bool) -> NDArray[np.complex64]:
    """Return gradients, shortened to about unit length. Across sensors an edge may be reversed, so
    angles are doubled."""
    smooth = correlate(image, gaussian_taps(2 * _RIM - 1, 1.0))
    field = np.empty((smooth.shape[0] - 2, smooth.shape[1] - 2), np.complex64)
    field.real, field.imag = (
        smooth[1:-1, 2:] - smooth[1:-1, :-2],
        smooth[2:, 1:-1] - smooth[:-2, 1:-1],
    )
    energy = field.real**2 + field.imag**2
    energy += np.sqrt(energy).mean() ** 2 + 1e-9
    return field / np.sqrt(energy) if same_sensor else field * field / energy


class _Pyramid:
    def __init__(self, image: Image, n_threads: int) -> None:
        self.levels, self.n_threads = [image], n_threads

    def at(self, matrix: Matrix) -> tuple[Image, Matrix]:
        """Return the level that `matrix` can sample without aliasing, and the matrix into it."""
        level = max(round(math.log2(_scale(matrix))), 0)
        while len(self.levels) <= level:
            self.levels.append(reduce(even_sided(self.levels[-1]), self.n_threads))
        return self.levels[level], np.diag([2.0**-level, 2.0**-level, 1]) @ matrix


def _search(fixed: Image, moving: Image, same_sensor: bool, n_threads: int) -> Matrix:
    """Try scales and angles, each at every shift by FFT."""
    from scipy import fft

    scales = 1.03 ** np.arange(-2, 3)
    side, angles = _THUMBNAIL if same_sensor else 160, np.radians([-4, -2, 0, 2, 4])
    if (
        fixed.shape != moving.shape
    ):  # The moving image may show from a third of the fixed one, to more.
        fit = max(np.divide(moving.shape, fixed.shape))
        scales, side, angles = (
            fit * 1.04 ** np.arange(-8, 29),
            2 * _THUMBNAIL,
            np.radians([-3, 0, 3]),
        )
    grow = np.diag([max(max(fixed.shape) / side, 1)] * 2 + [1])
    shape = tuple(int(each / grow[0, 0]) for each in fixed.shape)
    target = _directions(warp(*_Pyramid(fixed, n_threads).at(grow), shape)[0], same_sensor)
    padded = tuple(fft.next_fast_len(int(each * 1.5)) for each in shape)
    spectrum, pyramid = fft.fft2(target - target.mean(), padded), _Pyramid(moving, n_threads)
    centres = [complex(each[1] - 1, each[0] - 1) / 2 for each in (shape, moving.shape)]
    reach = max(shape) * (0.13 if fixed.shape == moving.shape else 0.25)
    is_far = np.hypot.outer(*(fft.fftfreq(n, 1 / n) for n in padded)) > reach
    best: tuple[float, Matrix] = (-math.inf, np.eye(3))
    for scale, angle in itertools.product(scales, angles):
        matrix = _similarity(scale * grow[0, 0] * np.exp(1j * angle), *centres)
        view, inside = warp(*pyramid.at(matrix), shape)
        inside = box_mean(inside.astype(np.float32), _RIM)[_RIM:-_RIM, _RIM:-_RIM] > 0.99
        field = _directions(view, same_sensor)
        field = (field - field[inside].mean()) * inside if inside.any() else field * 0
        scores = fft.ifft2(spectrum * fft.fft2(field, padded).conj()).real
        scores[is_far] = -np.inf
        peak = np.unravel_index(scores.argmax(), padded)
        if (score := scores[peak] / (np.linalg.norm(field) or 1)) > best[0]:
            down, across = ((at + n // 2) % n - n // 2 for at, n in zip(peak, padded, strict=True))
            best = score, matrix @ _similarity(1, complex(across, down), 0) @ np.linalg.inv(grow)
    return best[1]


class _Tiles:
    """How well each tile of the fixed image matches the warped moving one, at each small shift."""

    def __init__(
        self,
        fixed: Image,
        moving: Image,
        matrix: Matrix | None,
        same_sensor: bool,
        n_tiles: int = _MAX_TILES,
    ) -> None:
        size, margin = _TILE + 2 * (_REACH + _RIM), _REACH + _RIM
        # Tile only what the moving image covers.
        lows, highs = np.zeros(2), np.array(fixed.shape, float)
        if matrix is not None:
            corners = (
                np.linalg.inv(matrix)
                @ np.array(
                    [(x, y, 1) for x in (0, moving.shape[1]) for y in (0, moving.shape[0])]
                ).T
            )
            lows, highs = np.clip(
                [corners[1::-1].min(axis=1), corners[1::-1].max(axis=1)], 0, fixed.shape
            )
        starts = [
            np.linspace(
                low, max(high - _TILE, low), int(np.clip(round((high - low) / _TILE), 2, n_tiles))
            ).astype(int)
            for low, high in zip(lows, highs, strict=True)
        ]
        tops, lefts = (each.ravel() - margin for each in np.meshgrid(*starts, indexing="ij"))
        self.parities = np.indices([len(each) for each in starts]).sum(axis=0).ravel() % 2
        self.centres = lefts + 1j * tops + (size - 1) / 2 * (1 + 1j)

        def fields(image: Image, into: Matrix | None) -> NDArray[np.complex64]:
            if into is None:
                rows, columns = (each[:, None] + np.arange(size) for each in (tops, lefts))
                inside = ((rows >= 0) & (rows < len(image)))[:, :, None] & (
                    (columns >= 0) & (columns < image.shape[1])
                )[:, None]
                views = image[
                    rows.clip(0, len(image) - 1)[:, :, None],
                    columns.clip(0, image.shape[1] - 1)[:, None],
                ]
            else:
                cuts = [
                    warp(image, into @ _similarity(1, 0, complex(x, y)), (size, size))
                    for y, x in zip(tops, lefts, strict=True)
                ]
                views, inside = (np.array(each) for each in zip(*cuts, strict=True))
            strip = _directions(
                np.pad(views.reshape(-1, size), [(0, 2 * _RIM), (0, 0)], "edge"), same_sensor
            )
            core = np.s_[: -2 * _RIM], np.s_[2 * _RIM :]
            seen = np.logical_and.reduce([inside[:, y, x] for y in core for x in core])
            return strip.reshape(len(tops), size, -1)[:, core[0]] * seen

        tiles, surroundings = (
            fields(fixed, None)[:, _REACH:-_REACH, _REACH:-_REACH],
            fields(moving, matrix),
        )
        tiles = tiles - tiles.mean(axis=(1, 2), keepdims=True) * (tiles != 0)
        spectra = np.fft.fft2(surroundings) * np.fft.fft2(tiles, surroundings.shape[1:]).conj()
        self.surfaces = np.fft.ifft2(spectra).real[:, : 2 * _REACH + 1, : 2 * _REACH + 1]

    def best_similarity(self, chosen: Any = slice(None)) -> Matrix:
        from scipy import ndimage, optimize

        surfaces, centres = self.surfaces[chosen].astype(float), self.centres[chosen]
        for axis in 1, 2:
            surfaces = ndimage.spline_filter1d(surfaces, axis=axis)
        middle = self.centres.mean()
        radius = np.abs(self.centres - middle).max() or 1.0
        sheet, offsets = np.vstack(surfaces), np.arange(len(centres)) * (2 * _REACH + 1)

        def loss(motion: NDArray[np.float64]) -> float:
            shifts = complex(*motion[:2]) + complex(*motion[2:]) * (centres - middle) / radius
            y, x = np.clip([shifts.imag, shifts.real], 2 - _REACH, _REACH - 2) + _REACH
            return -ndimage.map_coordinates(sheet, [y + offsets, x], prefilter=False).sum()

        simplex = np.vstack([np.zeros(4), np.eye(4)])
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": np.inf}
        motion = optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).x
        return _similarity(1 + complex(*motion[2:]) / radius, middle, middle + complex(*motion[:2]))

    def prominence(self) -> float:
        total = self.surfaces.sum(axis=0)
        distances = np.hypot(*(np.indices(total.shape) - _REACH))
        noise = np.sqrt(np.sum(self.surfaces[:, distances > 5].var(axis=1))) or 1
        return float((total[distances <= 1].max() - total[distances > 5].mean()) / noise)

    def spread(self, first: Matrix, second: Matrix) -> float:
        points = np.array([self.centres.real, self.centres.imag, np.ones(len(self.centres))])
        return float(np.hypot(*((first - second) @ points)[:2]).mean())
