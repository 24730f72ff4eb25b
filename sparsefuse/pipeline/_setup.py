"""What is decided about the sources before they are fused: task, windows and reference."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._names import TASKS
from sparsefuse.io._rasters import Raster
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._layers import has_alpha, has_colour
from sparsefuse.pipeline._range import (
    DataRange,
    Window,
    full_window,
    given_windows,
    require_overlap,
    source_windows,
)
from sparsefuse.pipeline._runner import Runner
from sparsefuse.pipeline._survey import Survey, survey
from sparsefuse.pipeline._task import task_of

_N_SOURCES_FOR_TASK = 8


class Setup(NamedTuple):
    task: str
    windows: Sequence[Window]
    has_gaps: Sequence[bool]
    continuations: Sequence[NDArray[Any] | None] = (None, None)
    """For a pair of different kinds: small pictures that carry each source on into its gaps."""

    @property
    def is_unlike_pair(self) -> bool:
        return self.task != "focus" and len(self.windows) == 2

    def with_gaps_of(self, surveys: Sequence[Survey]) -> "Setup":
        setup = self._replace(has_gaps=[each.has_gaps for each in surveys])
        if not self.is_unlike_pair:
            return setup
        return setup._replace(
            continuations=[x.continued() if x.has_gaps else None for x in surveys]
        )


def set_up(
    runner: Runner, names: Sequence[str], task: str | None, data_range: DataRange, is_part: bool
) -> Any:
    """Return the `Setup`. A part of a volume or sequence may lie wholly outside its range."""
    images = runner.images
    if task is not None:
        _checks.one_of(task, TASKS, "task")
    given = given_windows(data_range, [image.dtype for image in images])
    if task is not None and not any(given) and all(map(_is_plain, images)):
        return Setup(task, [full_window(images[0].dtype)] * len(images), [False] * len(images))
    surveys = survey(runner, [image.shape for image in images])
    setup = runner.call(setup_from, surveys, task, given, None if is_part else names)
    runner.wait_for(setup)
    return setup


def setup_from(
    surveys: Sequence[Survey],
    task: str | None,
    given: Sequence[Window | None],
    names: Sequence[str] | None = None,
) -> Setup:
    """With `names`, refuse a source that lies wholly outside its given window."""
    values = [each.values() for each in surveys]
    if names:
        require_overlap(values, given, names)
    if task in (None, "focus"):
        windows = source_windows(values, given, same_sensor=True)
        task = task or task_of(_common_parts(surveys, windows))
    if task != "focus":
        windows = source_windows(values, given, same_sensor=False)
    return Setup(task, windows, ()).with_gaps_of(surveys)


def check_reference(reference: int | None, n_sources: int) -> None:
    if reference is not None and reference not in range(n_sources):
        raise OptionError(f"reference must be a source's index, from 0, got {reference!r}")


def default_reference(task: str, shapes: Sequence[tuple[int, ...]]) -> int:
    """The first of a stack. Otherwise the photograph or MRI, which by custom comes last."""
    if task == "focus":
        return 0
    ranks = [(each[0] * each[1], has_colour(each) and task == "infrared") for each in shapes]
    return max(range(len(ranks)), key=lambda index: (ranks[index], index))


def _is_plain(image: Raster) -> bool:
    """Whether its type alone gives its range, and says that it has no gaps."""
    is_masked = np.ma.isMaskedArray(getattr(image, "_meta", image))  # Dask's type of chunk
    return image.dtype == np.uint8 and not has_alpha(image.shape) and not is_masked


def _common_parts(surveys: Sequence[Survey], windows: Sequence[Window]) -> list[Plane]:
    """Return a few sources' overviews, each flat wherever any has no data."""
    few = slice(None, None, -(-len(surveys) // _N_SOURCES_FOR_TASK))
    layers = [each.overview for each in surveys[few]]
    planes = [luma(x.pixels, window, 1) for x, window in zip(layers, windows[few], strict=True)]
    masks = [layer.opacity > 0 for layer in layers if layer.opacity is not None]
    if (
        not masks
        or len({plane.shape for plane in planes}) > 1
        or not (seen := np.all(masks, axis=0)).any()
    ):
        return planes
    return [np.where(seen, plane, plane[seen].mean()) for plane in planes]
