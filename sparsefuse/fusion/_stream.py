"""Fusing the frames of a video or a live camera, one moment after another."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import whole
from sparsefuse._tasks import DEFAULT_METHOD, Task
from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._fitting import fitted
from sparsefuse.fusion._levels import followed
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect, prepare
from sparsefuse.fusion._render import masks, picture, result_image
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._steady import FlickerLimiter, drifted, has_lost_sight, is_dark
from sparsefuse.fusion._survey import Survey, survey
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Image
from sparsefuse.methods._table import MethodLike
from sparsefuse.registration._transform import Transform


class StreamFuser:
    """Fuses successive frames from the same cameras, so that nothing flickers.

    The first frame that is not blank fixes the task, the alignment and whatever the method learns,
    such as its dictionary. The range of raw data then follows the scene slowly, unless
    `data_range` fixes it. The arguments are those of `fuse`. Give each stream its own.

    Examples
    --------
    >>> import numpy as np
    >>> stream = StreamFuser("average", task="infrared")
    >>> thermal = np.array([[7000, 7020, 7100]], np.uint16)
    >>> visible = np.array([[0, 1, 255]], np.uint8)
    >>> stream.fuse([thermal, visible])
    array([[  0,  26, 255]], dtype=uint8)
    >>> thermal[0, 2] = 9000
    >>> stream.fuse([thermal, visible])
    array([[  0,  26, 255]], dtype=uint8)
    """

    def __init__(self, method: MethodLike = DEFAULT_METHOD, **options: Any) -> None:
        ours = {
            x.name: options.pop(x.name) for x in dataclasses.fields(Options) if x.name in options
        }
        self._stream = Stream(Options(method, options, **ours))

    def fuse(self, images: Iterable[Any]) -> NDArray[Any]:
        """Fuse one frame from each camera. The arrays may be reused afterwards."""
        return self._stream.fuse(as_images(list(images))).to_array()


class Stream:
    """Keeps the scene of its first frame, and shows each later one in it."""

    scene: Scene

    def __init__(self, options: Options, storable: Callable[..., Any] | None = None) -> None:
        """`storable` is the output format's `storable_dtype`."""
        if options.crop:
            raise OptionError("crop is for single images, not sequences")
        self._options, self._storable, self._runner = options, storable, Runner(options.n_threads)
        self._kinds: list[str] = []
        self.is_settled = False

    def fuse(self, images: Sequence[Image]) -> Image:
        kinds = [f"{tuple(each.pixels.shape)} of {each.dtype.name}" for each in images]
        if kinds != (self._kinds or kinds):
            raise ValueError(
                f"frames must stay alike: the first were {' and '.join(self._kinds)}, "
                f"but these are {' and '.join(kinds)}"
            )
        (self._follow if self.is_settled else self._start)(images, survey(images, Runner(1)))
        self.scene, self._kinds = fitted(self.scene, self._runner), kinds
        region = whole(self.scene.shape)
        tile = Tile.for_method(self.scene, region, region, self._runner.n_threads)
        fusion = self.scene.method.fused(tile.planes, tile.job)
        if not self.scene.overlay:  # Its colours are readings, which may not lag.
            fusion = self._limiter.limited(list(tile.planes), fusion)
        pixels, *mask = (each.draw(fusion, tile) for each in self._wanted)
        return result_image(self.scene, pixels, self._wanted[0].roles, *mask)

    def _start(self, images: Sequence[Image], surveys: Sequence[Survey]) -> None:
        self._were_dark, options = list(map(is_dark, surveys)), self._options
        is_blank = all(self._were_dark) or any(len(set(x.extremes)) < 2 for x in surveys)
        if is_blank:  # As a camera wakes, there is nothing to detect or match.
            options = options.replace(task=options.task or Task.INFRARED)
            sizes = [each.shape[::-1] for each in images]
            would_search = options.align is None and not options.rig and len(set(sizes)) > 1
            if options.align or would_search:
                stretching = Transform.stretching(sizes, inspect(images, options).reference)
                options = options.replace(align=None, transform=stretching)
        self.scene = scene = prepare(images, options)
        dtype = self._storable and self._storable(scene.dtype, scene.has_colour)
        self._wanted, self._limiter = [picture(scene, dtype), *masks(scene)], FlickerLimiter()
        self.is_settled = not is_blank

    def _follow(self, images: Sequence[Image], surveys: Sequence[Survey]) -> None:
        scene, levels = self.scene.showing(images, surveys), [x.levels for x in self.scene.sources]
        is_cut = not all(map(is_dark, itertools.compress(surveys, self._were_dark)))
        if any(each.is_measured for each in levels):
            targets = followed(surveys, levels, scene.task)
            is_lost = any(
                was.levels.is_measured
                and (
                    was.significance < 1 or has_lost_sight(was.levels.window, target, seen.values())
                )
                for was, target, seen in zip(self.scene.sources, targets, surveys, strict=True)
            )
            windows = (
                targets if is_lost else list(map(drifted, scene.windows, targets, strict=True))
            )
            levels = [x._replace(window=y) for x, y in zip(levels, windows, strict=True)]
            is_cut |= is_lost and all(each.significance == 1 for each in scene.sources)
            scene = scene.updated(levels=levels)
        if is_cut:  # What the method learned may have been a closed shutter's noise.
            scene = scene._replace(method=self._options.configured_method)
            self._were_dark, self._limiter = list(map(is_dark, surveys)), FlickerLimiter()
        self.scene = scene
