"""A region of all the sources, on the result's grid and ready for any method."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse._lazy import Lazy
from sparsefuse._regions import Grid, Region, grown, shifted, within
from sparsefuse.fusion._gaps import Fading, backdrop, fade_radius, fading, where_both_see
from sparsefuse.fusion._scene import Scene
from sparsefuse.image import Layer
from sparsefuse.image._luma import luma
from sparsefuse.methods._base import Job, Plane


class Tile:
    """A source is read when it is first needed or, if the tile `streams`, each time."""

    goes_on = False

    def __init__(
        self, scene: Scene, core: Region, region: Region, n_threads: int, streams: bool = False
    ) -> None:
        self.scene, self._streams, self._region = scene, streams, region
        self._job = scene.job(n_threads)._replace(region=region, core=within(core, region))
        self._radius = fade_radius(scene.task, scene.shape) * any(
            x.is_incomplete for x in scene.sources
        )
        self._outer = grown(region, self._radius, scene.shape)
        self._kept: dict[int, Layer] = {}
        self._planes: list[Plane] = []
        self._backdrops: dict[int, Plane] = {}

    @staticmethod
    def for_method(scene: Scene, core: Region, region: Region, n_threads: int) -> Tile:
        if scene.is_unlike_pair and any(x.is_incomplete for x in scene.sources):
            return _PairTile(scene, core, region, n_threads)
        tiling = scene.method.tiling(scene.job())
        return Tile(scene, core, region, n_threads, streams=bool(tiling and tiling.streams))

    @property
    def job(self) -> Job:
        """It is made anew, as a tile that held it would be a cycle, and be freed late."""
        windows = self.scene.windows
        return self._job._replace(
            layers=Lazy(len(windows), lambda at: (self.layer(at), windows[at]))
        )

    def layer(self, index: int, part: Region | None = None) -> Layer:
        """Return a source's pixels in the tile, or in a part of it."""
        return self._read(index, self._region if part is None else shifted(part, self._region))

    @property
    def planes(self) -> Sequence[Plane]:
        """Luma, filled in where a source has no data."""
        if self._streams:
            return Lazy(len(self.scene.images), self._plane)
        self._planes = self._planes or list(map(self._plane, range(len(self.scene.images))))
        return self._planes

    def trimmed(self, fused: Plane, layers: Sequence[Layer]) -> tuple[Plane, list[Any]]:
        """Take back what a method made of gaps. Also return the share of each source's colour."""
        return fused, [None if each.opacity is None else each.opacity > 0 for each in layers]

    def _read(self, index: int, region: Region) -> Layer:
        if self._streams:
            return self.scene.layer(index, region, self._job.n_threads)
        if index not in self._kept:
            self._kept[index] = self.scene.layer(
                index, self._outer, self._job.n_threads, self.goes_on
            )
        return self._kept[index].cropped(within(region, self._outer))

    def _plane(self, index: int) -> Plane:
        """Fade into the other sources near a gap, so that no method sees an edge there."""
        pixels, opacity = self._read(index, self._outer)
        plane = luma(pixels, self.scene.sources[index].levels.window, self._job.n_threads)
        filled = plane[within(self._region, self._outer)]
        if opacity is None:
            return np.ascontiguousarray(filled)
        filled, side = filled.copy(), max(128, 8 * self._radius)
        for number, cell in enumerate(Grid.regular(filled.shape, (side, side)).regions()):
            place = shifted(cell, self._region)
            around = grown(place, self._radius, self.scene.shape)
            here, inner = within(around, self._outer), within(place, around)
            if opacity[here].min() == 1:  # As most are
                continue
            own = fading(plane[here], opacity[here], self._radius)
            if number not in self._backdrops:
                sources = range(len(self.scene.images))
                self._backdrops[number] = backdrop(
                    own if each == index else self._fading(each, around) for each in sources
                )
            filled[cell] = own.over(self._backdrops[number])[inner]
        return filled

    def _fading(self, index: int, region: Region) -> Fading:
        pixels, opacity = self._read(index, region)
        return fading(luma(pixels, self.scene.sources[index].levels.window), opacity, self._radius)


class _PairTile(Tile):
    """Fading into a source of another kind would itself be an edge, around which a method rings.

    So each goes on into its gaps, and the result fades instead.
    """

    goes_on = True

    def __init__(self, scene: Scene, core: Region, region: Region, n_threads: int) -> None:
        super().__init__(scene, core, region, n_threads)
        inner = within(region, self._outer)
        self._pair = [
            Fading(*(x[inner] if np.ndim(x) else x for x in self._fading(index, self._outer)))
            for index in (0, 1)
        ]

    def _plane(self, index: int) -> Plane:
        return np.ascontiguousarray(self._pair[index].plane)

    def trimmed(self, fused: Plane, layers: Sequence[Layer]) -> tuple[Plane, list[Any]]:
        neither = (1 - self._pair[0].weight) * (1 - self._pair[1].weight)
        shares = [
            own.weight + neither * (1 if opacity is None else opacity > 0)
            for own, (_, opacity) in zip(self._pair, layers, strict=True)
        ]
        return where_both_see(fused, *self._pair), [x if np.ndim(x) else None for x in shares]
