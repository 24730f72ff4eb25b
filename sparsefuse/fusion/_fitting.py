"""Letting a method learn from the sources, once for all their tiles, slices or frames."""

import itertools
import math
from typing import Any

import numpy as np

from sparsefuse._regions import Region, picked, whole
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._scene import Scene
from sparsefuse.image._luma import luma, unit_range

_MAX_PIXELS, _MAX_PIXELS_IN_ALL = 2**20, 2**23
_N_SLICES = 12


def fitted(scene: Scene, runner: Runner) -> Scene:
    """It sees small images whole, and a grid of pieces of large ones."""
    if not scene.method.needs_sample:
        return scene
    regions: list[Any] = [whole(scene.shape)]
    if math.prod(scene.shape) > min(_MAX_PIXELS, _MAX_PIXELS_IN_ALL // len(scene.images)):
        layout = _layout(scene)
        regions = list(itertools.product(*(_pieces(side, *layout) for side in scene.shape)))
    places = list(np.ndindex(scene.outer_shape))
    slices = map(scene.at, places[:: -(-len(places) // _N_SLICES)])
    calls = [(runner.near(each, region), region) for each in slices for region in regions]
    samples = runner.gather(runner.map("Sampling", _sample, calls, n_workers=1))
    joined: Any = samples[0]
    if len(samples) > 1:
        joined = [None if x[0] is None else np.concatenate(x) for x in zip(*samples, strict=True)]
    method = scene.method.fit(joined[::2], joined[1::2], scene.job(runner.n_threads))
    return scene._replace(method=method)


def _layout(scene: Scene) -> tuple[int, int]:
    """Return the number of pieces along a side, and their own side."""
    count = len(scene.images)
    if not scene.task.chooses:
        return (12 if count <= 8 else 8), 48
    # Defocus carries light far, and warping a piece has a fixed cost.
    if count <= 64:
        return 5, (96 if count <= 24 else 64)
    return 4, 56


def _pieces(length: int, count: int, side: int) -> list[slice]:
    side = min(side, length)
    starts = np.linspace(0, length - side, min(count, length // side), dtype=int)
    return [slice(start, start + side) for start in starts.tolist()]


def _sample(scene: Scene, region: Region, n_threads: int) -> list[Any]:
    """Return each source's luma and, if it is wanted, its RGB; black where there is no data."""
    pieces: list[Any] = []
    for index, window in enumerate(scene.windows):
        pixels, opacity = scene.layer(index, region, n_threads)
        plane, rgb = luma(pixels, window, n_threads), None
        step = 1 if scene.method.cleans_colours else 2
        if scene.images[index].has_colour and (step == 1 or scene.task.chooses):
            rgb = unit_range(picked(pixels, np.s_[::step, ::step]), window)
        if opacity is not None:
            plane[is_gap := opacity <= 0] = 0
            if rgb is not None:
                rgb[is_gap[::step, ::step]] = 0
        pieces += plane[np.newaxis], None if rgb is None else rgb[np.newaxis]
    return pieces
