"""All that a tile needs to know to be fused like any other, and the steps done to each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Region, assembled, shrunk, within
from sparsefuse.io._rasters import Raster
from sparsefuse.methods._base import Fusion, Job, Method, Plane
from sparsefuse.pipeline._colour import colourised, derived_weights, restore, unit_range
from sparsefuse.pipeline._gaps import with_gaps
from sparsefuse.pipeline._geometry import Geometry
from sparsefuse.pipeline._layers import has_colour
from sparsefuse.pipeline._range import Window, full_window, output_window
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._runner import Images
from sparsefuse.pipeline._setup import Setup
from sparsefuse.pipeline._tile import Sample, Tile, joined

Parts = Sequence[tuple[Region, Raster]]
"""Arrays at the coarse level, each with the region that it stands for."""


class Output(NamedTuple):
    dtype: np.dtype[Any] | None
    """Of the fused image; None asks for no image."""
    keeps_scale: bool
    """Whether that is the reference's dtype. Another is used over its whole range."""
    has_alpha: bool = False
    has_map: bool = False


class Plan(NamedTuple):
    setup: Setup
    geometry: Geometry
    recipe: Recipe
    output: Output
    measures: NDArray[Any] | None = None

    @property
    def method(self) -> Method:
        return self.recipe.method

    def job(self, n_threads: int) -> Job:
        task, shape = self.setup.task, self.geometry.shape
        follows_weights = task == "focus" and any(map(has_colour, self.geometry.shapes))
        return Job(task, n_threads, follows_weights, self.recipe.device, shape)

    def sample(self, images: Images, region: Region, n_threads: int) -> Sample:
        tile = Tile(images, self.setup, self.geometry, region, n_threads, is_sample=True)
        return tile.sample(self.method.cleans_colours)

    def fitted(self, samples: list[Sample], n_threads: int) -> "Plan":
        sample = samples[0] if len(samples) == 1 else joined(samples)
        method = self.method.fit(*sample, self.job(n_threads))
        return self._replace(recipe=self.recipe._replace(method=method))

    def measure(self, images: Images, core: Region, outer: Region, n_threads: int) -> NDArray[Any]:
        tile, job = self.open(images, core, outer, n_threads)
        return self.method.measure(tile.planes, job)

    def measured(self, measures: list[NDArray[Any]]) -> "Plan":
        return self._replace(measures=np.array(measures))

    def reduce(self, images: Images, core: Region, outer: Region, n_threads: int) -> Plane:
        tile, job = self.open(images, core, outer, n_threads)
        return self.method.reduce(tile.planes, job)[..., *shrunk(job.core, self._scale)].copy()

    def fuse_reduced(self, parts: Parts, core: Region, outer: Region, n_threads: int) -> Plane:
        fused = self.method.fuse_reduced(self._coarse(parts, outer), self.job(n_threads))
        return fused[..., *shrunk(within(core, outer), self._scale)].copy()

    def fuse(
        self, images: Images, core: Region, outer: Region, parts: Parts = (), *, n_threads: int
    ) -> list[NDArray[Any]]:
        """Return the image and the map, of those that are wanted."""
        tile, job = self.open(images, core, outer, n_threads)
        plan = self
        if self.method.needs_sample:  # The tile is then the whole of a small image.
            plan = self.fitted([tile.sample(self.method.cleans_colours)], n_threads)
        if parts:
            job = job._replace(coarse=self._coarse(parts, outer))
        fusion, results = plan.method.fuse(tile.planes, job), []
        if self.output.dtype is not None:
            results.append(plan.render(fusion, tile, job))
        if self.output.has_map:
            if fusion.weights is None:
                raise OptionError(
                    "only auto and gff give a decision map, and auto only for --task focus"
                )
            indices = fusion.weights[:, *job.core].argmax(axis=0)
            results.append(indices.astype(np.min_scalar_type(len(fusion.weights))))
        return results

    def open(self, images: Images, core: Region, outer: Region, n_threads: int) -> tuple[Tile, Job]:
        job = self.job(n_threads)._replace(
            region=outer, core=within(core, outer), measures=self.measures
        )
        return Tile(images, self.setup, self.geometry, outer, n_threads), job

    def render(self, fusion: Fusion, tile: Tile, job: Job) -> NDArray[Any]:
        """Turn the core of a fused plane back into an image."""
        weights = None
        if job.wants_weights:
            weights = fusion.weights
            if weights is None:
                weights = derived_weights(fusion.plane, tile.planes, job.n_threads)
            weights = weights[:, *job.core]
        layers, windows = list(tile.layers), list(self.setup.windows)
        for index, layer in enumerate(layers):
            if layer.pixels.ndim == 3 and self.method.cleans_colours:
                rgb = self.method.clean_colours(
                    unit_range(layer.pixels, windows[index]), index, job
                )
                layers[index], windows[index] = layer._replace(pixels=rgb), Window(0, 1)
        if (colours := self.recipe.colours) is not None:
            layers[0] = colourised(tile.layers[0], self.setup.windows[0], colours)
            windows[0] = Window(0, 1)
        layers, dtype = [layer.cropped(job.core) for layer in layers], np.dtype(self.output.dtype)
        window = full_window(dtype)
        if self.output.keeps_scale:
            window = output_window(dtype, self.setup.windows, self.geometry.reference)
        core = Fusion(fusion.plane[job.core], weights)
        fused = restore(core, layers, windows, dtype, window, job.n_threads)
        return with_gaps(fused, layers, self.output.has_alpha)

    @property
    def _scale(self) -> int:
        tiling = self.method.tiling(self.job(1))
        assert tiling and tiling.coarse
        return tiling.coarse.scale

    def _coarse(self, parts: Parts, region: Region) -> Plane:
        scale, axis = self._scale, len(parts[0][1].shape) - 2
        pieces = ((shrunk(place, scale), piece) for place, piece in parts)
        return np.ascontiguousarray(assembled(shrunk(region, scale), pieces, axis))
