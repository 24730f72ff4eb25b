"""Fusing across modalities in a Laplacian pyramid, with soft weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._jit import kernel
from sparsefuse._threads import map_blocks
from sparsefuse.methods._base import CoarseLevel, Job, Plane, Tiling
from sparsefuse.methods._structure import activities
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_FLOOR = np.float32(1e-8)
_SPARSE_SHARE = 0.6  # Of the finest level's saliency
_N_FINE_LEVELS = 3  # In tiles; the rest reach too far for a halo.


class Level(NamedTuple):
    hardness: float
    """A source's weight is its saliency to this power."""
    edges: float
    """The share of saliency that comes from the finest gradients, rather than this level's band."""
    contrast: float = 1.0
    """How far the result moves from the sources' mean band, relative to the weighted one."""


class Settings(NamedTuple):
    levels: Sequence[Level]
    brightest_share: float
    """Of the base; the rest is the mean."""
    stride: int
    """Between coded patches."""


class _Analysis(NamedTuple):
    bands: list[Plane]
    """From the finest, to the base."""
    scores: list[Plane]
    """The logarithm of each band's saliency."""


_FINEST = Level(7.5, 0.75)
SETTINGS = {
    "infrared": Settings(
        [
            _FINEST,
            Level(1.7, 0.5),
            Level(1.8, 0.125),
            Level(1.8, 0.125, 1.15),
            *[Level(1, 0.25, 1.15)] * 3,
        ],
        brightest_share=0.75,
        stride=5,
    ),
    "medical": Settings(
        [_FINEST, Level(2.6, 0.5), Level(1.3, 0.06), Level(1.3, 0.06), Level(2.6, 0.25)],
        brightest_share=1,
        stride=3,
    ),
}


def tiling(settings: Settings) -> Tiling:
    def reach(n_levels: int) -> int:
        """Down to the last band, across its smoothing, and up again."""
        return 9 * 2 ** (n_levels - 1) - 4

    scale, n_levels = 2**_N_FINE_LEVELS, len(settings.levels)
    coarse = CoarseLevel(scale, 2 * scale, scale * reach(n_levels - _N_FINE_LEVELS), 2**n_levels)
    return Tiling(reach(_N_FINE_LEVELS), math.lcm(scale, settings.stride), coarse)


def blend(
    planes: Sequence[Plane], views: Sequence[Plane], settings: Settings, sparse: bool, job: Job
) -> Plane:
    """Weigh the bands of `planes` by the saliency of `views`, which are the same without noise."""
    codes = activities(list(views), settings.stride, job.n_threads) if sparse else None
    levels = settings.levels if job.coarse is None else settings.levels[:_N_FINE_LEVELS]

    def analyse(source: int) -> _Analysis:
        view = views[source]
        analysis = _analysed(planes[source], view, _gradients(view), levels)
        if codes is not None:
            analysis.scores[0] *= 1 - _SPARSE_SHARE
            analysis.scores[0] += _SPARSE_SHARE * np.log(codes[source] + _FLOOR)
        return analysis

    analyses = list(map_blocks(analyse, range(len(planes)), job.n_threads))
    base = _base(analyses, settings) if job.coarse is None else job.coarse[0]
    fused = _collapsed(base, analyses, levels)
    # Halos are overshoot. Little is allowed beyond the sources, and none on a black background.
    darkest, brightest = np.min(planes, axis=0), np.max(planes, axis=0)
    return np.clip(fused, darkest - 0.125, brightest + np.minimum(2 * np.abs(brightest), 0.25))


def reduced(planes: Sequence[Plane], views: Sequence[Plane]) -> Plane:
    """Return each source's plane, view and gradients, as they are past the fine levels."""

    def shrink(plane: Plane) -> Plane:
        for _ in range(_N_FINE_LEVELS):
            plane = reduce(even_sided(plane), 1)
        return plane

    sources = zip(planes, views, map(_gradients, views), strict=True)
    return np.array([list(map(shrink, each)) for each in sources])


def blend_reduced(sources: Plane, settings: Settings, n_threads: int) -> Plane:
    levels = settings.levels[_N_FINE_LEVELS:]
    analyses = list(map_blocks(lambda x: _analysed(x[0], x[1], x[2], levels), sources, n_threads))
    return _collapsed(_base(analyses, settings), analyses, levels)


def _base(analyses: Sequence[_Analysis], settings: Settings) -> Plane:
    bases = np.array([each.bands[-1] for each in analyses])
    return bases.mean(axis=0) + settings.brightest_share * (bases.max(axis=0) - bases.mean(axis=0))


def _collapsed(fused: Plane, analyses: Sequence[_Analysis], levels: Sequence[Level]) -> Plane:
    bands, scores = zip(*analyses, strict=True)
    for index, level in reversed(list(enumerate(levels))):
        weights = np.array([each[index] for each in scores])
        weights -= weights.max(axis=0)
        weights *= level.hardness
        np.exp(np.maximum(weights, -30, out=weights), out=weights)
        weights *= level.contrast / weights.sum(axis=0)
        weights += (1 - level.contrast) / len(analyses)
        fused = expand(fused, 1)[: weights.shape[1], : weights.shape[2]]
        for each, weight in zip(bands, weights, strict=True):
            fused += each[index] * weight
    return fused


def _pyramid(plane: Plane, n_levels: int) -> list[Plane]:
    bands = []
    for _ in range(n_levels):
        base = reduce(even_sided(plane), 1)
        bands.append(plane - expand(base, 1)[: plane.shape[0], : plane.shape[1]])
        plane = base
    return [*bands, plane]


def _analysed(plane: Plane, view: Plane, gradients: Plane, levels: Sequence[Level]) -> _Analysis:
    bands, scores = _pyramid(plane, len(levels)), []
    seen = bands if view is plane else _pyramid(view, len(levels))
    for band, level in zip(seen, levels, strict=False):
        own, edges = (np.log(smooth(each) + _FLOOR) for each in (band * band, gradients))
        scores.append(own + level.edges * (edges - own))
        gradients = reduce(even_sided(gradients), 1)
    return _Analysis(bands, scores)


def _gradients(plane: Plane) -> Plane:
    energies = np.empty_like(plane)
    _gradient_energy(np.pad(plane, 1, "edge"), energies)
    return energies


@kernel
def _gradient_energy(padded: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            down = padded[row + 2, column + 1] - padded[row, column + 1]
            across = padded[row + 1, column + 2] - padded[row + 1, column]
            out[row, column] = np.float32(0.25) * (down * down + across * across)
