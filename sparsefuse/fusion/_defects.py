"""What in a raw thermal frame is not the scene: faulty pixels and lines, fill, and telemetry."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region
from sparsefuse.image import Layer, Window
from sparsefuse.transforms._filters import box_mean

TELEMETRY_ROWS = 4  # Cameras put their own numbers in the first or last rows.
_STEPS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T
# In spreads of the neighbours. A lens spills a tenth of any real hot point onto those.
_DEAD, _STUCK = 4, 16
_LEAST_LINE = 16


def are_suspect(values: NDArray[Any], window: Window) -> NDArray[np.bool_]:
    return (values < window.low - window.span / 20) | (values > window.high + window.span)


def mended(layer: Layer, window: Window, region: Region, height: int) -> Layer:
    """Repair what is small, and take the rest for no data. The region is of a frame so high."""
    pixels, rows = _repaired(layer.pixels, window), np.arange(region[0].start, region[0].stop)
    is_lost = pixels < window.low - window.span
    is_at_end = np.minimum(rows, height - 1 - rows) < TELEMETRY_ROWS
    is_lost[is_at_end & (np.diff(is_lost).sum(axis=1) > 2)] = True  # A fill is all of a piece.
    if (is_hot := pixels > window.high + window.span).any():
        for axis in 0, 1:  # A stuck line has one value from end to end.
            is_stuck = is_hot & (pixels == pixels.take([0], axis))
            is_lost |= is_stuck.sum(axis, keepdims=True) >= max(pixels.shape[axis], _LEAST_LINE)
    if not is_lost.any():
        return layer._replace(pixels=pixels)
    opacity = np.float32(1) * ~widened(is_lost) * (1 if layer.opacity is None else layer.opacity)
    pixels[opacity == 0] = window.low
    return Layer(pixels, opacity)


def widened(area: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Add the rim into which resampling blends a fill."""
    return box_mean(area.astype(np.float32), 1) > 0.05


def _repaired(pixels: NDArray[Any], window: Window) -> NDArray[Any]:
    """Give lone pixels and dead lines, well outside the window, their neighbours' median."""
    places = np.array(np.divmod(np.flatnonzero(are_suspect(pixels, window)), pixels.shape[1]))
    last = np.reshape(pixels.shape, (2, 1, 1)) - 1
    around = (last - np.abs(last - np.abs(places[..., np.newaxis] + _STEPS[:, np.newaxis]))).clip(0)
    ranked = np.sort(pixels[*around], axis=1)
    own, low, high = (each.astype(float) for each in (pixels[*places], ranked[:, 3], ranked[:, 6]))
    is_faulty = (own < low - _DEAD * (high - low)) | (own > high + _STUCK * (high - low))
    pixels = pixels.copy()
    pixels[*places[:, is_faulty]] = ranked[is_faulty, 4]
    return pixels
