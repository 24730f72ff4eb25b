"""Fusing Dask arrays into a lazy one."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from sparsefuse._names import TASKS
from sparsefuse._regions import Region, mosaic
from sparsefuse._threads import thread_count
from sparsefuse.io._rasters import Raster
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._alignment import looks_misaligned, transform_if_needed
from sparsefuse.pipeline._geometry import Geometry, require_same_size
from sparsefuse.pipeline._graph import Graph
from sparsefuse.pipeline._layers import has_alpha, has_colour
from sparsefuse.pipeline._plan import Output, Plan
from sparsefuse.pipeline._planes import Planes, blocks, ends, plane_block
from sparsefuse.pipeline._range import DataRange, Window
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._runner import Images
from sparsefuse.pipeline._setup import Setup, check_reference, default_reference, set_up
from sparsefuse.pipeline._sources import ALIGNMENT_ADVICE, Sources, source_names
from sparsefuse.pipeline._tiling import fuse_tiles


def fuse_lazily(
    images: Sequence[Raster],
    recipe: Recipe,
    *,
    task: str | None,
    data_range: DataRange,
    reference: int | None,
    n_threads: int | None,
) -> da.Array:
    """Nothing is computed, unless the result's grid or dtype depends on the pixels."""
    arrays = [da.asanyarray(image) for image in images]
    shapes, names = [each.shape for each in arrays], source_names(len(arrays))
    check_reference(reference, len(arrays))
    recipe.admit(shapes, names)
    graph, transform = Graph(arrays, thread_count(n_threads or 1)), recipe.transform
    if recipe.align:
        sources = Sources(arrays, task=task, data_range=data_range, reference=reference)
        task, transform = sources.task, sources.find_transform()
    setup: Any = set_up(graph, names, task, data_range, is_part=False)
    if transform is not None:
        placed: Any = Geometry.transformed(shapes, transform, reference)
        geometry = placed
    else:
        require_same_size(shapes, names, ALIGNMENT_ADVICE)
        if task is reference is None and len({each.dtype for each in arrays}) > 1:
            setup = graph.compute(setup)
            task = setup.task
        # While the task is unknown any source serves, since all have one grid and one dtype.
        geometry = _placed(task or "focus", shapes, reference)
        placed = graph.call(_placed, graph.call(getattr, setup, "task"), shapes, reference)
        if recipe.align is None and task in (None, "focus"):
            setup = _if_aligned(graph, setup, shapes)

    like = arrays[geometry.reference]
    output = Output(like.dtype.newbyteorder("="), True, all(map(has_alpha, shapes)))
    plan = graph.call(Plan, setup, placed, recipe, output)
    graph.wait_for(plan)
    grid, tiles = fuse_tiles(graph, plan, [task] if task else TASKS, geometry, recipe)
    is_colour = recipe.colours is not None or any(map(has_colour, shapes))
    fused = graph.array(grid, tiles, (3 if is_colour else 1) + output.has_alpha, output.dtype)
    return fused.rechunk(dict(enumerate(like.chunks[:2])))


def _placed(task: str, shapes: Sequence[tuple[int, ...]], reference: int | None) -> Geometry:
    return Geometry.plain(
        shapes, default_reference(task, shapes) if reference is None else reference
    )


def _if_aligned(graph: Graph, setup: Any, shapes: Sequence[tuple[int, ...]]) -> Any:
    """A graph cannot change which chunks it reads, so it can only refuse a misaligned stack."""
    graph.wait_for(is_suspect := looks_misaligned(graph, setup, shapes))
    grid, planes = blocks(shapes[0]), []
    for index in ends(len(shapes)):
        parts = [
            graph.call(_block_if, is_suspect, graph.views([(index, block)]), index, block, setup)
            for block in grid.regions()
        ]
        planes.append(graph.call(mosaic, parts, grid.n_columns))
    return graph.call(_unless_misaligned, setup, is_suspect, planes)


def _block_if(is_wanted: bool, images: Images, index: int, block: Region, setup: Setup) -> Plane:
    if not is_wanted:
        return np.zeros((0, 0), np.float32)
    return plane_block(images[index], block, setup.windows[index])


def _unless_misaligned(setup: Setup, is_suspect: bool, planes: list[Plane]) -> Setup:
    names, windows = source_names(len(planes)), [Window(0, 1)] * len(planes)
    if is_suspect and transform_if_needed(Planes(planes, windows), names, 0, 1):
        raise ValueError("the frames are out of line; pass align=True, or False to fuse them so")
    return setup
