"""Fusing across modalities in a Laplacian pyramid, with soft weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._jit import kernel
from sparsefuse._threads import map_blocks
from sparsefuse.methods._base import Plane
from sparsefuse.methods._structure import activities
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_FLOOR = np.float32(1e-8)
_SPARSE_SHARE = 0.6  # Of the finest level's saliency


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


def blend_pyramids(
    planes: Sequence[Plane],
    views: Sequence[Plane],
    settings: Settings,
    sparse: bool,
    n_threads: int,
) -> Plane:
    """Weigh the bands of `planes` by the saliency of `views`, which are the same without noise."""
    codes = activities(list(views), settings.stride, n_threads) if sparse else None

    def analyse(source: int) -> tuple[list[Plane], list[Plane]]:
        bands = _pyramid(planes[source], len(settings.levels))
        seen = (
            bands
            if views[source] is planes[source]
            else _pyramid(views[source], len(settings.levels))
        )
        scores = _log_saliencies(views[source], seen, settings.levels)
        if codes is not None:
            scores[0] *= 1 - _SPARSE_SHARE
            scores[0] += _SPARSE_SHARE * np.log(codes[source] + _FLOOR)
        return bands, scores

    bands, scores = zip(*map_blocks(analyse, range(len(planes)), n_threads), strict=True)
    bases = np.array([each[-1] for each in bands])
    fused = bases.mean(axis=0) + settings.brightest_share * (bases.max(axis=0) - bases.mean(axis=0))
    for index, level in reversed(list(enumerate(settings.levels))):
        weights = np.array([each[index] for each in scores])
        weights -= weights.max(axis=0)
        weights *= level.hardness
        np.exp(np.maximum(weights, -30, out=weights), out=weights)
        weights *= level.contrast / weights.sum(axis=0)
        weights += (1 - level.contrast) / len(planes)
        fused = expand(fused, 1)[: weights.shape[1], : weights.shape[2]]
        for each, weight in zip(bands, weights, strict=True):
            fused += each[index] * weight
    # Halos are overshoot. Little is allowed beyond the sources, and none on a black background.
    darkest, brightest = np.min(planes, axis=0), np.max(planes, axis=0)
    return np.clip(fused, darkest - 0.125, brightest + np.minimum(2 * np.abs(brightest), 0.25))


def _pyramid(plane: Plane, n_levels: int) -> list[Plane]:
    bands = []
    for _ in range(n_levels):
        base = reduce(even_sided(plane), 1)
        bands.append(plane - expand(base, 1)[: plane.shape[0], : plane.shape[1]])
        plane = base
    return [*bands, plane]


def _log_saliencies(plane: Plane, bands: list[Plane], levels: Sequence[Level]) -> list[Plane]:
    gradients, scores = np.empty_like(plane), []
    _gradient_energy(np.pad(plane, 1, "edge"), gradients)
    for band, level in zip(bands, levels, strict=False):
        own, edges = (np.log(smooth(each) + _FLOOR) for each in (band * band, gradients))
        scores.append(own + level.edges * (edges - own))
        gradients = reduce(even_sided(gradients), 1)
    return scores


@kernel
def _gradient_energy(padded: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            down = padded[row + 2, column + 1] - padded[row, column + 1]
            across = padded[row + 1, column + 2] - padded[row + 1, column]
            out[row, column] = np.float32(0.25) * (down * down + across * across)
