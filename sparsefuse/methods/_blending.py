"""Fusing across modalities in a Laplacian pyramid, with soft weights."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._threads import map_blocks, over_rows
from sparsefuse.methods._base import CoarseLevel, Job, Plane, Tiling
from sparsefuse.methods._soft_choice import NO_ACTIVITIES, Activities, Level, add_chosen
from sparsefuse.methods._structure import activities
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._pyramid import expand, halved_shape, reduce

_NO_SHARES = np.zeros((0, 0, 0), np.float32)
_WHITE = np.float32(0.985)  # Only a source may be brighter.
_N_COARSE_LEVELS, _ROOM = 4, 3  # The radius is in the first coarse level's pixels.
_N_FINE_LEVELS = 3  # In tiles; the rest reach too far for a halo.


class Settings(NamedTuple):
    levels: Sequence[Level]
    brightest_share: float
    """Of the base; the rest is the mean."""
    stride: int
    """Between coded patches; 0 for none."""
    merit: Callable[[Sequence[Plane], int], Plane]
    """Each source's saliency at full size, which every level may draw on."""
    yielding: float = 0.0
    """Where the coarse levels pass the brightest source, all around sinks by so many times the
    excess, and what is still over bends away from white. That makes room for a figure in glare."""


def _gradients(planes: Sequence[Plane], n_threads: int) -> Plane:
    energies = np.empty((len(planes), *planes[0].shape), np.float32)

    def measure(rows: slice) -> None:
        for plane, out in zip(planes, energies, strict=True):
            _gradient_energy(plane, rows.start, rows.stop, out)

    over_rows(measure, planes[0].shape, n_threads)
    return energies


def _well_exposed(planes: Sequence[Plane], n_threads: int) -> Plane:
    """As in Mertens, Kautz and Van Reeth (2007)."""
    return np.exp(np.square(np.array(planes) - 0.5) / (-2 * 0.2**2))


SETTINGS = {
    "infrared": Settings(
        [
            Level(4.46, 0.649, 0.96, 23.8, 8),
            Level(4.07, 0.864, 1, 14.4, 8),
            Level(1.71, 0.782, 1.1, 4.27, 8),
            Level(2.27, 0.79, 1.2, 4.11, 8),
            Level(2.89, 0.709, 1.2, 5.11, 7.91),
            Level(1.5, 0.724, 1.3, 0.201, 8),
            Level(0.1, 1, 1.3, 4, 8),
        ],
        brightest_share=1.02,
        yielding=1.20,
        stride=0,
        merit=_gradients,
    ),
    "exposure": Settings([Level(1, 0.75)] * 2 + [Level(1, 1)] * 5, 0, 0, _well_exposed),
    "medical": Settings(
        [Level(7.5, 0.75), Level(2.6, 0.5), Level(1.3, 0.06), Level(1.3, 0.06), Level(2.6, 0.25)],
        brightest_share=1,
        stride=3,
        merit=_gradients,
    ),
}


def tiling(settings: Settings) -> Tiling:
    def reach(n_levels: int) -> int:
        """Down to the last band, across its smoothing, and up again."""
        return 9 * 2 ** (n_levels - 1) - 4

    scale, n_levels = 2**_N_FINE_LEVELS, len(settings.levels)
    coarse = CoarseLevel(
        scale,
        2 * scale,
        scale * (reach(n_levels - _N_FINE_LEVELS) + 2 * _ROOM * bool(settings.yielding)),
        2**n_levels,
    )
    return Tiling(reach(_N_FINE_LEVELS), math.lcm(scale, settings.stride or 1), coarse)


def blend(
    planes: Sequence[Plane], views: Sequence[Plane], settings: Settings, sparse: bool, job: Job
) -> Plane:
    """Weigh the bands of `planes` by the saliency of `views`, which are the same without noise."""
    sparse = sparse and settings.stride > 0
    codes = activities(list(views), settings.stride, job.n_threads) if sparse else NO_ACTIVITIES
    base = job.coarse
    if base is not None:
        settings = settings._replace(levels=settings.levels[:_N_FINE_LEVELS])
    gradients = settings.merit(views, job.n_threads)
    blended = _blended(planes, views, gradients, codes, settings, base, job.n_threads)[0]
    fused = np.empty_like(blended)

    def limit(rows: slice) -> None:
        darkest, brightest = (
            functools.reduce(each, (plane[rows] for plane in planes))
            for each in (np.minimum, np.maximum)
        )
        flat = (each.reshape(-1) for each in (blended[rows], darkest, brightest))
        _limit(*flat, bool(settings.yielding), fused[rows].reshape(-1))

    over_rows(limit, fused.shape, job.n_threads)
    return fused


