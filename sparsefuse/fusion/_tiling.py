"""Cutting a fusion into tiles, and the passes over them. A small image is one tile.

The cuts depend on sizes alone, so the result does not depend on the threads.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparsefuse._lazy import Lazy
from sparsefuse._progress import hide_progress, track
from sparsefuse._regions import Grid, Region, assembled, shape_of, shrunk, whole, within
from sparsefuse._threads import map_blocks
from sparsefuse.fusion._colour import WEIGHT_RADIUS
from sparsefuse.fusion._crop import common_region, cropped
from sparsefuse.fusion._fitting import fitted
from sparsefuse.fusion._render import Rendering, result_image
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._saturation import figure_radius
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Image
from sparsefuse.image._image import sample_shape
from sparsefuse.io._scratch import Scratch
from sparsefuse.methods._base import CoarseLevel, Job, Method, Plane, Tiling

# A load is a number of pixels times the number of sources.
_TILE_LOADS = {"cpu": 2**23, "cuda": 2**25}
_COARSE_LOAD = 12_000_000
_LOAD_AT_ONCE = 2**26
_MIN_SIDE, _MAX_SIDES = 256, {"cpu": 1024, "cuda": 4096}
_UNIT = 16  # Tiles start at its multiples, and so at those of any coarse scale.

Finder = Callable[[Region], list[Any]]
"""Gives an earlier pass's results under a region, each with its place."""


def fuse_scene(scene: Scene, *wanted: Rendering, scratch: Scratch | None = None) -> list[Image]:
    """Return each result, with the reference's geometry and metadata."""
    runner = Runner.of(scene.images, scene.options.n_threads, scratch)
    scene = scene._replace(wants_depth=any(each.needs_depth for each in wanted))
    if not (
        scene.outer_shape and scene.task.chooses
    ):  # Each channel has its own noise and flicker.
        scene = fitted(scene, runner)
    region = common_region(scene, runner) if scene.options.crop else None
    results = (_fuse_slices if scene.outer_shape else _fuse_tiles)(scene, wanted, runner)
    if region:  # A decision map stays whole, so that it can be given back.
        results = [
            x if y.stays_whole else cropped(x, region, len(scene.outer_shape))
            for x, y in zip(results, wanted, strict=True)
        ]
    return [result_image(scene, x, y.roles) for x, y in zip(results, wanted, strict=True)]


def _fuse_slices(scene: Scene, wanted: Sequence[Rendering], runner: Runner) -> list[Any]:
    shape = scene.outer_shape + scene.shape
    results = [np.empty(shape + sample_shape(each.roles), each.dtype) for each in wanted]
    places, is_volume = list(np.ndindex(scene.outer_shape)), scene.images[0].affine is not None
    # A volume's slices are many and small, so each gets a thread of its own.
    n_workers = runner.n_threads if is_volume and not _is_serial(scene) else 1
    inner = Runner(1) if n_workers > 1 else runner

    def fuse(index: tuple[int, ...]) -> None:
        with hide_progress():
            pieces = _fuse_tiles(fitted(scene.at(index), inner), wanted, inner)
        for result, piece in zip(results, pieces, strict=True):
            result[index] = piece[whole(scene.shape)]

    list(track(map_blocks(fuse, places, n_workers), "Fusing", len(places)))
    return results


