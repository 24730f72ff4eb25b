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
from dask.task_spec import Alias, DataNode, List, Task, TaskRef

from sparsefuse._regions import Grid, Region
from sparsefuse.io._rasters import Raster, Scratch, patchwork
from sparsefuse.pipeline._runner import Runner


class Graph(Runner):
    """Its promises are `TaskRef`s."""

    def __init__(self, arrays: Sequence[da.Array], n_threads: int) -> None:
        super().__init__(arrays, n_threads, Scratch())
        self._arrays = [each.rechunk({2: -1}) if each.ndim == 3 else each for each in arrays]
        self._grids = [
            Grid(*([0, *itertools.accumulate(sides)] for sides in each.chunks[:2]))
            for each in self._arrays
        ]
        self._sources: dict[Any, Any] = {}
        for each in self._arrays:
            self._sources |= each.__dask_optimize__(each.__dask_graph__(), each.__dask_keys__())
        self._token, self._tasks = uuid.uuid4().hex, dict(self._sources)
        for each in self._arrays:  # Persisted chunks last only as long as their futures.
            graph = each.__dask_graph__()
            self._tasks |= {key: node for key, node in graph.items() if isinstance(node, TaskRef)}
        self._gate: TaskRef | None = None
        self._reread: dict[Any, Any] = {}

    def views(self, regions: Iterable[tuple[int, Region]]) -> Any:
        views = []
        for index, region in regions:
            array, grid = self._arrays[index], self._grids[index]
            numbers = [number for number, _ in grid.over(region)]
            keys = (
                (array.name, *divmod(number, array.numblocks[1]), *[0] * (array.ndim - 2))
                for number in numbers
            )
            view = functools.partial(_view, index, grid, array.shape, array.dtype, numbers)
            views.append(Task(None, view, List(*map(TaskRef, map(self._gated, keys)))))
        return Task(None, dict, List(*views))

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        key = f"{function.__name__.strip('_')}-{self._token}", len(self._tasks)
        self._tasks[key] = Task(key, function, *map(_node, arguments), **keywords)
        return TaskRef(key)

    def map(
        self,
        description: str,
        function: Callable[..., Any],
        calls: Sequence[tuple[Any, ...]],
        n_workers: int,
    ) -> Iterable[Any]:
        return [self.call(function, *arguments, n_threads=self.n_threads) for arguments in calls]

    def keep(self, array: Any) -> Any:
        return array

    def wait_for(self, value: Any) -> None:
        """Later steps read the sources anew. Otherwise Dask would hold every chunk until then."""
        self._gate, self._reread = value, {}

    def compute(self, value: TaskRef) -> Any:
        return Delayed(value.key, dict(self._tasks)).compute()

    def array(self, grid: Grid, tiles: Iterable[Any], n_channels: int, dtype: Any) -> da.Array:
        """Make an array of the first item of each tile."""
        name = f"fused-{self._token}"
        chunks = [tuple(np.diff(each).tolist()) for each in grid] + [(n_channels,)] * (
            n_channels > 1
        )
        for place, tile in zip(np.ndindex(*map(len, chunks)), tiles, strict=True):
            self._tasks[name, *place] = Task((name, *place), operator.getitem, tile, 0)
        return da.Array(self._tasks, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def _gated(self, key: Any) -> Any:
        """Copy the tasks that make a source's chunk, so that they start after the gate.

        `dask.graph_manipulation.bind` is for this, but does not follow the references of a `Task`.
        """
        order, waiting = list[tuple[Any, Any]](), [key]
        while waiting and self._gate is not None:
            node = self._sources.get(each := waiting.pop())
            if isinstance(node, Alias | Task) and each not in self._reread:
                self._reread[each] = f"read-{self._token}", len(self._tasks) + len(order)
                order.append((each, node))
                waiting += node.dependencies
        for each, node in order:
            renamed = {old: self._reread[old] for old in node.dependencies if old in self._reread}
            new = self._reread[each]
            self._tasks[new] = Task(new, _first, node.substitute(renamed), self._gate)
        return self._reread.get(key, key)


def _node(value: Any) -> Any:
    if type(value) in (list, tuple) and _holds_promise(value):
        return Task(None, type(value), List(*map(_node, value)))
    return value if isinstance(value, Task | TaskRef) else DataNode(None, value)


def _holds_promise(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_holds_promise, value))
    return isinstance(value, TaskRef)


def _first(value: Any, gate: Any) -> Any:
    return value


def _view(
    index: int, grid: Grid, shape: Any, dtype: Any, numbers: list[int], chunks: list[Any]
) -> tuple[int, Raster]:
    return index, patchwork(grid, dict(zip(numbers, chunks, strict=True)).__getitem__, shape, dtype)
