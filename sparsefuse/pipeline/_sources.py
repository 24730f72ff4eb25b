"""Checked source images, with their task, windows and aligned planes."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._names import TASKS
from sparsefuse._progress import track
from sparsefuse._threads import thread_count
from sparsefuse.io._files import FilePath
from sparsefuse.io._transform_files import Transform, load_transform
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._alignment import find_transform, size_of, transform_if_needed
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._layers import fill_gaps, layer_of
from sparsefuse.pipeline._range import (
    DataRange,
    given_windows,
    output_window,
    require_overlap,
    source_windows,
)
from sparsefuse.pipeline._task import task_of


class Sources:
    """Images of one scene. After `align`, their `planes` are ready for any method."""

    def __init__(
        self,
        images: Iterable[ArrayLike],
        *,
        names: Sequence[str] | None = None,
        task: str | None = None,
        data_range: DataRange = None,
        reference: int | None = None,
        n_threads: int | None = None,
        is_slice: bool = False,
    ) -> None:
        """A slice of a volume may lie wholly outside the volume's `data_range`."""
        if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (3, 4):
            raise ValueError("that is one colour image; give a list of two or more")
        images = list(images)
        if len(images) < 2:
            raise OptionError(f"fusion needs at least two sources, got {len(images)}")
        self.names = names or [f"source {index}" for index in range(len(images))]
        self.layers = [layer_of(*each) for each in zip(images, self.names, strict=True)]
        self.n_threads = thread_count(n_threads)

        given = given_windows(data_range, [image.dtype for image in self.images])
        for image, window, name in zip(self.images, given, self.names, strict=True):
            if window and not is_slice:
                require_overlap(image, window, name)
        same_sensor = task is None or _checks.one_of(task, TASKS, "task") == "focus"
        self.windows = source_windows(self.images, given, same_sensor=same_sensor)
        self.planes = [self._luma(index) for index in range(len(images))]
        self.task = task or task_of(self._common_parts())
        if same_sensor and self.task != "focus":
            shared, self.windows = (
                self.windows,
                source_windows(self.images, given, same_sensor=False),
            )
            for index, window in enumerate(shared):
                if window != self.windows[index]:
                    self.planes[index] = self._luma(index)

        self._is_reference_given = reference is not None
        self.reference = self._default_reference() if reference is None else reference
        if self.reference not in range(len(images)):
            raise OptionError(f"reference must be a source's index, from 0, got {reference!r}")

    @property
    def images(self) -> list[NDArray[Any]]:
        return [layer.pixels for layer in self.layers]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images[self.reference].dtype

    @property
    def output_window(self) -> Any:
        return output_window(self.dtype, self.windows, self.reference)

    def find_transform(self) -> Transform:
        return find_transform(
            self.planes, self.names, self.reference, self.task == "focus", self.n_threads
        )

    def align(self, align: bool | None, transform: Transform | FilePath | None = None) -> "Sources":
        """Bring the sources onto the reference's grid, and fill in where they have no data."""
        if align is not None:
            _checks.boolean(align, "align")
        if transform is not None:
            if align is not None:
                raise OptionError("give either a transform or align, not both")
            self._apply(
                load_transform(transform) if isinstance(transform, str | os.PathLike) else transform
            )
        elif align:
            self._apply(self.find_transform())
        else:
            for image, name in zip(self.images, self.names, strict=True):
                require_same_size(
                    self.images[0], self.names[0], image, name, "; use --align or --transform"
                )
            if align is None and self.task == "focus":
                self._apply(
                    transform_if_needed(self.planes, self.names, self.reference, self.n_threads)
                )
        self.planes = self._filled()
        return self

    def _apply(self, transform: Transform | None) -> None:
        if transform is None:
            return
        if (sizes := [size_of(plane) for plane in self.planes]) != list(transform.sizes):
            raise ValueError(
                f"the transform is for sources of sizes {transform.sizes}, not {sizes}"
            )
        if self._is_reference_given:
            to_reference = np.linalg.inv(transform.matrices[self.reference])
        else:
            to_reference, self.reference = np.eye(3), transform.reference
        shape = self.planes[self.reference].shape
        for index, matrix in enumerate(track(transform.matrices @ to_reference, "Resampling")):
            if self.planes[index].shape != shape or not np.allclose(matrix, np.eye(3)):
                self.layers[index] = self.layers[index].warped(matrix, shape, self.n_threads)
                self.planes[index] = self._luma(index)

    def _common_parts(self) -> list[Plane]:
        """Return the planes, each flat wherever any has no data."""
        masks = [layer.opacity > 0 for layer in self.layers if layer.opacity is not None]
        if (
            not masks
            or len({plane.shape for plane in self.planes}) > 1
            or not (seen := np.all(masks, axis=0)).any()
        ):
            return self.planes
        return [np.where(seen, plane, plane[seen].mean()) for plane in self.planes]

    def _filled(self) -> list[Plane]:
        # Within a stack the neighbours look the same, so a short fade is enough.
        radius = 4 if self.task == "focus" else max(min(self.planes[0].shape) // 25, 4)
        return fill_gaps(
            self.planes, [layer.opacity for layer in self.layers], radius, self.n_threads
        )

    def _luma(self, index: int) -> Plane:
        return luma(self.images[index], self.windows[index], self.n_threads)

    def _default_reference(self) -> int:
        """The first of a stack. Otherwise the photograph or MRI, which by custom comes last."""
        if self.task == "focus":
            return 0
        ranks = [
            (plane.size, image.ndim * (self.task == "infrared"))
            for image, plane in zip(self.images, self.planes, strict=True)
        ]
        return max(range(len(ranks)), key=lambda index: (ranks[index], index))


def require_same_size(
    first: NDArray[Any], first_name: str, other: NDArray[Any], name: str, advice: str = ""
) -> None:
    if first.shape[:2] != other.shape[:2]:
        raise ValueError(
            f"sizes differ: {first_name} is {first.shape[1]}x{first.shape[0]}, "
            f"but {name} is {other.shape[1]}x{other.shape[0]}{advice}"
        )
