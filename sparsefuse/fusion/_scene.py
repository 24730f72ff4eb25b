"""Sources, with all that a tile needs to know to be fused like any other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, shape_of, whole
from sparsefuse._tasks import Task
from sparsefuse.fusion._borders import Border, inside
from sparsefuse.fusion._defects import are_suspect, mended
from sparsefuse.fusion._gaps import continuation, fill_from
from sparsefuse.fusion._levels import Levels, significance
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._overshoot import without_overshoot
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import Survey, overview_steps, survey
from sparsefuse.image import Image, Layer, Window
from sparsefuse.image._profiles import Conversion, converted
from sparsefuse.methods._base import Job, Method
from sparsefuse.methods._overlay import Overlay
from sparsefuse.registration._resample import region_read, warped
from sparsefuse.registration._similarity import Matrix

_LAST_RESORT = 2**-18  # A stack's border is kept where no frame has more.


class Source(NamedTuple):
    """What is known of one image."""

    levels: Levels
    matrix: Matrix | None = None
    """From the reference's grid to the image, unless it already lies on it."""
    conversion: Conversion | None = None
    """Into the result's colour space."""
    border: Border | None = None
    has_gaps: bool = False
    has_defects: bool = False
    significance: float = 1.0
    continuation: NDArray[Any] | None = None
    """For a pair of different kinds: a small picture that carries the image on into its gaps."""

    @property
    def is_incomplete(self) -> bool:
        """Whether it may lack data somewhere on the grid."""
        is_cut = self.matrix is not None or self.border is not None
        return is_cut or self.has_gaps or self.has_defects or self.significance < 1


class Scene(NamedTuple):
    images: Sequence[Image]
    sources: Sequence[Source]
    options: Options
    method: Method
    task: Task
    reference: int
    wants_depth: bool = False
    mapped: int = 0
    """The source that any colour map is for."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.images[self.reference].shape

    @property
    def outer_shape(self) -> tuple[int, ...]:
        shapes = {each.outer_shape for each in self.images}
        return np.broadcast_shapes(*shapes) if any(shapes) else ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.overlay else self.images[self.reference].dtype

    @property
    def overlay(self) -> Overlay | None:
        """The method, if it draws a source as a scale of colours."""
        return self.method if isinstance(self.method, Overlay) else None

    @property
    def has_colour(self) -> bool:
        is_mapped = self.options.colours is not None or self.overlay is not None
        return is_mapped or any(x.has_colour for x in self.images)

    @property
    def colour_reference(self) -> Image:
        """The image whose colour space the result has."""
        like = self.images[self.reference]
        return next((each for each in (like, *self.images) if each.has_colour), like)

    @property
    def vivid_source(self) -> int | None:
        """The photograph whose strong colours must not pale, if there is one."""
        coloured = [at for at, each in enumerate(self.images) if each.has_colour]
        is_kept = (
            self.method.keeps_saturation and self.task.is_thermal and self.options.colours is None
        )
        return coloured[0] if is_kept and len(coloured) == 1 else None

    @property
    def is_unlike_pair(self) -> bool:
        return len(self.sources) == 2 and not self.task.same_sensor

    @property
    def windows(self) -> list[Window]:
        return [each.levels.window for each in self.sources]

    def job(self, n_threads: int = 1) -> Job:
        follows_weights = self.task.same_sensor and all(x.has_colour for x in self.images)
        job = Job(self.task, n_threads, follows_weights, self.options.device, self.shape)
        return job._replace(
            wants_depth=self.wants_depth, keeps_values=any(x.is_section for x in self.images)
        )

    def updated(self, **changes: Sequence[Any]) -> Scene:
        """Give fields of the sources a new value for each."""
        values = (
            dict(zip(changes, each, strict=True)) for each in zip(*changes.values(), strict=True)
        )
        return self._replace(
            sources=[x._replace(**y) for x, y in zip(self.sources, values, strict=True)]
        )

    def layer(self, index: int, region: Region, n_threads: int = 1, goes_on: bool = False) -> Layer:
        """Read a source onto a region of the grid. If it `goes_on`, its gaps are continued."""
        image, source = self.images[index], self.sources[index]
        pixels, opacity = image.read(read := region_read(image, source.matrix, region))
        if source.has_defects:
            pixels, opacity = mended(
                Layer(pixels, opacity), source.levels.window, read, image.shape[0]
            )
        if source.border is not None and not (is_inside := inside(source.border, read)).all():
            kept = np.maximum(is_inside, np.float32(_LAST_RESORT * self.task.same_sensor))
            pixels, opacity = pixels.copy(), kept if opacity is None else kept * opacity
        if goes_on and opacity is not None and source.continuation is not None:
            fill_from(source.continuation, Layer(pixels, opacity), read, image.shape)
        if source.significance < 1:
            opacity = np.full(shape_of(read), source.significance, np.float32)
        if source.conversion and source.levels.picture:
            pixels = converted(pixels, source.levels.picture, source.conversion)
        layer = Layer(pixels, opacity)
        if source.matrix is None:
            return layer
        moved, opacity = warped(layer, source.matrix, (read, region), n_threads)
        if self.overlay and index == self.mapped:
            moved = without_overshoot(moved, pixels, source.matrix, (read, region))
        return Layer(moved, opacity)

    def showing(self, images: Sequence[Image], surveys: Sequence[Survey | None]) -> Scene:
        """Return the scene with other pictures from the same sources, such as the next frames."""
        sources = []
        for image, source, seen in zip(images, self.sources, surveys, strict=True):
            is_raw = source.levels.is_measured and not image.has_colour
            # A radiometric camera has mended its own pixels, so a lone hot one is a finding.
            if seen and self.task.is_thermal and is_raw and not seen.is_radiometric:
                has_defects = are_suspect(seen.extremes, source.levels.window).any()
                source = source._replace(has_defects=bool(has_defects))
            if seen and source.has_defects:
                small = seen.overview.pixels.shape
                overview = mended(seen.overview, source.levels.window, whole(small), small[0])
                seen = seen._replace(overview=overview)
            source = source._replace(has_gaps=bool(seen and seen.overview.opacity is not None))
            if seen and self.is_unlike_pair and not image.outer_axes:
                overview, steps = seen.overview, overview_steps(image.shape)
                if source.border is not None:
                    is_inside = inside(source.border * [*steps, 1], whole(overview.pixels.shape))
                    opacity = np.float32(1) if overview.opacity is None else overview.opacity
                    overview = overview._replace(opacity=opacity * is_inside)
                source = source._replace(
                    significance=significance(seen, source.levels, self.task),
                    continuation=continuation(overview),
                )
            sources.append(source)
        if all(each.significance < 1 for each in sources):  # There is nothing else to show.
            sources = [each._replace(significance=1) for each in sources]
        return self._replace(images=images, sources=sources)

    def at(self, index: tuple[int, ...]) -> Scene:
        """Return one slice. A source that lacks an outer axis serves all along it."""
        if not index:
            return self
        images = [
            x.at(
                tuple(
                    map(
                        int.__mod__,
                        index[len(index) - len(x.outer_shape) :],
                        x.outer_shape,
                        strict=True,
                    )
                )
            )
            for x in self.images
        ]
        fills_gaps = not self.overlay or len(images) > 2
        return self.showing(
            images,
            [survey([x], Runner(1))[0] if fills_gaps and x.may_have_gaps else None for x in images],
        )
