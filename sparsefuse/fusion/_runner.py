"""Where the steps of a fusion run. This runs them now, on threads; `_dask` leaves them to Dask."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparsefuse._progress import hide_progress, track
from sparsefuse._regions import Grid, Region
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.image import Image, Raster
from sparsefuse.image._rasters import patchwork
from sparsefuse.io import _scratch
from sparsefuse.io._scratch import Scratch


class Runner:
    """What `part`, `near` and `map` give may be a promise, good only to pass back to it."""

    def __init__(self, n_threads: int | None, scratch: Scratch | None = None) -> None:
        """With a scratch of the caller's, large results stay in it."""
        self.n_threads, self._may_spill = thread_count(n_threads), scratch is not None
        kept = scratch or Scratch()
        self.keep: Callable[[Any], Any] = lambda arrays: list(map(kept.keep, arrays))
        self.gather: Callable[[Iterable[Any]], list[Any]] = list

    @staticmethod
    def of(images: Sequence[Image], n_threads: int | None, scratch: Scratch | None) -> Runner:
        if not any(hasattr(each.pixels, "dask") for each in images):
            return Runner(n_threads, scratch)
        from sparsefuse.fusion._dask import DaskRunner

        return DaskRunner(n_threads or 1)

    def part(self, image: Image, region: Region) -> Any:
        """Return the image, of which only this region need be readable."""
        return image

    def near(self, scene: Any, region: Region) -> Any:
        """Return the scene, of which only what fills this region need be readable."""
        return scene

    def map(
        self, label: str, step: Callable[..., Any], calls: Sequence[Sequence[Any]], n_workers: int
    ) -> Iterable[Any]:
        """Run at most `n_workers` calls at once. Each is told its `n_threads`."""
        if len(calls) == 1:
            return [step(*calls[0], n_threads=self.n_threads)]
        n_workers = max(min(n_workers, self.n_threads, len(calls)), 1)

        def run(arguments: Sequence[Any]) -> Any:
            with hide_progress():
                return step(*arguments, n_threads=self.n_threads // n_workers)

        return track(map_blocks(run, calls, n_workers), label, len(calls))

    def join(self, grid: Grid, tiles: Iterable[Any], layouts: Sequence[Any]) -> list[Raster]:
        """Each tile has a piece of each result, whose shape and dtype are in `layouts`."""
        if len(regions := grid.regions()) == 1:
            return next(iter(tiles))
        if self._may_spill and math.prod(layouts[0][0][:2]) > _scratch.LARGE_PIXELS:
            kept = zip(*map(self.keep, tiles), strict=True)
            return [patchwork(grid, x.__getitem__, *y) for x, y in zip(kept, layouts, strict=True)]
        results: list[Any] = [np.empty(*layout) for layout in layouts]
        for region, pieces in zip(regions, tiles, strict=True):
            for result, piece in zip(results, pieces, strict=True):
                result[region] = piece
        return results
