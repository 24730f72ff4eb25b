"""Where the steps of a fusion run. This runs them now, on threads; `_graph` leaves them to Dask."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sparsefuse._progress import hide_progress, track
from sparsefuse._regions import Region
from sparsefuse._threads import map_blocks
from sparsefuse.io._rasters import Raster, Scratch

Images = Sequence[Raster] | Mapping[int, Raster]


class Runner:
    """Whatever these methods return may be a promise, good only as an argument to another."""

    def __init__(self, images: Sequence[Raster], n_threads: int, scratch: Scratch) -> None:
        self.images, self.n_threads, self.scratch = images, n_threads, scratch
        _reuse_freed_memory()

    def views(self, regions: Iterable[tuple[int, Region]]) -> Any:
        """Return `Images` in which at least these regions of these sources can be read."""
        return self.images

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(
        self,
        description: str,
        function: Callable[..., Any],
        calls: Sequence[tuple[Any, ...]],
        n_workers: int,
    ) -> Iterable[Any]:
        """Run at most `n_workers` calls at once. Each is told its `n_threads`."""
        if len(calls) == 1:
            return [function(*calls[0], n_threads=self.n_threads)]
        n_workers = max(min(n_workers, self.n_threads, len(calls)), 1)

        def run(arguments: tuple[Any, ...]) -> Any:
            with hide_progress():
                return function(*arguments, n_threads=self.n_threads // n_workers)

        return track(map_blocks(run, calls, n_workers), description, len(calls))

    def keep(self, array: Any) -> Any:
        """Put a result by for a later step."""
        return self.scratch.keep(array)

    def wait_for(self, value: Any) -> None:
        """Say that no later step reads a source before `value` is known."""


@functools.cache
def _reuse_freed_memory() -> None:
    """glibc recycles blocks up to the size of the largest yet freed, within 32 MiB; see
    M_MMAP_THRESHOLD in mallopt(3). Otherwise each plane costs a page fault for every 4 KB."""
    np.empty(2**25 - 2**16, np.uint8)
