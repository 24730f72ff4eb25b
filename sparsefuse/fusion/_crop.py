"""Trimming a result to what every source covers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Grid, Region, shape_of, shifted, whole
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._scene import Scene
from sparsefuse.image import LazyRaster, Raster

_BLOCK = 1024, 1024


def common_region(scene: Scene, runner: Runner) -> Region:
    """Trim the worst side, line by line, until no side has a gap."""
    like = scene.images[scene.reference]
    if like.affine is not None or like.metadata.geo_tags:
        raise OptionError("crop would move a volume or a map from its place; leave it out")
    scene, grid = scene.at((0,) * len(scene.outer_shape)), Grid.regular(scene.shape, _BLOCK)
    if not any(each.is_incomplete for each in scene.sources):
        return whole(scene.shape)
    calls = [(runner.near(scene, block), block) for block in grid.regions()]
    gaps = np.empty(scene.shape, bool)
    for block, part in zip(
        grid.regions(), runner.gather(runner.map("Cropping", _gaps, calls, len(calls))), strict=True
    ):
        gaps[block] = part
    bounds = [0, scene.shape[0], 0, scene.shape[1]]
    while (left := gaps[bounds[0] : bounds[1], bounds[2] : bounds[3]]).size:
        shares = [side.mean() for side in (left[0], left[-1], left[:, 0], left[:, -1])]
        if not any(shares):
            return slice(*bounds[:2]), slice(*bounds[2:])
        worst = int(np.argmax(shares))
        bounds[worst] += -1 if worst % 2 else 1
    raise ValueError("the sources have no area in common, so cropping would leave nothing")


def _gaps(scene: Scene, block: Region, n_threads: int) -> NDArray[np.bool_]:
    gaps = np.zeros(shape_of(block), bool)
    for index, source in enumerate(scene.sources):
        if source.is_incomplete and source.significance == 1:
            opacity = scene.layer(index, block, n_threads).opacity
            gaps |= opacity is not None and opacity < 0.5
    return gaps


def cropped(pixels: Any, region: Region, n_outer_axes: int) -> Raster:
    if not isinstance(pixels, LazyRaster):
        return pixels[*[slice(None)] * n_outer_axes, *region]
    shape = *shape_of(region), *pixels.shape[2:]
    return LazyRaster(shape, pixels.dtype, lambda part: pixels[shifted(part, region)])
