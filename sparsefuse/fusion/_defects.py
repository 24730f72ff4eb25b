"""A thermal sensor's dead and stuck pixels, around which a method would ring."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Window

_STEPS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T
# In spreads of the neighbours. A lens spills a tenth of any real hot point onto those.
_DEAD, _STUCK = 4, 16


def are_suspect(values: NDArray[Any], window: Window) -> NDArray[np.bool_]:
    return (values < window.low - window.span / 20) | (values > window.high + window.span)


def repaired(pixels: NDArray[Any], window: Window) -> NDArray[Any]:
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
