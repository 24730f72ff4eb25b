"""A region of all the sources, on the result's grid and ready for any method."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse._lazy import Lazy
from sparsefuse._regions import Grid, Region, grown, shape_of, shifted, within
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._colour import luma, unit_range
from sparsefuse.pipeline._gaps import Fading, backdrop, fade_radius, fading, where_both_see
from sparsefuse.pipeline._geometry import Geometry
from sparsefuse.pipeline._layers import Layer
from sparsefuse.pipeline._runner import Images
from sparsefuse.pipeline._setup import Setup

Sample = tuple[list[Plane], list[Plane | None]]
"""For `Method.fit`: each source's pieces as luma, and as RGB where that is wanted."""


class Tile:
    """A source is read when it is first needed or, if the tile `streams`, each time."""

    def __init__(
        self,
        images: Images,
        setup: Setup,
        geometry: Geometry,
        region: Region,
        n_threads: int,
        *,
        streams: bool = False,
        fills_gaps: bool = True,
        is_for_method: bool = False,
    ) -> None:
        self.windows, self.n_threads = setup.windows, n_threads
        self._images, self._geometry, self._streams = images, geometry, streams
        may_have_gaps = any(setup.has_gaps) or any(each is not None for each in geometry.matrices)
        self._radius = fade_radius(setup.task, geometry.shape) * (may_have_gaps and fills_gaps)
        self._region, self._outer = region, grown(region, self._radius, geometry.shape)
        # Fading into a source of another kind would itself be an edge, around which a method rings.
        self._continues = is_for_method and may_have_gaps and setup.is_unlike_pair
        self._continuations = setup.continuations
        self._kept: dict[int, Layer] = {}
        self._backdrops: dict[int, Plane] = {}

    def layer(self, index: int, part: Region | None = None) -> Layer:
        """Return a source's pixels in the tile, or in a part of it."""
        return self._read(index, self._region if part is None else shifted(part, self._region))

    @property
    def layers(self) -> list[Layer]:
        return list(map(self.layer, range(len(self.windows))))

    @property
    def planes(self) -> Sequence[Plane]:
        """Luma, filled in where a source has no data."""
        return Lazy(len(self.windows), self._plane) if self._streams else self._all_planes

    @functools.cached_property
    def _pair(self) -> list[Fading]:
        inner = within(self._region, self._outer)
        return [
            Fading(
                *(each[inner] if np.ndim(each) else each for each in self._fading(x, self._outer))
            )
            for x in (0, 1)
        ]

    def trimmed(self, fused: Plane) -> tuple[Plane, list[Any]]:
        """Take back what a method made of gaps. Also return the share of each source's colour."""
        opacities = [layer.opacity for layer in self.layers]
        if not self._continues:
            return fused, [each if each is None else each > 0 for each in opacities]
        first, second = self._pair
        neither = (1 - first.weight) * (1 - second.weight)
        shares = [
            own.weight + neither * (1 if opacity is None else opacity > 0)
            for own, opacity in zip(self._pair, opacities, strict=True)
        ]
        return where_both_see(fused, first, second), [x if np.ndim(x) else None for x in shares]

    @functools.cached_property
    def _all_planes(self) -> list[Plane]:
        if self._continues:
            return [np.ascontiguousarray(each.plane) for each in self._pair]
        return list(map(self._plane, range(len(self.windows))))

    def sample(self, with_colours: bool) -> Sample:
        """Return the tile as one piece, black where there is no data."""
        planes, colours = [], list[Plane | None]()
        for index, window in enumerate(self.windows):
            pixels, opacity = self.layer(index)
            if opacity is not None:
                pixels = np.where((opacity > 0).T, pixels.T, window.low).T
            is_at_hand = opacity is None and not self._streams
            plane = self.planes[index] if is_at_hand else luma(pixels, window, self.n_threads)
            planes.append(plane[np.newaxis])
            has_colours = with_colours and pixels.ndim == 3
            colours.append(unit_range(pixels, window)[np.newaxis] if has_colours else None)
        return planes, colours

    def _read(self, index: int, region: Region) -> Layer:
        if self._streams:
            return self._geometry.layer(self._images[index], index, region, self.n_threads)
        if index not in self._kept:
            continuation = self._continuations[index] if self._continues else None
            self._kept[index] = self._geometry.layer(
                self._images[index], index, self._outer, self.n_threads, continuation
            )
        return self._kept[index].cropped(within(region, self._outer))

    def _plane(self, index: int) -> Plane:
        """Fade into the other sources near a gap, so that no method sees an edge there."""
        pixels, opacity = self._read(index, self._outer)
        plane = luma(pixels, self.windows[index], self.n_threads)
        filled = plane[within(self._region, self._outer)]
        if opacity is None or not self._radius:
            return np.ascontiguousarray(filled)
        filled, side = filled.copy(), max(128, 8 * self._radius)
        for number, cell in enumerate(Grid.regular(shape_of(self._region), (side, side)).regions()):
            place = shifted(cell, self._region)
            around = grown(place, self._radius, self._geometry.shape)
            here, inner = within(around, self._outer), within(place, around)
            if opacity[here].min() == 1:  # As most are
                continue
            own = fading(plane[here], opacity[here], self._radius)
            if number not in self._backdrops:
                sources = range(len(self.windows))
                self._backdrops[number] = backdrop(
                    own if each == index else self._fading(each, around) for each in sources
                )
            filled[cell] = own.over(self._backdrops[number])[inner]
        return filled

    def _fading(self, index: int, region: Region) -> Fading:
        pixels, opacity = self._read(index, region)
        return fading(luma(pixels, self.windows[index], 1), opacity, self._radius)


def joined(samples: list[Sample]) -> Sample:
    planes, colours = (zip(*each, strict=True) for each in zip(*samples, strict=True))
    return (
        [np.concatenate(each) for each in planes],
        [None if each[0] is None else np.concatenate(each) for each in colours],
    )
