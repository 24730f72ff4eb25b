"""From a source's own pixels to the planes that are fused."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.jit import inlined, kernel
from sparsefuse.image import Window
from sparsefuse.image._luma import BLUE, RED, kernel_input, on_unit_scale
from sparsefuse.methods._base import Plane

_ZERO, _ONE, _NEAR_WHITE = (np.float32(each) for each in (0, 1, 0.9))


def matched_planes(pixels: NDArray[Any], window: Window, gains: Plane) -> Plane:
    """With one gain, return the luma; with three, the luma and then red, green and blue."""
    if len(gains) > 1 and pixels.ndim == 2:
        pixels = pixels[..., np.newaxis].repeat(3, axis=2)
    planes = np.empty((4 if len(gains) > 1 else 1, *pixels.shape[:2]), np.float32)
    _fill(*kernel_input(pixels, window), gains, planes.reshape(len(planes), -1))
    return planes


@kernel
def _fill(values: NDArray[Any], low: float, span: float, gains: Plane, planes: Plane) -> None:
    luma, first = planes[0], gains[0]
    if len(planes) == 1:
        for at in range(len(luma)):
            luma[at] = _scaled(on_unit_scale(values[at], low, span), first)
        return
    reds, greens, blues, second, third = planes[1], planes[2], planes[3], gains[1], gains[2]
    for at in range(len(luma)):
        reds[at] = red = _scaled(on_unit_scale(values[3 * at], low, span), first)
        greens[at] = green = _scaled(on_unit_scale(values[3 * at + 1], low, span), second)
        blues[at] = blue = _scaled(on_unit_scale(values[3 * at + 2], low, span), third)
        luma[at] = green + RED * (red - green) + BLUE * (blue - green)


@inlined
def _scaled(value: Any, gain: Any) -> Any:
    """What was clipped stays white."""
    whiteness = max(value - _NEAR_WHITE, _ZERO) / (_ONE - _NEAR_WHITE)
    return min(value * (gain + max(_ONE - gain, _ZERO) * whiteness * whiteness), _ONE)
