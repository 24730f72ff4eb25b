"""Fusing the frames of a video or a live camera, one moment after another."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._names import DEFAULT_METHOD
from sparsefuse._regions import whole
from sparsefuse._threads import thread_count
from sparsefuse.io._files import FilePath
from sparsefuse.io._rasters import Raster, Scratch
from sparsefuse.io._transform_files import Transform
from sparsefuse.methods._base import Selection
from sparsefuse.pipeline._geometry import stretching
from sparsefuse.pipeline._plan import Plan
from sparsefuse.pipeline._range import DataRange, full_window, given_windows, source_windows
from sparsefuse.pipeline._recipe import Recipe, recipe_for
from sparsefuse.pipeline._runner import Runner
from sparsefuse.pipeline._sources import Sources, checked_images, source_names
from sparsefuse.pipeline._steady import Damper, drifted, has_lost_sight, is_dark
from sparsefuse.pipeline._survey import Survey, survey


class StreamFuser:
    """Fuses successive frames from the same cameras, so that nothing flickers.

    The first frame that is not blank fixes the task, the alignment and whatever the method learns,
    such as its dictionary. The range of raw data then follows the scene slowly, unless
    `data_range` fixes it. The arguments are those of `fuse`. Give each stream its own.

    Examples
    --------
    >>> stream = StreamFuser("average", task="infrared")
    >>> thermal = np.array([[7000, 7020, 7100]], np.uint16)
    >>> visible = np.array([[0, 1, 255]], np.uint8)
    >>> stream.fuse([thermal, visible])
    array([[  0,  26, 255]], dtype=uint8)
    >>> thermal[0, 2] = 9000
    >>> stream.fuse([thermal, visible])
    array([[  0,  26, 255]], dtype=uint8)
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        task: str | None = None,
        data_range: DataRange = None,
        reference: int | None = None,
        align: bool | None = None,
        transform: Transform | FilePath | None = None,
        denoise: bool = False,
        colormap: str | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
        **method_options: Any,
    ) -> None:
        recipe = recipe_for(
            method,
            method_options,
            device=device,
            denoise=denoise,
            align=align,
            transform=transform,
            colormap=colormap,
        )
        self._stream = Stream(
            recipe, task=task, data_range=data_range, reference=reference, n_threads=n_threads
        )

    def fuse(self, images: Iterable[ArrayLike]) -> NDArray[Any]:
        """Fuse one frame from each camera. The arrays may be reused afterwards."""
        return self._stream.fuse(images)


class Stream:
    _plan: Plan
    _damper: Damper

    def __init__(
        self,
        recipe: Recipe,
        names: Sequence[str] | None = None,
        storable: Callable[[np.dtype[Any]], np.dtype[Any]] = np.dtype,
        **settings: Any,
    ) -> None:
        """`storable` turns the reference's dtype into the result's. `settings` go to `Sources`."""
        self._recipe, self._names, self._storable, self._settings = (
            recipe,
            names,
            storable,
            settings,
        )
        self._n_threads = thread_count(settings["n_threads"])
        self._kinds: list[str] = []
        self.is_settled = False

    @property
    def task(self) -> str:
        return self._plan.setup.task

    @property
    def reference(self) -> int:
        return self._plan.geometry.reference

    def fuse(self, frames: Iterable[Any]) -> NDArray[Any]:
        images = checked_images(list(frames), scratch := Scratch())
        self._require_alike(images)
        surveys = survey(Runner(images, 1, scratch), [image.shape for image in images])
        if self.is_settled:
            self._follow(surveys)
        else:
            self._start(images, surveys)
        region = whole(self._plan.geometry.shape)
        tile, job = self._plan.open(images, region, region, self._n_threads)
        if (method := self._plan.method).needs_sample:
            self._plan = self._plan.fitted([tile.sample(method.cleans_colours)], self._n_threads)
        fusion = self._plan.method.fuse(tile.planes, job)
        if isinstance(fusion, Selection):
            fusion = fusion.applied(tile.planes)
        fusion = fusion._replace(plane=self._damper.damped(tile.planes, fusion.plane))
        return self._plan.render(fusion, tile, job)

    def _require_alike(self, images: Sequence[Raster]) -> None:
        kinds = [f"{image.shape} of {image.dtype.name}" for image in images]
        if not self._kinds:
            self._recipe.admit([x.shape for x in images], self._names or source_names(len(images)))
            self._kinds = kinds
        if kinds != self._kinds:
            raise ValueError(
                f"frames must stay alike: the first were {' and '.join(self._kinds)}, "
                f"but these are {' and '.join(kinds)}"
            )

    def _start(self, images: Sequence[Raster], surveys: Sequence[Survey]) -> None:
        is_blank = any(len(set(each.extremes)) < 2 for each in surveys)  # As a camera wakes
        self._were_dark = list(map(is_dark, surveys))
        is_blank |= all(self._were_dark)
        settings = self._settings | {"task": self._settings["task"] or "infrared"}
        sources = Sources(
            images, names=self._names, is_part=is_blank, **settings if is_blank else self._settings
        )
        if is_blank and self._recipe.align:  # There is nothing to match yet.
            sources.align(None, stretching(sources.shapes, sources.reference))
        else:
            sources.align(self._recipe.align, self._recipe.transform)
        self._plan = sources.plan(self._recipe, self._storable(sources.dtype))
        given = given_windows(self._settings["data_range"], [image.dtype for image in images])
        self._fixed = [
            window if is_given or window == full_window(image.dtype) else None
            for window, is_given, image in zip(sources.setup.windows, given, images, strict=True)
        ]
        self._damper, self.is_settled = Damper(), not is_blank

    def _follow(self, surveys: Sequence[Survey]) -> None:
        setup = self._plan.setup.with_gaps_of(surveys)
        is_cut = not all(map(is_dark, itertools.compress(surveys, self._were_dark)))
        if not all(self._fixed):
            values, is_stack = [each.values() for each in surveys], setup.task == "focus"
            targets = source_windows(values, self._fixed, same_sensor=is_stack, all_raw=True)
            is_lost = any(
                not fixed and has_lost_sight(window, target, each)
                for fixed, window, target, each in zip(
                    self._fixed, setup.windows, targets, values, strict=True
                )
            )
            windows = targets if is_lost else list(map(drifted, setup.windows, targets))
            setup, is_cut = setup._replace(windows=windows), is_cut or is_lost
        if is_cut:  # What the method learned may have been a closed shutter's noise.
            self._plan, self._damper = self._plan._replace(recipe=self._recipe), Damper()
            self._were_dark = list(map(is_dark, surveys))
        self._plan = self._plan._replace(setup=setup)
