"""Checked source images, with their task, windows and planes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._names import TASKS
from sparsefuse._threads import thread_count
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._range import DataRange, given_windows, output_window, source_windows
from sparsefuse.pipeline._task import task_of, thumbnail


class Sources:
    """Images of one scene, ready for any method."""

    def __init__(
        self,
        images: Iterable[ArrayLike],
        *,
        names: Sequence[str] | None = None,
        task: str | None = None,
        data_range: DataRange = None,
        reference: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        images = list(images)
        if len(images) < 2:
            raise OptionError(f"fusion needs at least two sources, got {len(images)}")
        self.names = names or [f"source {index}" for index in range(len(images))]
        self.images = [checked_image(*each) for each in zip(images, self.names, strict=True)]
        for image, name in zip(self.images, self.names, strict=True):
            require_same_size(self.images[0], self.names[0], image, name)
        self.n_threads = thread_count(n_threads)

        given = given_windows(data_range, len(images))
        same_sensor = task is None or _checks.one_of(task, TASKS, "task") == "focus"
        self.windows = source_windows(self.images, given, same_sensor=same_sensor)
        self.planes = [self._luma(index) for index in range(len(images))]
        self.task = task or task_of([thumbnail(plane) for plane in self.planes])
        if same_sensor and self.task != "focus":
            shared, self.windows = (
                self.windows,
                source_windows(self.images, given, same_sensor=False),
            )
            for index, window in enumerate(shared):
                if window != self.windows[index]:
                    self.planes[index] = self._luma(index)

        self.reference = self._default_reference() if reference is None else reference
        if self.reference not in range(len(images)):
            raise OptionError(f"reference must be a source's index, got {reference!r}")
        self.dtype = self.images[self.reference].dtype
        self.output_window = output_window(self.dtype, self.windows, self.reference)

    def _luma(self, index: int) -> NDArray[np.float32]:
        return luma(self.images[index], self.windows[index], self.n_threads)

    def _default_reference(self) -> int:
        """The first of a stack. Otherwise the photograph or MRI, which by custom comes last."""
        if self.task == "focus":
            return 0
        is_photograph = [self.task == "infrared" and image.ndim == 3 for image in self.images]
        return max(range(len(self.images)), key=lambda index: (is_photograph[index], index))


def checked_image(image: ArrayLike, name: str) -> NDArray[Any]:
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, got dtype {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or pixels.size == 0:
        raise ValueError(f"{name} must have shape (H, W) or (H, W, 3), got {pixels.shape}")
    _checks.require_finite(pixels, name)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def require_same_size(first: NDArray[Any], first_name: str, other: NDArray[Any], name: str) -> None:
    if first.shape[:2] != other.shape[:2]:
        raise ValueError(
            f"sizes differ: {first_name} is {first.shape[1]}x{first.shape[0]}, "
            f"but {name} is {other.shape[1]}x{other.shape[0]}"
        )
