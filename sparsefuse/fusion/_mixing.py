"""Mixing the sources' own pixels, one source at a time, and none that has no share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.jit import kernel
from sparsefuse._regions import Region, shape_of
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Layer, Window
from sparsefuse.image._luma import kernel_input, on_unit_scale
from sparsefuse.methods._base import Plane, Selection

_MIN_COVER = 0.01


def mix(selection: Selection, tile: Tile) -> tuple[Plane, Any]:
    """Return the mixture on the scale 0 to 1, and the largest opacity of any source."""
    core, windows, is_colour = tile.job.core, tile.scene.windows, tile.scene.has_colour
    chosen = _Sum(core, is_colour)
    for index, weight in enumerate(selection.weights):
        if weight is not None:
            chosen.add(tile.layer(index, core), windows[index], weight[core])
    if chosen.lost is None:
        return chosen.total, 1.0
    # Where the chosen sources have no data, the mean of the others stands in.
    cover, everything = 1 - chosen.lost, _Sum(core, is_colour)
    opacity = np.zeros_like(cover)
    for index, window in enumerate(windows):
        everything.add(layer := tile.layer(index, core), window, np.ones_like(cover))
        np.maximum(opacity, 1 if layer.opacity is None else layer.opacity, out=opacity)
    n_seen = len(windows) - (0 if everything.lost is None else everything.lost)
    shortfall = np.maximum(_MIN_COVER - cover, 0)
    per_pixel = np.s_[..., np.newaxis] if is_colour else np.s_[...]
    chosen.total += everything.total * (shortfall / np.maximum(n_seen, 1e-6))[per_pixel]
    return chosen.total / (cover + shortfall)[per_pixel], opacity


class _Sum:
    def __init__(self, region: Region, is_colour: bool) -> None:
        self.total = np.zeros(shape_of(region) + (3,) * is_colour, np.float32)
        self.lost: Any = None
        """The weight that fell on gaps."""

    def add(self, layer: Layer, window: Window, weight: Plane) -> None:
        pixels = layer.pixels
        if layer.opacity is not None and (lost := weight * (1 - layer.opacity)).any():
            self.lost = lost if self.lost is None else self.lost + lost
            weight = weight * layer.opacity
        if pixels.ndim < self.total.ndim:
            pixels = pixels[..., np.newaxis].repeat(3, axis=2)
        weights = np.ascontiguousarray(weight).reshape(-1)
        _add_weighted(*kernel_input(pixels, window), weights, self.total.reshape(-1))


@kernel
def _add_weighted(
    values: NDArray[Any], low: float, span: float, weights: Plane, total: Plane
) -> None:
    if len(values) == len(weights):
        for at in range(len(weights)):
            total[at] += weights[at] * on_unit_scale(values[at], low, span)
        return
    for pixel in range(len(weights)):
        for channel in range(3):
            at = 3 * pixel + channel
            total[at] += weights[pixel] * on_unit_scale(values[at], low, span)
