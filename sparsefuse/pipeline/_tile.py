"""A region of all the sources, on the result's grid and ready for any method."""

import functools

import numpy as np

from sparsefuse._regions import Region, grown, within
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._colour import luma, unit_range
from sparsefuse.pipeline._gaps import fade_radius, fill_gaps
from sparsefuse.pipeline._geometry import Geometry
from sparsefuse.pipeline._runner import Images
from sparsefuse.pipeline._setup import Setup

Sample = tuple[list[Plane], list[Plane | None]]
"""For `Method.fit`: each source's pieces as luma, and as RGB where that is wanted."""


class Tile:
    def __init__(
        self,
        images: Images,
        setup: Setup,
        geometry: Geometry,
        region: Region,
        n_threads: int,
        *,
        is_sample: bool = False,
    ) -> None:
        self.windows, self.n_threads = setup.windows, n_threads
        may_have_gaps = any(setup.has_gaps) or any(each is not None for each in geometry.matrices)
        self._radius = fade_radius(setup.task, geometry.shape) * (may_have_gaps and not is_sample)
        outer = grown(region, self._radius, geometry.shape)
        self._inner = within(region, outer)
        self._layers = [
            geometry.layer(images[index], index, outer, n_threads)
            for index in range(len(self.windows))
        ]
        self._lumas = [
            luma(layer.pixels, window, n_threads)
            for layer, window in zip(self._layers, self.windows, strict=True)
        ]
        self.layers = [layer.cropped(self._inner) for layer in self._layers]

    @functools.cached_property
    def planes(self) -> list[Plane]:
        """Luma, filled in where a source has no data."""
        opacities = [layer.opacity for layer in self._layers]
        filled = fill_gaps(self._lumas, opacities, self._radius, self.n_threads)
        return [np.ascontiguousarray(plane[self._inner]) for plane in filled]

    def sample(self, with_colours: bool) -> Sample:
        """Return the tile as one piece, black where there is no data."""
        planes, colours = [], list[Plane | None]()
        for plane, (pixels, opacity), window in zip(
            self._lumas, self.layers, self.windows, strict=True
        ):
            plane = plane[self._inner]
            rgb = unit_range(pixels, window) if with_colours and pixels.ndim == 3 else None
            if opacity is not None:
                plane = plane * (opacity > 0)
                rgb = None if rgb is None else rgb * (opacity > 0)[..., np.newaxis]
            planes.append(np.ascontiguousarray(plane)[np.newaxis])
            colours.append(None if rgb is None else rgb[np.newaxis])
        return planes, colours


def joined(samples: list[Sample]) -> Sample:
    planes, colours = (zip(*each, strict=True) for each in zip(*samples, strict=True))
    return (
        [np.concatenate(each) for each in planes],
        [None if each[0] is None else np.concatenate(each) for each in colours],
    )
