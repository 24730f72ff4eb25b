"""Black or white borders that an earlier registration left around a frame. They are no data.

Such a border reaches a corner, is one flat value, and ends in a step along a few straight lines.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, whole
from sparsefuse._tasks import Task
from sparsefuse.fusion._survey import Survey, overview_steps
from sparsefuse.image import Image, Window
from sparsefuse.image._luma import unit_range

Border = NDArray[np.float64]
"""Lines (a, b, c), with the frame where a * y + b * x + c < 0."""

_FLAT = 4 / 255  # JPEG blurs a border by about this.
_STEP = 8 / 255
_LEAST_AREA = 0.02  # Across sensors a source fades out early, which a thin line is not worth.
_MAX_LINES, _LEAST_CONTENT = 8, 0.5


def may_have_border(image: Image) -> bool:
    """Look at the corners of an 8-bit image."""
    rows, columns = ((slice(0, 1), slice(side - 1, side)) for side in image.shape)
    corners = (image.read((row, column)).pixels for row in rows for column in columns)
    return any(each.max() <= 255 * _FLAT or each.min() >= 255 * (1 - _FLAT) for each in corners)


def borders_of(
    images: Sequence[Image], surveys: Sequence[Survey], windows: Sequence[Window], task: Task
) -> list[Border | None]:
    overviews = [np.atleast_3d(each.overview.pixels) for each in surveys]

    def contrast(index: int, level: int, part: Any = ...) -> NDArray[Any]:
        channels = np.moveaxis(overviews[index][part], -1, 0)
        furthest = functools.reduce(np.minimum if level else np.maximum, channels)
        return np.abs(unit_range(furthest, windows[index]) - level)

    def is_lone(index: int, level: int, is_outside: NDArray[np.bool_]) -> bool:
        """What every source has is part of the scene."""
        if not task.same_sensor and is_outside.mean() < _LEAST_AREA:
            return False
        others = [at for at, each in enumerate(overviews) if each.shape[:2] == is_outside.shape]
        shown = (np.median(contrast(at, level, is_outside)) > 2 * _STEP for at in others)
        return bool(is_outside.any()) and (others == [index] or any(shown))

    def border(index: int) -> Border | None:
        height, width, _ = overviews[index].shape
        if min(height, width) < 32 or surveys[index].overview.opacity is not None:
            return None
        if surveys[index].is_radiometric:  # What is flat there is only outside the range.
            return None
        # A photograph's white is its sky.
        for level in (0, 1) if task.chooses or (task.is_thermal and index == 0) else (0,):
            is_flat = contrast(index, level, np.s_[:: height - 1, :: width - 1]).min() <= _FLAT
            lines = _outline(contrast(index, level)) if is_flat else None
            if lines is not None and is_lone(index, level, ~inside(lines, whole((height, width)))):
                return lines / [*overview_steps(images[index].shape), 1]
        return None

    return list(map(border, range(len(images))))


def inside(border: Border, region: Region) -> NDArray[np.bool_]:
    rows, columns = (np.arange(span.start, span.stop, dtype=np.float32) for span in region)
    return np.logical_and.reduce([a * rows[:, None] + c < -b * columns for a, b, c in border])


def _outline(contrast: NDArray[Any]) -> Border | None:
    """Return the lines that bound all that differs from the border, if they make such a border."""
    is_content = contrast > max(2 * _STEP, np.median(contrast[::8, ::8]) / 5)  # Over JPEG's ringing
    rows = np.flatnonzero(is_content.any(axis=1))
    ends = (
        is_content[rows].argmax(axis=1),
        (is_content.shape[1] - 1 - is_content[rows, ::-1].argmax(axis=1)),
    )
    area = np.sum(ends[1] - ends[0] + 1) / contrast.size
    if not _LEAST_CONTENT < area < 1:
        return None
    from scipy.spatial import ConvexHull

    hull = ConvexHull(np.column_stack([np.tile(rows, 2), np.concatenate(ends)]))
    lines = []
    for (start, end), line in zip(hull.points[hull.simplices], hull.equations, strict=True):
        length = round(float(np.hypot(*(end - start))))
        if length < min(contrast.shape) / 8:
            continue
        beyond = _along(contrast, start, end, line[:2] * 1.5, length)
        if (
            len(beyond) > length / 2
            and np.mean(_along(contrast, start, end, line[:2] * -2.5, length) > _STEP) > 0.9
            and np.median(beyond) <= _FLAT
        ):
            lines.append(line + np.array([0, 0, 2]))  # Interpolation dims the last pixels.
    # Noise may break one side into several lines.
    directions = {round(np.degrees(np.arctan2(a, b)) / 10) for a, b, _ in lines}
    if not 0 < len(directions) <= _MAX_LINES:
        return None
    # A dark or blown-out background also meets an object's outline, but lies on inside it.
    kept = inside(border := np.array(lines), whole(contrast.shape))
    return border if np.mean(contrast[kept] <= _FLAT) <= 0.1 else None


def _along(values: NDArray[Any], start: Any, end: Any, offset: Any, count: int) -> NDArray[Any]:
    steps = np.multiply.outer(np.arange(count), (end - start) / (count - 1))
    places = np.rint(steps + start + offset).astype(int)
    return values[*places[((places >= 0) & (places < values.shape)).all(axis=1)].T]
