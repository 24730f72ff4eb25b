"""Keeping a sequence from flickering: ranges that drift, and a still background that stays so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.fusion._survey import Survey
from sparsefuse.image import Window
from sparsefuse.methods._base import Composite, Fusion, Plane
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

# As shares of the range, for each frame. Under one 8-bit level, so that rounding leaves one.
_MAX_DRIFT = 0.25 / 255
_MAX_UNPROMPTED_CHANGE = 0.6 / 255
_STILL = 1.2 / 255
_SLACK = 0.05  # Noise moves the extremes by less.
_RADIUS = 3
_MEMORY = 0.9
"""Of a change, from frame to frame. Without it, an object's halo would stay behind as a trail."""
_MAX_GAIN = 1.5
"""Of any method, from a change in the sources to one in the result."""


def is_dark(survey: Survey) -> bool:
    """Whether an 8-bit camera shows only noise."""
    return bool(survey.extremes.dtype == np.uint8 and np.mean(survey.values() > 12) < 0.001)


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
    moves = np.subtract(target, window) / window.span
    is_shifted = moves.min() > 0.1 or moves.max() < -0.1
    return bool(clipped > 0.9 or is_shifted or (clipped > 0.1 and np.abs(moves).min() > 0.2))


class FlickerLimiter:
    """Lets the result change only slowly where the sources have not changed.

    A hot object would otherwise shift the shading of all within a method's reach, and the least
    change could flip a method's choice between two sources.
    """

    def __init__(self) -> None:
        self._last: tuple[Sequence[Plane], Plane] | None = None
        self._allowed_means: Any = 0
        self._allowed_pixels: Any = 0

    def limited(self, planes: Sequence[Plane], fusion: Fusion | Composite) -> Fusion | Composite:
        plane, weights = (fusion.luma(), None) if isinstance(fusion, Composite) else fusion
        fused, is_first = np.clip(plane, 0, 1), self._last is None
        if self._last is not None:
            last_planes, last_fused = self._last
            changes = [now - last for now, last in zip(planes, last_planes, strict=True)]
            # Noise would excuse much at any one pixel, so local means are held back too.
            means = [box_mean(each, _RADIUS) for each in changes]
            self._allowed_means = _allowance(means, self._allowed_means)
            self._allowed_pixels = _allowance(changes, self._allowed_pixels)
            change = fused - last_fused
            # What is held back goes on across a moving object, whose path would else be outlined.
            stillness = np.clip(2 - self._allowed_means / _STILL, 0, 1)
            is_camera_still = np.clip(4 * stillness.mean() - 2, 0, 1)
            if is_camera_still:
                change += is_camera_still * _continued(self._held(change) - change, stillness)
            fused = last_fused + self._held(change)
        self._last = planes, fused
        if isinstance(fusion, Composite):
            return fusion._replace(channels=fusion.channels + (fused - plane))
        return Fusion(plane if is_first else fused, weights)

    def _held(self, change: Plane) -> Plane:
        mean = box_mean(change, _RADIUS)
        change = change - mean + _within(mean, self._allowed_means)
        return _within(change, self._allowed_pixels)


def _allowance(causes: Sequence[Plane], earlier: Plane) -> Plane:
    """Return the change that the sources' recent changes nearby would explain."""
    motion = _MAX_GAIN * np.asarray(sum(map(np.abs, causes)))
    recent = np.maximum(_MEMORY * earlier, _MAX_UNPROMPTED_CHANGE, dtype=np.float32)
    return np.maximum(np.maximum(motion, box_mean(motion, _RADIUS)), recent)


def _within(values: Plane, limits: Plane) -> Plane:
    return np.minimum(np.maximum(values, -limits), limits)


def _continued(values: Plane, weights: Plane) -> Plane:
    """Fill in from ever wider surroundings where weights are under 1; with none, fill in zero."""
    height, width = values.shape
    if min(height, width) <= 2:
        mean = np.mean(values * weights) / (weights.mean() + 0.05)
        return mean + weights * (values - mean)
    totals, shares = (reduce(even_sided(each), 1) for each in (values * weights, weights))
    wider = _continued(totals / (shares + 1e-6), np.minimum(2 * shares, 1))
    wider = expand(wider, 1)[:height, :width]
    return wider + weights * (values - wider)
