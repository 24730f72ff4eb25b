"""Giving a fused plane the sources' colour, and the result's range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import kernel
from sparsefuse._threads import over_rows, spans
from sparsefuse.image import Layer, Window, full_window
from sparsefuse.image._luma import BLUE, RED, kernel_input, luma, on_unit_scale, unit_range
from sparsefuse.methods._base import Fusion, Plane
from sparsefuse.transforms._filters import box_mean

WEIGHT_RADIUS = 4
_PIXELS_IN_CACHE = 2**16
_LEAST_CHROMA = np.float32(0.55)
_NONE = np.zeros(0, np.float32)


def restore(
    fusion: Fusion,
    layers: Sequence[Layer],
    windows: Sequence[Window],
    dtype: np.dtype[Any],
    window: Window,
    n_threads: int,
    keeps_hue: bool = False,
) -> NDArray[Any]:
    """Colour follows `fusion.weights` or, without them, the most colourful source at each pixel."""
    coloured = [index for index, layer in enumerate(layers) if layer.has_colour]
    out = np.empty(fusion.plane.shape + (3,) * bool(coloured), dtype)

    def convert(band: slice) -> None:
        values = np.clip(fusion.plane[band], 0, 1)
        if coloured:
            chroma = np.zeros((3, values.size), np.float32)
            weights = None if fusion.weights is None else _where_valid(fusion.weights, layers, band)
            for index in coloured:
                pixels, opacity = layers[index]
                shares = _NONE if weights is None else weights[index].ravel()
                fading = _NONE if weights is not None or opacity is None else opacity[band].ravel()
                _add_chroma(*kernel_input(pixels[band], windows[index]), fading, shares, chroma)
            plane, values = values, np.empty((*values.shape, 3), np.float32)
            _colourise(
                plane.reshape(-1), chroma, _LEAST_CHROMA * np.float32(keeps_hue), values.reshape(-1)
            )
        out[band] = in_range(values, dtype, window)

    over_rows(convert, fusion.plane.shape, n_threads)
    return out


def interleaved(channels: Plane, dtype: np.dtype[Any], window: Window) -> NDArray[Any]:
    """From planes on the scale 0 to 1 to pixels in `window`."""
    out = np.empty((*channels.shape[1:], len(channels)), dtype)
    for rows in spans(len(out), -(-_PIXELS_IN_CACHE // out.shape[1])):
        for at, values in enumerate(in_range(channels[:, rows].clip(0, 1), dtype, window)):
            out[rows, :, at] = values
    return out


def in_range(values: NDArray[np.float32], dtype: np.dtype[Any], window: Window) -> NDArray[Any]:
    """From the scale 0 to 1 to `window`, ready to be cast to `dtype`. It overwrites `values`."""
    values = values.astype(np.promote_types(dtype, np.float32), copy=False)
    values *= window.high - window.low
    if window.low:
        values += window.low
    if dtype.kind == "f":
        return values
    np.rint(values, out=values)
    limits = full_window(dtype)  # A given range may exceed the dtype's.
    return values if window == limits else np.clip(values, *limits, out=values)


def colourised(layer: Layer, window: Window, colours: NDArray[np.float32]) -> Layer:
    plane, some = luma(layer.pixels, window), np.atleast_3d(layer.pixels[::4, ::4])
    if np.ptp(unit_range(some, window), axis=2).mean() > 0.02:
        raise OptionError(
            "colormap is for a scalar first source, but that one is already in colour"
        )
    return layer._replace(pixels=colours[np.rint(plane * (len(colours) - 1)).astype(np.uint8)])


def without_highlights(layer: Layer, window: Window) -> Layer:
    """A pixel's hue is wrong once any channel clips."""
    peak = unit_range(np.maximum.reduce(list(np.moveaxis(layer.pixels, 2, 0))), window)
    trust = np.clip(10 * (0.98 - peak), 1e-6, 1) ** 2
    return layer._replace(opacity=trust if layer.opacity is None else trust * layer.opacity)


def _where_valid(
    weights: NDArray[np.float32], layers: Sequence[Layer], band: slice
) -> NDArray[np.float32]:
    if all(layer.opacity is None for layer in layers):
        return weights[:, band]
    valid = weights[:, band] + np.float32(1e-6)
    for each, layer in zip(valid, layers, strict=True):
        each *= 1 if layer.opacity is None else layer.opacity[band]
    return valid / np.maximum(valid.sum(axis=0), 1e-30)


def derived_weights(fused: Plane, planes: Sequence[Plane], n_threads: int) -> NDArray[np.float32]:
    """Weigh each source by how closely the fused plane follows it nearby."""
    weights = np.empty((len(planes), *fused.shape), np.float32)
    for plane, weight in zip(planes, weights, strict=True):
        np.reciprocal(
            box_mean(np.square(fused - plane), WEIGHT_RADIUS, n_threads) + 1e-8, out=weight
        )
    weights /= weights.sum(axis=0)
    return weights


@kernel
def _add_chroma(
    rgb: NDArray[Any], low: float, span: float, opacity: Plane, weights: Plane, chroma: Plane
) -> None:
    """Add a source's weighted differences from grey; without weights, keep the larger ones."""
    use_widest_vectors()
    for pixel in range(chroma.shape[1]):
        green = on_unit_scale(rgb[3 * pixel + 1], low, span)
        red = on_unit_scale(rgb[3 * pixel], low, span) - green
        blue = on_unit_scale(rgb[3 * pixel + 2], low, span) - green
        if len(opacity):
            red, blue = red * opacity[pixel], blue * opacity[pixel]
        green = -RED * red - BLUE * blue
        red, blue = red + green, blue + green
        old_red, old_green, old_blue = chroma[0, pixel], chroma[1, pixel], chroma[2, pixel]
        if len(weights):
            kept, weight = np.float32(1), weights[pixel]
        else:
            strength = red * red + green * green + blue * blue
            old_strength = old_red * old_red + old_green * old_green + old_blue * old_blue
            weight = strength / (strength + old_strength + np.float32(1e-20))
            kept = np.float32(1) - weight
        chroma[0, pixel] = kept * old_red + weight * red
        chroma[1, pixel] = kept * old_green + weight * green
        chroma[2, pixel] = kept * old_blue + weight * blue


@kernel
def _colourise(
    plane: NDArray[np.float32], chroma: NDArray[np.float32], least: Any, rgb: NDArray[np.float32]
) -> None:
    """Add chroma to luma. Out of gamut, give up saturation down to the `least` share, then luma."""
    use_widest_vectors()
    one, tiny = np.float32(1), np.float32(1e-20)
    for pixel in range(len(plane)):
        grey, red, green, blue = plane[pixel], chroma[0, pixel], chroma[1, pixel], chroma[2, pixel]
        rise, fall = max(red, green, blue, tiny), max(-red, -green, -blue, tiny)
        grey = min(max(grey, least * fall), one - least * rise)
        share = min(one, (one - grey) / rise, grey / fall)
        rgb[3 * pixel] = min(max(grey + share * red, one - one), one)
        rgb[3 * pixel + 1] = min(max(grey + share * green, one - one), one)
        rgb[3 * pixel + 2] = min(max(grey + share * blue, one - one), one)