def _fuse_tiles(scene: Scene, wanted: Sequence[Rendering], runner: Runner) -> list[Any]:
    grid, tiling = _cuts(scene)

    def over_tiles(label: str, step: Any, halo: int, *finders: Finder) -> Iterable[Any]:
        tiles = grid.with_halos(halo, scene.shape, tiling.step)
        calls = [
            (runner.near(scene, outer), core, outer, *(find(outer) for find in finders))
            for core, outer in tiles
        ]
        load = max(math.prod(shape_of(outer)) for _, outer in tiles)
        load *= _n_held(scene, tiling)
        return runner.map(label, step, calls, 1 if _is_serial(scene) else _LOAD_AT_ONCE // load)

    measures, coarse = None, []
    if tiling.measures:
        measures = np.array(runner.gather(over_tiles("Measuring", _measure, tiling.halo)))
    if level := tiling.coarse:
        step = functools.partial(_reduce, level, measures)
        reduced = _kept(grid, over_tiles("Reducing", step, level.reducing_halo), runner)
        coarse = [_coarse_level(scene, measures, level, reduced, runner)] + [
            reduced
        ] * level.keeps_fine
    step = functools.partial(_fuse, wanted, tiling, measures)
    colour_reach = WEIGHT_RADIUS if scene.vivid_source is None else figure_radius(scene.shape)
    tiles = over_tiles("Fusing", step, tiling.halo + colour_reach, *coarse)
    return runner.join(
        grid, tiles, [(scene.shape + sample_shape(x.roles), x.dtype) for x in wanted]
    )


def _is_serial(scene: Scene) -> bool:
    return scene.method.has_own_threads or scene.options.device != "cpu"


def _cuts(scene: Scene) -> tuple[Grid, Tiling]:
    """The more sources, the smaller the tiles, so that memory is steady."""
    tiling, device = scene.method.tiling(scene.job()), scene.options.device
    n_pixels = _TILE_LOADS[device] // _n_held(scene, tiling)
    if tiling and (scene.options.tile_size or math.prod(scene.shape) > n_pixels):
        side = math.isqrt(n_pixels)
        grid = _grid(scene, min(max(side, _MIN_SIDE), _MAX_SIDES[device]), tiling.halo)
        if len(grid.regions()) > 1:
            return grid, tiling
    return Grid.regular(scene.shape, scene.shape), Tiling(0)


def _n_held(scene: Scene, tiling: Tiling | None) -> int:
    """The sources in memory at once; or what running sums and the coarse level are worth."""
    count = len(scene.images)
    return (8 if count <= 3 else 15) + count // 16 if tiling and tiling.streams else count


def _grid(scene: Scene, side: int, halo: int, scale: int = 1) -> Grid:
    """Return tiles of at most `side` pixels of a level."""
    given = scene.options.tile_size
    side = max(given, 2 * _UNIT) * scale if given else max(side * scale, 2 * halo)
    return Grid.even(whole(scene.shape), side, _UNIT)


def _coarse_level(
    scene: Scene, measures: Any, level: CoarseLevel, reduced: Finder, runner: Runner
) -> Finder:
    """Fuse what came of the reduced tiles, in tiles too."""
    load = _n_held(scene, scene.method.tiling(scene.job()))
    side = math.isqrt(_COARSE_LOAD // load) - 2 * level.halo // level.scale
    grid = _grid(scene, min(side, _MAX_SIDES["cpu"]), level.halo, level.scale)
    job = scene.job()._replace(measures=measures)
    step = functools.partial(_fuse_reduced, scene.method, job, level, len(scene.images))
    tiles = grid.with_halos(level.halo, scene.shape, level.step)
    calls = [(core, outer, reduced(outer)) for core, outer in tiles]
    return _kept(grid, runner.map("Deciding", step, calls, n_workers=1), runner)


def _kept(grid: Grid, results: Iterable[Any], runner: Runner) -> Finder:
    kept = list(map(runner.keep, results))
    return lambda region: [[place, kept[index]] for index, place in grid.over(region)]


# The steps. Each is a pure function of one tile, so that any runner may call it anywhere.


def _measure(scene: Scene, core: Region, outer: Region, n_threads: int) -> Any:
    tile = Tile.for_method(scene, core, outer, n_threads)
    return scene.method.measure(tile.planes, tile.job)


def _reduce(level: CoarseLevel, measures: Any, *place: Any, n_threads: int) -> list[Any]:
    scene, core, outer = place
    tile = Tile.for_method(scene, core, outer, n_threads)
    reduced = scene.method.reduce(tile.planes, job := tile.job._replace(measures=measures))
    arrays = zip(reduced if level.keeps_fine else [reduced], (level.scale, 1), strict=False)
    return [each[..., *shrunk(job.core, scale)].copy() for each, scale in arrays]


def _fuse_reduced(
    method: Method, job: Job, level: CoarseLevel, n_sources: int, *tile: Any, n_threads: int
) -> list[Plane]:
    core, outer, parts = tile
    reduced = Lazy(n_sources, lambda source: _part_under(outer, parts, level.scale, 0, source))
    fused = method.fuse_reduced(reduced, job._replace(n_threads=n_threads, region=outer))
    return [fused[..., *shrunk(within(core, outer), level.scale)].copy()]


def _fuse(
    wanted: Sequence[Rendering], tiling: Tiling, measures: Any, *place: Any, n_threads: int
) -> list[Any]:
    scene, core, outer, *parts = place
    tile = Tile.for_method(scene, core, outer, n_threads)
    job = tile.job._replace(measures=measures)
    if tiling.coarse:
        job = job._replace(coarse=_part_under(outer, parts[0], tiling.coarse.scale, 0))
        if tiling.coarse.keeps_fine:
            job = job._replace(fine=_part_under(outer, parts[1], 1, 1))
    fusion = scene.method.fused(tile.planes, job)
    return [each.draw(fusion, tile) for each in wanted]


def _part_under(region: Region, parts: Any, scale: int, which: int, *source: int) -> Plane:
    """Assemble one of the arrays that an earlier pass gave for each tile."""
    pieces = ((shrunk(place, scale), arrays[which]) for place, arrays in parts)
    index: Any = *source, slice(None)
    return np.ascontiguousarray(assembled(shrunk(region, scale), pieces, index))
