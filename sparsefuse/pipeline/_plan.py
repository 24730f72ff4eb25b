"""All that a tile needs to know to be fused like any other, and the steps done to each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._lazy import Lazy
from sparsefuse._regions import Region, assembled, shape_of, shrunk, whole, within
from sparsefuse.io._rasters import Raster
from sparsefuse.methods._base import Fusion, Job, Method, Plane, Selection
from sparsefuse.pipeline._colour import colourised, derived_weights, in_range, restore, unit_range
from sparsefuse.pipeline._gaps import seen_by_any, with_gaps
from sparsefuse.pipeline._geometry import Geometry
from sparsefuse.pipeline._layers import has_colour
from sparsefuse.pipeline._mixing import mix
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
        tile = Tile(
            images, self.setup, self.geometry, region, n_threads, streams=True, fills_gaps=False
        )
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
        reduced = Lazy(len(self.geometry.shapes), lambda at: self._coarse(parts, outer, at))
        fused = self.method.fuse_reduced(reduced, self.job(n_threads))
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
            results.append(_heaviest(fusion.weights, job.core))
        return results

    def open(self, images: Images, core: Region, outer: Region, n_threads: int) -> tuple[Tile, Job]:
        job = self.job(n_threads)._replace(
            region=outer, core=within(core, outer), measures=self.measures
        )
        is_part = core != whole(job.shape)
        streams = is_part and bool((tiling := self.method.tiling(job)) and tiling.streams)
        scene = images, self.setup, self.geometry
        return Tile(*scene, outer, n_threads, streams=streams, is_for_method=True), job

    def render(self, fusion: Fusion | Selection, tile: Tile, job: Job) -> NDArray[Any]:
        """Turn the core of a method's result back into an image."""
        dtype = np.dtype(self.output.dtype)
        window = full_window(dtype)
        if self.output.keeps_scale:
            window = output_window(dtype, self.setup.windows, self.geometry.reference)
        if isinstance(fusion, Selection) and self.recipe.colours is None:
            values, opacity = mix(
                fusion, tile, job.core, any(map(has_colour, self.geometry.shapes))
            )
            fused = in_range(np.clip(values, 0, 1, out=values), dtype, window).astype(dtype)
            return with_gaps(fused, opacity, self.output.has_alpha)
        if isinstance(fusion, Selection):
            fusion = fusion.applied(list(tile.planes))
        weights = None
        if job.wants_weights:
            weights = fusion.weights
            if weights is None:
                weights = derived_weights(fusion.plane, tile.planes, job.n_threads)
            weights = weights[:, *job.core]
        layers, windows = tile.layers, list(self.setup.windows)
        for index, layer in enumerate(layers):
            if layer.pixels.ndim == 3 and self.method.cleans_colours:
                rgb = self.method.clean_colours(
                    unit_range(layer.pixels, windows[index]), index, job
                )
                layers[index], windows[index] = layer._replace(pixels=rgb), Window(0, 1)
        if (colours := self.recipe.colours) is not None:
            layers[0] = colourised(tile.layer(0), self.setup.windows[0], colours)
            windows[0] = Window(0, 1)
        opacity = seen_by_any([layer.cropped(job.core) for layer in layers])
        plane, shares = tile.trimmed(fusion.plane)
        if weights is None:
            layers = [layer._replace(opacity=x) for layer, x in zip(layers, shares, strict=True)]
        layers, core = (
            [layer.cropped(job.core) for layer in layers],
            Fusion(plane[job.core], weights),
        )
        fused = restore(core, layers, windows, dtype, window, job.n_threads)
        return with_gaps(fused, opacity, self.output.has_alpha)

    @property
    def _scale(self) -> int:
        tiling = self.method.tiling(self.job(1))
        assert tiling and tiling.coarse
        return tiling.coarse.scale

    def _coarse(self, parts: Parts, region: Region, *source: int) -> Plane:
        scale = self._scale
        pieces = ((shrunk(place, scale), piece) for place, piece in parts)
        return np.ascontiguousarray(
            assembled(shrunk(region, scale), pieces, (*source, slice(None)))
        )


def _heaviest(weights: Any, core: Region) -> NDArray[Any]:
    """Return the first source of the largest weight at each pixel."""
    if weights is None:
        raise OptionError("only auto and gff give a decision map, and auto only for --task focus")
    indices = np.zeros(shape_of(core), np.min_scalar_type(len(weights)))
    largest = np.zeros(indices.shape, np.float32)
    for index, weight in enumerate(weights):
        if weight is not None:
            indices[weight[core] > largest] = index
            np.maximum(largest, weight[core], out=largest)
    return indices
