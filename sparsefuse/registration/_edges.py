"""Finding the shift, rotation and scale between two images, from the directions of their edges.

A search over scales and angles, on thumbnails, gives a start. Then, from coarse to fine, a grid of
tiles is correlated over small shifts, and SciPy finds the similarity along which those correlations
add up highest. No tile votes alone, so tiles that show different things do no harm.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._fields import Field, directions
from sparsefuse.registration._similarity import (
    BORDER,
    Mask,
    Match,
    Matrix,
    Plane,
    Pyramid,
    Scorer,
    climb,
    overlap,
    scale_of,
    scaling,
    search,
    similarity,
)
from sparsefuse.transforms._filters import box_mean, correlate, gaussian_taps
from sparsefuse.transforms._warp import warp

_THUMBNAIL = 96
_TILE, _REACH = 32, 8
_GLIMPSE_TILES = 6
_AS_GOOD = 0.9
_RIM = 4  # What `_directions` loses on each side.

# These go by whether the images share a sensor. Two sensors share fewer edges, so look harder.
_MAX_TILES = {True: 16, False: 24}
_N_STARTS = {True: 1, False: 3}
# One patient's CT reaches 7.1 against another's MRI.
_MIN_PROMINENCE = {True: 7, False: 7.5}
# Between two halves of the tiles, in pixels of the coarser image. Two sensors add parallax.
_MAX_DISAGREEMENT = {True: 2, False: 3}


def match_edges(fixed: Plane, moving: Plane, *, same_sensor: bool, n_threads: int = 1) -> Match:
    pyramids = Pyramid(fixed, n_threads), Pyramid(moving, n_threads)
    side = _THUMBNAIL if same_sensor and fixed.shape == moving.shape else 2 * _THUMBNAIL
    side = min(side, max(fixed.shape))
    starts = search(*pyramids, side, lambda target: _scorer(target, same_sensor))
    for start in itertools.islice(starts, _N_STARTS[same_sensor]):
        if (found := _refined(*pyramids, start, same_sensor)).confidence >= 1:
            break
    return found


def _refined(fixed: Pyramid, moving: Pyramid, matrix: Matrix, same_sensor: bool) -> Match:
    # Compare at the coarser image's resolution at best.
    finest = max(round(-math.log2(scale_of(matrix))), 0)
    coarsest = max(math.ceil(math.log2(max(fixed.shape) / (3 * _THUMBNAIL))), finest)
    results = {}
    for level in [coarsest, *range(coarsest, finest - 1, -1), finest]:
        grow = scaling(2.0**level)
        tiles = _Tiles(
            fixed.level(level), *moving.at(matrix @ grow), same_sensor, _MAX_TILES[same_sensor]
        )
        step = tiles.best_similarity(survey=level < coarsest and not same_sensor)
        matrix = matrix @ grow @ step @ np.linalg.inv(grow)
        results[level] = matrix, tiles
    # Frames of different focus may have no fine edges in common, so a coarser match serves them.
    for level in range(finest, min(finest + 2 * same_sensor, coarsest) + 1):
        matrix, tiles = results[level]
        is_agreed = tiles.disagreement() <= _MAX_DISAGREEMENT[same_sensor]
        if (confidence := tiles.prominence() / _MIN_PROMINENCE[same_sensor] * is_agreed) >= 1:
            break
    return Match(matrix, confidence)


def glimpse_spans(length: int) -> list[slice]:
    """Return all that `may_be_misaligned` looks at along one axis, to be joined end to end."""
    margin = _REACH + _RIM
    if length <= _GLIMPSE_TILES * (_TILE + 2 * margin):
        return [slice(0, length)]
    starts = np.linspace(0, length - _TILE, _GLIMPSE_TILES).astype(int).tolist()
    return [slice(max(at - margin, 0), min(at + _TILE + margin, length)) for at in starts]


def may_be_misaligned(fixed: Plane, moving: Plane) -> bool:
    """A quick look at a same-sensor pair: do many tiles fail to match in place?"""
    tiles = _Tiles(fixed, moving, None, same_sensor=True, n_tiles=_GLIMPSE_TILES)
    strongest = tiles.surfaces.reshape(len(tiles.surfaces), -1)
    offsets = np.hypot(*(np.array(np.divmod(strongest.argmax(axis=1), 2 * _REACH + 1)) - _REACH))
    weights = strongest.max(axis=1).clip(0) ** 2
    # A periodic subject matches a period away as well as in place.
    in_place = tiles.surfaces[:, _REACH - 2 : _REACH + 3, _REACH - 2 : _REACH + 3].max(axis=(1, 2))
    is_out = (offsets > 2.5) & (in_place < _AS_GOOD * strongest.max(axis=1))
    return bool(weights[is_out].sum() > 0.45 * weights.sum())


def matches_in_place(fixed: Plane, moving: Plane, rival: Matrix) -> bool:
    """Do a same-sensor pair's edges agree about as well where they lie as under `rival`?"""
    here, there = (
        _Tiles(fixed, moving, each, True, _GLIMPSE_TILES).surfaces[:, _REACH, _REACH].mean()
        for each in (np.eye(3), rival)
    )
    return bool(here > _AS_GOOD * max(there, 0))


def _directions(image: Plane, same_sensor: bool) -> Field:
    return directions(correlate(image, gaussian_taps(2 * _RIM - 1, 1.0)), same_sensor)


