"""Keeping a sequence from flickering: ranges that drift, and a still background that stays so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.jit import inlined, kernel
from sparsefuse.fusion._survey import Survey
from sparsefuse.image import Window
from sparsefuse.methods._base import Composite, Fusion, Plane
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._pyramid import expand, reduce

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

    def limited(self, planes: Sequence[Plane], fusion: Fusion | Composite) -> Fusion | Composite:
        plane, weights = (fusion.luma(), None) if isinstance(fusion, Composite) else fusion
        fused, is_first = np.clip(plane, 0, 1), self._last is None
        if self._last is None:
            self._allowed_means, self._allowed_pixels = np.zeros((2, *plane.shape), np.float32)
        else:
            last_planes, last_fused = self._last
            changes = [now - last for now, last in zip(planes, last_planes, strict=True)]
            # Noise would excuse much at any one pixel, so local means are held back too.
            _allow([box_mean(each, _RADIUS) for each in changes], self._allowed_means)
            _allow(changes, self._allowed_pixels)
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
        held = np.empty_like(change)
        planes = change, box_mean(change, _RADIUS), self._allowed_means, self._allowed_pixels, held
        _hold(*(each.reshape(-1) for each in planes))
        return held


def _allow(causes: Sequence[Plane], allowed: Plane) -> None:
    """Update the change that the sources' recent changes nearby would explain."""
    motion, *others = (np.abs(each, out=each) for each in causes)
    for each in others:
        motion += each
    _remember(*(each.reshape(-1) for each in (motion, box_mean(motion, _RADIUS), allowed)))


@kernel
def _remember(motion: Plane, nearby: Plane, allowed: Plane) -> None:
    for at in range(len(allowed)):
        recent = max(np.float32(_MEMORY) * allowed[at], np.float32(_MAX_UNPROMPTED_CHANGE))
        allowed[at] = max(np.float32(_MAX_GAIN) * max(motion[at], nearby[at]), recent)


@kernel
def _hold(change: Plane, mean: Plane, mean_limits: Plane, limits: Plane, held: Plane) -> None:
    for at in range(len(held)):
        held[at] = _within(change[at] - mean[at] + _within(mean[at], mean_limits[at]), limits[at])


@inlined
def _within(value: Any, limit: Any) -> Any:
    return min(max(value, -limit), limit)


def _continued(values: Plane, weights: Plane) -> Plane:
    """Fill in from ever wider surroundings where weights are under 1; with none, fill in zero."""
    height, width = values.shape
    if min(height, width) <= 2:
        mean = np.mean(values * weights) / (weights.mean() + 0.05)
        return mean + weights * (values - mean)
    totals, shares = (reduce(each, 1) for each in (values * weights, weights))
    wider = _continued(totals / (shares + 1e-6), np.minimum(2 * shares, 1))
    wider = expand(wider, 1, np.empty((height, width), wider.dtype))
    wider += weights * (values - wider)
    return wider
