"""Keeping a sequence from flickering: ranges that drift, and a still background that stays so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._range import Window
from sparsefuse.transforms._filters import box_mean

# As shares of the range, for each frame. Under one 8-bit level, so that rounding leaves one.
_MAX_DRIFT = 0.25 / 255
_MAX_UNPROMPTED_CHANGE = 0.6 / 255
_SLACK = 0.05  # Noise moves the extremes by less.
_RADIUS = 3
_MEMORY = 0.8
"""Of a change, from frame to frame. Without it, an object's halo would stay behind as a trail."""
_MAX_GAIN = 2
"""Of any method, from a change in the sources to one in the result."""


def drifted(window: Window, target: Window) -> Window:
    span = window.high - window.low
    gaps = np.subtract(target, window)
    steps = np.sign(gaps) * np.clip(np.abs(gaps) - _SLACK * span, 0, _MAX_DRIFT * span)
    low, high = (window + steps).tolist()
    return Window(low, high)


def has_lost_sight(window: Window, target: Window, values: NDArray[Any]) -> bool:
    """Whether the scene has left the window, as after a cut, a shutter or a recalibration.

    A hot object moves only one end of the scene's range. These move both.
    """
    clipped = np.mean((values < window.low) | (values > window.high))
    least_move = np.abs(np.subtract(target, window)).min() / (window.high - window.low)
    return bool(clipped > 0.9 or (clipped > 0.1 and least_move > 0.2))


class Damper:
    """Lets the result change only slowly where the sources have not changed.

    A hot object would otherwise shift the shading of all within a method's reach, and the least
    change could flip a method's choice between two sources.
    """

    def __init__(self) -> None:
        self._last: tuple[Sequence[Plane], Plane] | None = None
        self._of_means, self._of_pixels = _Allowance(), _Allowance()

    def damped(self, planes: Sequence[Plane], fused: Plane) -> Plane:
        fused = np.clip(fused, 0, 1)
        if self._last is not None:
            last_planes, last_fused = self._last
            changes = [now - last for now, last in zip(planes, last_planes, strict=True)]
            change = fused - last_fused
            # Noise would excuse much at any one pixel, so local means are held back too.
            means = [box_mean(each, _RADIUS) for each in changes]
            change -= self._of_means.excess(box_mean(change, _RADIUS), means)
            change -= self._of_pixels.excess(change, changes)
            fused = last_fused + change
        self._last = planes, fused
        return fused


class _Allowance:
    def __init__(self) -> None:
        self._motion: Any = 0

    def excess(self, change: Plane, causes: Sequence[Plane]) -> Plane:
        """Return the part of `change` that the sources' recent changes nearby do not explain."""
        motion = np.asarray(sum(map(np.abs, causes)))
        self._motion = np.maximum(
            np.maximum(motion, box_mean(motion, _RADIUS)), _MEMORY * self._motion
        )
        allowed = np.maximum(_MAX_GAIN * self._motion, _MAX_UNPROMPTED_CHANGE)
        return change - np.minimum(np.maximum(change, -allowed), allowed)
