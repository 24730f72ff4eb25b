"""Cutting a fusion into tiles, and the passes over them. A small image is one tile.

The cuts depend on sizes alone, so the result does not depend on the threads.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparsefuse._regions import Grid, Region, grown, shape_of, whole
from sparsefuse.methods._base import CoarseLevel, Job, Tiling
from sparsefuse.pipeline._colour import WEIGHT_RADIUS
from sparsefuse.pipeline._gaps import MAX_FADE
from sparsefuse.pipeline._geometry import Geometry
from sparsefuse.pipeline._plan import Plan
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._runner import Runner

# A load is a number of pixels times the number of sources.
_TILE_LOADS = {"cpu": 2**23, "cuda": 2**25}
_LOAD_AT_ONCE = 2**26
_MIN_SIDE, _MAX_SIDES = 256, {"cpu": 1024, "cuda": 4096}
_UNIT = 16  # Tiles start at its multiples, and so at those of any coarse scale.
_MAX_SAMPLE_PIXELS, _PIECE_SIDE = 2**20, 48


def fuse_tiles(
    runner: Runner, plan: Any, tasks: Sequence[str], geometry: Geometry, recipe: Recipe
) -> tuple[Grid, Iterable[Any]]:
    """Return the grid, and what `Plan.fuse` gives for each tile.

    `plan` may be a promise. The rest is what is known of it now: its task is among `tasks`.
    """
    passes, method, shape = _Passes(runner, geometry, recipe), recipe.method, geometry.shape
    tilings = [method.tiling(Job(task, 1, shape=shape)) for task in tasks]
    grid, tiling = Grid.regular(shape, shape), Tiling(0)
    if all(tilings) and (recipe.tile_size or passes.load(whole(shape)) > passes.tile_load):
        tiling = _widest([each for each in tilings if each])
        grid = passes.grid(tiling.halo)
    is_one_tile = len(grid.regions()) == 1

    if method.needs_sample and not (is_one_tile and passes.is_sampled_whole):
        plan = runner.call(Plan.fitted, plan, passes.samples(plan), runner.n_threads)
        runner.wait_for(plan)
    if tiling.measures and not is_one_tile:
        measures = passes.over_images("Measuring", Plan.measure, plan, grid, tiling)
        plan = runner.call(Plan.measured, plan, list(measures))
        runner.wait_for(plan)
    more = []
    if tiling.coarse and not is_one_tile:
        more = [passes.coarse_level(plan, grid, tiling, tiling.coarse)]
    tiling = tiling._replace(halo=tiling.halo + WEIGHT_RADIUS)
    return grid, passes.over_images("Fusing", Plan.fuse, plan, grid, tiling, *more)


class _Passes:
    def __init__(self, runner: Runner, geometry: Geometry, recipe: Recipe) -> None:
        self.runner, self.geometry, self.recipe = runner, geometry, recipe
        self.shape, self.n_sources = geometry.shape, len(geometry.shapes)
        self.tile_load = _TILE_LOADS[recipe.device]
        self.is_sampled_whole = (
            math.prod(self.shape) <= _MAX_SAMPLE_PIXELS
            and self.load(whole(self.shape)) <= _TILE_LOADS["cpu"]
        )

    def load(self, region: Region) -> int:
        return math.prod(shape_of(region)) * self.n_sources

    def grid(self, halo: int, scale: int = 1) -> Grid:
        """Return nearly equal tiles. The more sources, the smaller, so that memory is steady."""
        side = min(math.isqrt(self.tile_load // self.n_sources), _MAX_SIDES[self.recipe.device])
        side = max(side * scale, _MIN_SIDE * scale, 3 * halo)
        if self.recipe.tile_size:
            side = max(self.recipe.tile_size, 2 * _UNIT) * scale
        edges = []
        for length in self.shape:
            count = -(-length // side)
            edges.append([at * length // count // _UNIT * _UNIT for at in range(count)] + [length])
        return Grid(*edges)

    def samples(self, plan: Any) -> list[Any]:
        regions = [whole(self.shape)]
        if not self.is_sampled_whole:
            count = 12 if self.n_sources <= 8 else 8
            rows, columns = (_pieces(side, count) for side in self.shape)
            regions = list(itertools.product(rows, columns))
        calls = [(plan, self._views(region), region) for region in regions]
        return list(self.runner.map("Sampling", Plan.sample, calls, n_workers=1))

    def over_images(
        self,
        description: str,
        step: Callable[..., Any],
        plan: Any,
        grid: Grid,
        tiling: Tiling,
        *more: Callable[[Region], Any],
    ) -> Iterable[Any]:
        tiles = [
            (core, grown(core, tiling.halo, self.shape, tiling.step)) for core in grid.regions()
        ]
        calls = [
            (plan, self._views(outer), core, outer, *(each(outer) for each in more))
            for core, outer in tiles
        ]
        is_serial = self.recipe.method.has_own_threads or self.recipe.device != "cpu"
        n_workers = 1 if is_serial else _LOAD_AT_ONCE // max(self.load(x) for _, x in tiles)
        return self.runner.map(description, step, calls, n_workers)

    def coarse_level(
        self, plan: Any, grid: Grid, tiling: Tiling, level: CoarseLevel
    ) -> Callable[[Region], list[Any]]:
        """Reduce the tiles, fuse what comes of them in tiles too, and return a way to read that."""
        reducing = tiling._replace(halo=level.reducing_halo)
        reduced = self._kept(grid, self.over_images("Reducing", Plan.reduce, plan, grid, reducing))
        coarse_grid = self.grid(level.halo, level.scale)
        tiles = [(x, grown(x, level.halo, self.shape, level.step)) for x in coarse_grid.regions()]
        calls = [(plan, reduced(outer), core, outer) for core, outer in tiles]
        n_workers = _LOAD_AT_ONCE * level.scale**2 // max(self.load(outer) for _, outer in tiles)
        fused = self.runner.map("Deciding", Plan.fuse_reduced, calls, n_workers)
        return self._kept(coarse_grid, fused)

    def _kept(self, grid: Grid, results: Iterable[Any]) -> Callable[[Region], list[Any]]:
        kept = list(map(self.runner.keep, results))
        return lambda region: [(place, kept[index]) for index, place in grid.over(region)]

    def _views(self, region: Region) -> Any:
        region = grown(region, MAX_FADE, self.shape)
        return self.runner.views(
            (index, self.geometry.source_region(index, region)) for index in range(self.n_sources)
        )


def _pieces(length: int, count: int) -> list[slice]:
    side = min(_PIECE_SIDE, length)
    starts = np.linspace(0, length - side, min(count, length // side), dtype=int)
    return [slice(start, start + side) for start in starts.tolist()]


def _widest(tilings: Sequence[Tiling]) -> Tiling:
    """Return a tiling that serves wherever any of these does."""
    halos, steps, levels, measures = zip(*tilings, strict=True)
    coarse = None
    if all(levels):
        scales, reducing_halos, coarse_halos, coarse_steps = zip(*levels, strict=True)
        coarse = CoarseLevel(
            min(scales), max(reducing_halos), max(coarse_halos), math.lcm(*coarse_steps)
        )
    return Tiling(max(halos), math.lcm(*steps), coarse, any(measures))