def _scorer(target: Plane, same_sensor: bool) -> Scorer:
    from scipy import fft

    ours = _directions(target, same_sensor)
    padded = tuple(fft.next_fast_len(int(each * 1.5)) for each in target.shape)
    spectrum = fft.fft2(ours - ours.mean(), padded)

    def scores(view: Plane, inside: Mask) -> Any:
        inside = box_mean(inside.astype(np.float32), _RIM)[_RIM:-_RIM, _RIM:-_RIM] > 0.99
        field = _directions(view, same_sensor)
        field = (field - field[inside].mean()) * inside if inside.any() else field * 0
        products = fft.ifft2(spectrum * fft.fft2(field, padded).conj()).real
        return products / (np.linalg.norm(field) or 1)

    return scores


def _best_motion(surfaces: NDArray[Any], places: NDArray[Any]) -> NDArray[np.float64]:
    """Try a grid of motions for `climb`, which alone may settle a stripe off in a striped scene."""
    steps, far = np.arange(-4, 5), np.arange(1 - _REACH, _REACH)
    turns = np.add.outer(far, 1j * far).ravel()
    moves = turns[:, np.newaxis] * places
    y, x = (np.rint(each).astype(int) + _REACH - steps[-1] for each in (moves.imag, moves.real))
    windows = np.lib.stride_tricks.sliding_window_view(surfaces, (len(steps),) * 2, (1, 2))
    totals = windows[np.arange(len(places)), y.clip(0, _REACH), x.clip(0, _REACH)].sum(axis=1)
    turn, down, across = np.unravel_index(totals.argmax(), totals.shape)
    return np.array([steps[across], steps[down], turns[turn].real, turns[turn].imag])


class _Tiles:
    """How well each tile of the fixed image matches the warped moving one, at each small shift."""

    def __init__(
        self,
        fixed: Plane,
        moving: Plane,
        matrix: Matrix | None,
        same_sensor: bool,
        n_tiles: int,
    ) -> None:
        size, margin = _TILE + 2 * (_REACH + _RIM), _REACH + _RIM
        border = 0 if matrix is None else round(BORDER * min(fixed.shape))
        # Tile only what the moving image covers.
        lows, highs = np.zeros(2), np.array(fixed.shape, float)
        if matrix is not None:
            lows, highs = overlap(matrix, fixed.shape, moving.shape)[:, ::-1]
        starts = [
            np.linspace(
                low, max(high - _TILE, low), int(np.clip(round((high - low) / _TILE), 2, n_tiles))
            ).astype(int)
            for low, high in zip(lows, highs, strict=True)
        ]
        tops, lefts = (each.ravel() - margin for each in np.meshgrid(*starts, indexing="ij"))
        self.parities = np.indices([len(each) for each in starts]).sum(axis=0).ravel() % 2
        self.centres = lefts + 1j * tops + (size - 1) / 2 * (1 + 1j)

        def fields(image: Plane, into: Matrix | None) -> NDArray[np.complex64]:
            if into is None:
                rows, columns = (each[:, None] + np.arange(size) for each in (tops, lefts))
                down, across = (
                    (at >= border) & (at < length - border)
                    for at, length in zip((rows, columns), image.shape, strict=True)
                )
                inside = down[:, :, None] & across[:, None]
                rows, columns = rows.clip(0, len(image) - 1), columns.clip(0, image.shape[1] - 1)
                views = image.take(rows[:, :, None] * image.shape[1] + columns[:, None])
            else:
                cuts = [
                    warp(image, into @ similarity(1, 0, complex(x, y)), (size, size))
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
        shape, near = surroundings.shape[1:], slice(2 * _REACH + 1)
        # Without a norm, NumPy's forward transform takes twice as long.
        theirs, ours = (np.fft.fft2(each, shape, norm="ortho") for each in (surroundings, tiles))
        columns = np.fft.ifft(theirs * ours.conj())[..., near]
        self.surfaces = np.fft.ifft(columns, axis=1)[:, near].real * math.prod(shape)

    def best_similarity(self, chosen: Any = slice(None), *, survey: bool = False) -> Matrix:
        from scipy import ndimage

        surfaces, centres = self.surfaces[chosen].astype(float), self.centres[chosen]
        for axis in 1, 2:
            surfaces = ndimage.spline_filter1d(surfaces, axis=axis)
        middle = self.centres.mean()
        radius = np.abs(self.centres - middle).max() or 1.0
        sheet, offsets = np.vstack(surfaces), np.arange(len(centres)) * (2 * _REACH + 1)

        def score(m: Matrix) -> float:
            shifts = complex(m[0, 0] - 1, m[1, 0]) * centres + complex(m[0, 2], m[1, 2])
            y, x = np.clip([shifts.imag, shifts.real], 2 - _REACH, _REACH - 2) + _REACH
            return ndimage.map_coordinates(sheet, [y + offsets, x], prefilter=False).sum()

        start = (
            _best_motion(self.surfaces[chosen], (centres - middle) / radius)
            if survey
            else np.zeros(4)
        )
        return climb(score, middle, radius, 0.01, start)

    def prominence(self) -> float:
        """Return how far the match stands above nearby shifts, in their standard deviations."""
        total = self.surfaces.sum(axis=0)
        distances = np.hypot(*(np.indices(total.shape) - _REACH))
        noise = np.sqrt(np.sum(self.surfaces[:, distances > 5].var(axis=1))) or 1
        return float((total[distances <= 1].max() - total[distances > 5].mean()) / noise)

    def disagreement(self) -> float:
        first, second = (self.best_similarity(self.parities == parity) for parity in (0, 1))
        points = np.array([self.centres.real, self.centres.imag, np.ones(len(self.centres))])
        return float(np.hypot(*((first - second) @ points)[:2]).mean())
