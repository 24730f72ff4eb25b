"""A runner that records the steps of a fusion as a Dask graph."""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from sparsefuse._regions import Grid, Region, grown
from sparsefuse.fusion._gaps import MAX_FADE
from sparsefuse.fusion._runner import Runner
from sparsefuse.image import Image, Raster
from sparsefuse.image._rasters import patchwork
from sparsefuse.registration._resample import region_read


class DaskRunner(Runner):
    def __init__(self, n_threads: int) -> None:
        super().__init__(n_threads)
        self._tasks: dict[Any, Any] = {}
        # By id. Each object is held too, so that no other takes its id.
        self._sources: dict[int, tuple[Raster, Any, Grid]] = {}
        self._scenes: dict[int, tuple[Any, str]] = {}
        self.keep, self.gather = lambda promise: promise, self._computed

    def part(self, image: Image, region: Region) -> Any:
        mask = None if image.mask is None else self._chunks(image.mask, region)
        pixels = self._chunks(image.pixels, region)
        return Task(None, Image, pixels, image.axes, image.roles, mask, opaque=image.opaque)

    def near(self, scene: Any, region: Region) -> Any:
        if id(scene) not in self._scenes:  # Sent once, and without the images' own graphs
            self._scenes[id(scene)] = scene, (name := _unique("scene"))
            self._tasks[name] = DataNode(name, scene._replace(images=()))
        region = grown(region, MAX_FADE, scene.shape)
        parts = (
            self.part(image, region_read(image, source.matrix, region))
            for image, source in zip(scene.images, scene.sources, strict=True)
        )
        return Task(None, _with_images, TaskRef(self._scenes[id(scene)][1]), List(*parts))

    def map(
        self, label: str, step: Callable[..., Any], calls: Sequence[Sequence[Any]], n_workers: int
    ) -> Iterable[Any]:
        name, step = _unique(label.lower()), functools.partial(step, n_threads=self.n_threads)
        for index, call in enumerate(calls):
            self._tasks[name, index] = Task((name, index), step, *map(_node, call))
        return [TaskRef((name, index)) for index in range(len(calls))]

    def join(self, grid: Grid, tiles: Iterable[Any], layouts: Sequence[Any]) -> list[Raster]:
        results: list[Raster] = []
        for index, (shape, dtype) in enumerate(layouts):
            name, chunks = (
                _unique("fused"),
                [*(tuple(np.diff(x).tolist()) for x in grid), shape[2:]],
            )
            chunks = chunks[: len(shape)]
            for place, tile in zip(np.ndindex(*map(len, chunks)), tiles, strict=True):
                self._tasks[name, *place] = Task((name, *place), operator.getitem, tile, index)
            meta = np.empty((0,) * len(shape), dtype)
            results.append(da.Array(self._graph(name), name, chunks, meta=meta))
        return results

    def _computed(self, promises: Iterable[Any]) -> list[Any]:
        name = _unique("gather")
        self._tasks[name] = Task(name, list, List(*promises))
        return Delayed(name, self._graph(name)).compute()

    def _graph(self, name: str) -> HighLevelGraph:
        arrays = [array for _, array, _ in self._sources.values()]
        return HighLevelGraph.from_collections(name, dict(self._tasks), arrays)

    def _chunks(self, raster: Raster, region: Region) -> Task:
        if id(raster) not in self._sources:
            array = da.asarray(raster)
            array = array.rechunk(dict.fromkeys(range(2, array.ndim), -1))
            grid = Grid(*([0, *itertools.accumulate(sides)] for sides in array.chunks[:2]))
            self._sources[id(raster)] = raster, array, grid
        _, array, grid = self._sources[id(raster)]
        numbers, rest = [number for number, _ in grid.over(region)], [0] * (array.ndim - 2)
        chunks = (TaskRef((array.name, *divmod(x, grid.n_columns), *rest)) for x in numbers)
        view = functools.partial(_view, grid, array.shape, array.dtype, numbers)
        return Task(None, view, List(*chunks))


def _view(grid: Grid, shape: Any, dtype: Any, numbers: list[int], chunks: list[Any]) -> Raster:
    return patchwork(grid, dict(zip(numbers, chunks, strict=True)).__getitem__, shape, dtype)


def _with_images(scene: Any, images: list[Image]) -> Any:
    return scene._replace(images=images)


def _unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def _node(value: Any) -> Any:
    if type(value) is list:
        return List(*map(_node, value))
    return value if isinstance(value, Task | TaskRef) else DataNode(None, value)
