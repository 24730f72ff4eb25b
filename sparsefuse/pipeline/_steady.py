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
_MAX_CLIPPED_SHARE = 0.9
_RADIUS = 3
_MAX_GAIN = 2
"""Of any method, from a change in the sources to one in the result."""


def drifted(window: Window, target: Window) -> Window:
    span = window.high - window.low
    gaps = np.subtract(target, window)
    steps = np.sign(gaps) * np.clip(np.abs(gaps) - _SLACK * span, 0, _MAX_DRIFT * span)
    low, high = (window + steps).tolist()
    return Window(low, high)


def has_lost_sight(window: Window, values: NDArray[Any]) -> bool:
    """Whether the scene has left the window, as after a cut or a camera's recalibration."""
    return bool(np.mean((values < window.low) | (values > window.high)) > _MAX_CLIPPED_SHARE)


class Damper:
    """Lets the result change only slowly where the sources have not changed.

    A hot object would otherwise shift the shading of all within a method's reach, and the least
    change could flip a method's choice between two sources.
    """

    def __init__(self) -> None:
        self._last: tuple[Sequence[Plane], Plane] | None = None

    def damped(self, planes: Sequence[Plane], fused: Plane) -> Plane:
        fused = np.clip(fused, 0, 1)
        if self._last is not None:
            last_planes, last_fused = self._last
            changes = [now - last for now, last in zip(planes, last_planes, strict=True)]
            change = fused - last_fused
            # Noise would excuse much at any one pixel, so local means are held back too.
            means = [box_mean(each, _RADIUS) for each in changes]
            change -= _excess(box_mean(change, _RADIUS), means)
            change -= _excess(change, changes)
            fused = last_fused + change
        self._last = planes, fused
        return fused


def _excess(change: Plane, causes: Sequence[Plane]) -> Plane:
    """Return the part of `change` that the sources' changes nearby cannot account for."""
    motion = np.asarray(sum(map(np.abs, causes)))
    allowed = _MAX_GAIN * np.maximum(motion, box_mean(motion, _RADIUS))
    np.maximum(allowed, _MAX_UNPROMPTED_CHANGE, out=allowed)
    return change - np.minimum(np.maximum(change, -allowed), allowed)
