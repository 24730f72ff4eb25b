"""Keeping a photograph's strong colours, which heat's brightness would turn pale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._threads import over_rows
from sparsefuse.image import Layer, Window
from sparsefuse.image._luma import kernel_input, luma_of, on_unit_scale
from sparsefuse.methods._base import Plane
from sparsefuse.transforms._filters import box_mean

# Between these a colour comes to count as strong, and not as a tint or a dark area's noise.
_SATURATIONS, _CHROMAS = (
    (np.float32(low), np.float32(high)) for low, high in ((0.2, 0.45), (0.1, 0.22))
)
_WHITE_LEFT_OUT = np.float32(0.85)
_ZERO, _ONE, _TINY = (np.float32(each) for each in (0, 1, 1e-6))


def figure_radius(shape: tuple[int, int]) -> int:
    """About a person's width."""
    return min(min(shape) // 20, 48)


def saturated(
    plane: Plane, photograph: Layer, window: Window, radius: int, n_threads: int
) -> tuple[Plane, Layer]:
    """Brighten strong colours as more light would, until a channel is full, and add little white.

    What is narrower than `radius` keeps its white, or a figure under a red lamp would vanish.
    The photograph comes back with its chroma's gain in place of its opacity.
    """
    white, gains = np.empty((2, *plane.shape), np.float32)

    def measure(rows: slice) -> None:
        flat = (each[rows].reshape(-1) for each in (plane, white, gains))
        _whiteness(*kernel_input(photograph.pixels[rows], window), *flat)

    over_rows(measure, plane.shape, n_threads)
    if photograph.opacity is not None:
        white *= photograph.opacity
        gains *= photograph.opacity
    if white.any():
        plane = plane - np.minimum(white, box_mean(white, radius, n_threads), out=white)
    return plane, photograph._replace(opacity=gains)


@kernel
def _whiteness(
    rgb: NDArray[Any], low: float, span: float, plane: Plane, white: Plane, gains: Plane
) -> None:
    use_widest_vectors()
    for at in range(len(plane)):
        red = on_unit_scale(rgb[3 * at], low, span)
        green = on_unit_scale(rgb[3 * at + 1], low, span)
        blue = on_unit_scale(rgb[3 * at + 2], low, span)
        luma = luma_of(red, green, blue)
        peak, chroma = max(red, green, blue) + _TINY, max(red, green, blue) - min(red, green, blue)
        strength = _ramp(chroma / peak, _SATURATIONS) * _ramp(chroma, _CHROMAS)
        gain = max(min(plane[at] / (luma + _TINY), _ONE / peak), _ONE)
        white[at] = strength * _WHITE_LEFT_OUT * max(plane[at] - gain * luma, _ZERO)
        gains[at] = _ONE + strength * (gain - _ONE)


@inlined
def _ramp(value: Any, ends: tuple[Any, Any]) -> Any:
    return min(max((value - ends[0]) * (_ONE / (ends[1] - ends[0])), _ZERO), _ONE)
