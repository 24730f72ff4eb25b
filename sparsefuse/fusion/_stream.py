"""Fusing the frames of a video or a live camera, one moment after another."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from sparsefuse._regions import whole
from sparsefuse._tasks import DEFAULT_METHOD, Task
from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._fitting import fitted
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._render import picture
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._scene import Scene, inspect, prepare
from sparsefuse.fusion._steady import FlickerLimiter, drifted, has_lost_sight, is_dark
from sparsefuse.fusion._survey import Survey, survey
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Image, full_window
from sparsefuse.image._image import sample_axes
from sparsefuse.image._range import given_windows, source_windows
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
        fusion = self._limiter.limited(tile.planes, self.scene.method.fused(tile.planes, tile.job))
        roles = self._picture.roles
        return Image(self._picture.draw(fusion, tile), sample_axes(roles), roles)

    def _start(self, images: Sequence[Image], surveys: Sequence[Survey]) -> None:
        self._were_dark, options = list(map(is_dark, surveys)), self._options
        is_blank = all(self._were_dark) or any(len(set(x.extremes)) < 2 for x in surveys)
        if is_blank:  # As a camera wakes, there is nothing to detect or match.
            options = options.replace(task=options.task or Task.INFRARED)
            if options.align:
                sizes, reference = (
                    [x.shape[::-1] for x in images],
                    inspect(images, options).reference,
                )
                options = options.replace(
                    align=None, transform=Transform.stretching(sizes, reference)
                )
        self.scene = scene = prepare(images, options)
        dtype = self._storable and self._storable(scene.dtype, scene.has_colour)
        ranges = options.range_among([each.path for each in images])
        given = given_windows(ranges, [each.dtype for each in images])
        self._fixed = [
            window if is_given or window == full_window(image.dtype) else None
            for window, is_given, image in zip(scene.windows, given, images, strict=True)
        ]
        self._picture, self._limiter = picture(scene, dtype), FlickerLimiter()
        self.is_settled = not is_blank

    def _follow(self, images: Sequence[Image], surveys: Sequence[Survey]) -> None:
        scene = self.scene.showing(images, surveys)
        is_cut = not all(map(is_dark, itertools.compress(surveys, self._were_dark)))
        if not all(self._fixed):
            values, is_stack = [each.values() for each in surveys], scene.task.same_sensor
            targets = source_windows(values, self._fixed, same_sensor=is_stack, all_raw=True)
            free = [each is None for each in self._fixed]
            is_lost = any(
                itertools.compress(map(has_lost_sight, scene.windows, targets, values), free)
            )
            windows = targets if is_lost else list(map(drifted, scene.windows, targets))
            scene, is_cut = scene._replace(windows=windows), is_cut or is_lost
        if is_cut:  # What the method learned may have been a closed shutter's noise.
            scene = scene._replace(method=self._options.configured_method)
            self._were_dark, self._limiter = list(map(is_dark, surveys)), FlickerLimiter()
        self.scene = scene
