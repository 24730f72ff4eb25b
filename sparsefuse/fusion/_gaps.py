"""Where sources have no data: hiding it from methods, and marking it in the result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region
from sparsefuse._tasks import Task
from sparsefuse.image import Layer, Window, full_window
from sparsefuse.methods._base import Plane
from sparsefuse.transforms._filters import box_mean

MAX_FADE = 128
_FULL_SHARE = np.float32(1) + np.float32(1e-3)  # What `fading` gives data far from any gap


def fade_radius(task: Task, shape: tuple[int, int]) -> int:
    """Within a stack the neighbours look the same, so a short fade is enough."""
    return 4 if task.same_sensor else min(max(min(shape) // 25, 4), MAX_FADE)


def continuation(overview: Layer) -> NDArray[Any] | None:
    """Give each gap the nearest data's value."""
    pixels, opacity = overview
    if opacity is None or not opacity.any():
        return None if opacity is None else pixels
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(opacity == 0, None, False, True)
    return pixels.reshape(-1, *pixels.shape[2:]).take(rows * pixels.shape[1] + columns, axis=0)


def fill_from(small: Any, layer: Layer, region: Region, shape: tuple[int, int]) -> None:
    """Fill a layer's gaps from a small picture of the whole image, which has that `shape`."""
    rows, columns = (
        np.arange(span.start, span.stop) * length // side
        for span, length, side in zip(region, small.shape, shape, strict=False)
    )
    y, x = np.divmod(np.flatnonzero(layer.opacity == 0), len(columns))
    layer.pixels[y, x] = small[rows[y], columns[x]]


class Fading(NamedTuple):
    """A plane near its gaps. Small holes, such as dead pixels, are filled from around them."""

    plane: Plane
    weight: Any
    """Falls to 0 on the way into a larger gap."""
    share: Any
    """In the backdrop."""

    def over(self, backdrop: Plane) -> Plane:
        return self.plane + (1 - self.weight) * (backdrop - self.plane)


def fading(plane: Plane, opacity: Plane | None, radius: int) -> Fading:
    if opacity is None or opacity.min() == 1:
        return Fading(plane, 1, _FULL_SHARE)
    nearby = box_mean(opacity, radius)
    surroundings = box_mean(plane * opacity, radius) / np.maximum(nearby, 1e-6)
    ramp = np.clip(2.5 * nearby - 1.4, 0, 1)
    weight = ramp * ramp * (3 - 2 * ramp)
    own = plane + (opacity == 0) * np.minimum(2 * nearby, 1) * (surroundings.clip(0, 1) - plane)
    return Fading(own, weight, weight + 1e-3 * opacity + 1e-9 * nearby)


def backdrop(sources: Iterable[Fading]) -> Plane:
    """Return the mean of the sources that have data."""
    total: Any = 0
    shares: Any = 0
    for plane, _, share in sources:
        total, shares = total + plane * share, shares + share
    return total / np.maximum(shares, np.float32(1e-20))


def where_both_see(fused: Plane, first: Fading, second: Fading) -> Plane:
    """Fade from a pair's fusion to whichever source goes on alone."""
    (a, in_a, _), (b, in_b, _) = first, second
    with_a = a + in_b * (fused - a)
    without_a = b + (1 - in_b) * (backdrop([first, second]) - b)
    return without_a + in_a * (with_a - without_a)


def seen_by_any(layers: Iterable[Layer]) -> Any:
    """Return the largest opacity at each pixel, or 1 if it is that everywhere."""
    largest: Any = 0
    for _, opacity in layers:
        if opacity is None:
            return 1.0
        largest = np.maximum(largest, opacity)
    return largest


def with_gaps(
    fused: NDArray[Any], opacity: Any, window: Window, opaque: float | None
) -> NDArray[Any]:
    """Where no source has data, the result is black and transparent, or NaN, as they were.

    With `opaque`, it gains an alpha channel of that scale.
    """
    is_float, limits = fused.dtype.kind == "f", full_window(fused.dtype)
    black = window.low if is_float else np.clip(window.low, *limits)
    fused[opacity == 0] = np.nan if is_float and opaque is None else black
    if opaque is None:
        return fused
    alpha = np.broadcast_to(opacity * opaque, fused.shape[:2])
    return np.dstack([fused, (alpha if is_float else np.rint(alpha)).astype(fused.dtype)])
