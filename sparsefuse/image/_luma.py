"""From pixels to the scale 0 to 1, and to the luma that methods fuse."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._numba.hints import multiply_add, use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._threads import over_rows
from sparsefuse.image._range import Window, full_window

RED, BLUE = np.float32(0.299), np.float32(0.114)  # ITU-R BT.601


def luma(pixels: NDArray[Any], window: Window, n_threads: int = 1) -> NDArray[np.float32]:
    plane = np.empty(pixels.shape[:2], np.float32)

    def convert(band: slice) -> None:
        _luma(*kernel_input(pixels[band], window), plane[band].reshape(-1))

    over_rows(convert, plane.shape, n_threads)
    return plane


def unit_range(pixels: NDArray[Any], window: Window) -> NDArray[np.float32]:
    values = pixels.astype(np.promote_types(pixels.dtype, np.float32), order="C")
    if window.low:
        values -= window.low
    values /= window.high - window.low
    if pixels.dtype.kind == "f" or window != full_window(pixels.dtype):
        np.clip(values, 0, 1, out=values)
    return values.astype(np.float32, copy=False)


def kernel_input(pixels: NDArray[Any], window: Window) -> tuple[NDArray[Any], Any, Any]:
    """Return flat values, and their window's start and span, in one of three compiled types."""
    if pixels.dtype not in (np.uint8, np.uint16, np.float32) or not 1e-30 < window.span < 1e30:
        pixels, window = unit_range(pixels, window), Window(0, 1)
    values = _checks.kernel_array(pixels, pixels.dtype).reshape(-1)
    return values, np.float32(window.low), np.float32(window.high - window.low)


@inlined
def on_unit_scale(value: Any, low: Any, span: Any) -> Any:
    """Divide by a product and its correction, which round alike and take half the time."""
    value, inverse = min(max(np.float32(value) - low, np.float32(0)), span), np.float32(1) / span
    rough = value * inverse
    return multiply_add(multiply_add(-rough, span, value), inverse, rough)


@inlined
def luma_of(red: Any, green: Any, blue: Any) -> Any:
    return green + RED * (red - green) + BLUE * (blue - green)  # Exact for greys


@kernel
def _luma(values: NDArray[Any], low: float, span: float, plane: NDArray[np.float32]) -> None:
    use_widest_vectors()
    if len(values) == len(plane):
        for pixel in range(len(plane)):
            plane[pixel] = on_unit_scale(values[pixel], low, span)
        return
    for pixel in range(len(plane)):
        red = on_unit_scale(values[3 * pixel], low, span)
        green = on_unit_scale(values[3 * pixel + 1], low, span)
        blue = on_unit_scale(values[3 * pixel + 2], low, span)
        plane[pixel] = luma_of(red, green, blue)