def reduced(planes: Sequence[Plane], views: Sequence[Plane], settings: Settings) -> Plane:
    """Return each source's plane, view and gradients, as they are past the fine levels."""

    def shrink(plane: Plane) -> Plane:
        for _ in range(_N_FINE_LEVELS):
            plane = reduce(plane, 1)
        return plane

    sources = []
    for plane, view, gradients in zip(planes, views, settings.merit(views, 1), strict=True):
        small = shrink(plane)
        sources.append([small, small if view is plane else shrink(view), shrink(gradients)])
    return np.array(sources)


def blend_reduced(sources: Sequence[Plane], settings: Settings, n_threads: int) -> Plane:
    planes, views, gradients = zip(*sources, strict=True)
    settings = settings._replace(levels=settings.levels[_N_FINE_LEVELS:])
    fused, shares = _blended(
        planes, views, np.array(gradients), NO_ACTIVITIES, settings, None, n_threads
    )
    return np.array([fused, *shares])


def _blended(
    planes: Sequence[Plane],
    views: Sequence[Plane],
    gradients: Plane,
    codes: Activities,
    settings: Settings,
    base: Plane | None,
    n_threads: int,
) -> tuple[Plane, Plane]:
    """Fuse the first level onto the fusion of the rest.

    If the level has a `context`, also return each source's share in it.
    """
    if not settings.levels:
        if base is None:
            mean = np.mean(planes, axis=0)
            return mean + settings.brightest_share * (np.max(planes, axis=0) - mean), _NO_SHARES
        return base[0], base[1:]
    bands, smaller = _split(planes, n_threads)
    is_clean = all(map(operator.is_, planes, views, strict=True))
    seen, smaller_views = (bands, smaller) if is_clean else _split(views, n_threads)
    coarser = np.empty(halved_shape(gradients.shape), np.float32)
    for each, out in zip(gradients, coarser, strict=True):
        reduce(each, n_threads, out)
    rest = settings._replace(levels=settings.levels[1:])
    fused, shares = _blended(smaller, smaller_views, coarser, NO_ACTIVITIES, rest, base, n_threads)
    level, leanings = settings.levels[0], _NO_SHARES
    fused = expand(fused, n_threads, np.empty_like(bands[0]))
    if level.context:
        leanings = np.empty_like(bands)
        for source, view in enumerate(smaller_views):
            share = shares[source] if len(shares) else 0
            expand(level.light * view + level.context * share, n_threads, leanings[source])
    add_chosen(fused, bands, seen, gradients, codes, leanings, level, n_threads)
    if settings.yielding and len(settings.levels) == _N_COARSE_LEVELS:
        _make_room(fused, np.max(planes, axis=0), settings.yielding)
    return fused, leanings


def _make_room(fused: Plane, brightest: Plane, gain: float) -> None:
    excess = np.square(np.maximum(fused - brightest, 0))
    fused -= gain * (np.sqrt(box_mean(box_mean(excess, _ROOM), _ROOM) + 1e-4) - 0.01)


def _split(planes: Sequence[Plane], n_threads: int) -> tuple[Plane, list[Plane]]:
    """Return the finest bands, and what is left."""
    bands = np.empty((len(planes), *planes[0].shape), np.float32)

    def split(source: int) -> Plane:
        smaller = reduce(planes[source], 1)
        expand(smaller, 1, bands[source], onto=planes[source], gain=-1)
        return smaller

    return bands, list(
        map_blocks(split, range(len(planes)), n_threads if bands.size > 2**19 else 1)
    )


@kernel
def _gradient_energy(plane: Plane, first: int, stop: int, out: Plane) -> None:
    """Square the central differences, with the border replicated."""
    use_widest_vectors()
    height, width = plane.shape
    for row in range(first, stop):
        above, here, below = plane[max(row - 1, 0)], plane[row], plane[min(row + 1, height - 1)]
        energies = out[row]
        for x in range(width - 2):
            energies[x + 1] = _energy(below[x + 1] - above[x + 1], here[x + 2] - here[x])
        for x in 0, width - 1:
            across = here[min(x + 1, width - 1)] - here[max(x - 1, 0)]
            energies[x] = _energy(below[x] - above[x], across)


@inlined
def _energy(down: float, across: float) -> Any:
    return np.float32(0.25) * (down * down + across * across)


@kernel
def _limit(blended: Plane, darkest: Plane, brightest: Plane, eases: bool, out: Plane) -> None:
    """Halos are overshoot. Allow little beyond the sources, and none on a black background."""
    use_widest_vectors()
    for at in range(len(out)):
        bright = brightest[at]
        value = _eased(blended[at], bright) if eases else blended[at]
        ceiling = bright + min(np.float32(2) * abs(bright), np.float32(0.25))
        out[at] = min(max(value, darkest[at] - np.float32(0.125)), ceiling)


@inlined
def _eased(value: Any, bright: Any) -> Any:
    over = max(value - bright, np.float32(0))
    room = max(min(_WHITE - bright, bright + bright), np.float32(1e-6))
    return value + (over * room / np.sqrt(room * room + over * over) - over)
