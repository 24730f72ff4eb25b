"""An overlay's scale, in a strip beside the picture so that it hides nothing."""

from typing import Any

import numpy as np
import PIL.Image
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from sparsefuse._regions import Grid
from sparsefuse.fusion._scene import Scene
from sparsefuse.image import Image, LazyRaster, Raster, Window, full_window
from sparsefuse.image._image import COUNTS
from sparsefuse.image._rasters import patchwork
from sparsefuse.io._sheets import FONT
from sparsefuse.methods._overlay import Overlay

_PAPER, _INK, _UNUSED = "white", "black", 0.8
_LEAST_TEXT, _LARGEST_TEXT, _LINES = 9, 96, 30
_WIDTH = 8  # In text heights. It is fixed, so that a sequence's frames are of one size.


def with_colorbar(result: Image, scene: Scene, overlay: Overlay) -> Image:
    if result.outer_axes:  # A scan's one slice, whose place in space a strip would falsify
        result = result.slices()[0].replace(affine=None)
    height, thermal = result.shape[0], scene.images[scene.mapped]
    is_raw = thermal.dtype.kind in "iu" and thermal.dtype.itemsize > 1
    unit = (
        (thermal.metadata.thermal_unit or COUNTS * is_raw) if overlay.unit is None else overlay.unit
    )
    drawn = _strip(overlay, scene.windows[scene.mapped], unit, height).convert(result.roles)
    strip = np.asarray(drawn) * (full_window(result.dtype).high / 255)
    if result.dtype == bool:  # `fuse` gets a masked array's mask as a result of its own.
        strip[:] = 0
    pixels = _beside(result.pixels, strip.astype(result.dtype))
    mask = None if result.mask is None else _beside(result.mask, np.zeros(strip.shape, bool))
    return result.replace(pixels=pixels, mask=mask)


def _beside(left: Raster, right: NDArray[Any]) -> Raster:
    if not isinstance(left, LazyRaster):
        return np.concatenate([left, right], axis=1)  # Dask's stays lazy.
    height, width, n_samples = left.shape
    grid = Grid([0, height], [0, width, total := width + right.shape[1]])
    return patchwork(grid, lambda at: right if at else left, (height, total, n_samples), left.dtype)


def _strip(overlay: Overlay, window: Window, unit: str, height: int) -> PIL.Image.Image:
    size = min(max(height // _LINES, _LEAST_TEXT), _LARGEST_TEXT)
    strip = PIL.Image.new("RGB", (_WIDTH * size, height), _PAPER)
    margin = min(size, height // 8)
    top, bottom = 5 * margin // 2, min(height - 1 - margin, 2 * _LINES * size)
    left, right = size, 5 * size // 2
    shares = np.linspace(1, 0, bottom - top + 1)
    colours = overlay.coloured(shares)
    colours[~overlay.shows(window.low + shares * window.span)] = _UNUSED
    bar = np.rint(255 * colours).astype(np.uint8)[:, np.newaxis].repeat(right - left, axis=1)
    strip.paste(PIL.Image.fromarray(bar), (left, top))
    draw, font = ImageDraw.Draw(strip), ImageFont.truetype(FONT, size)
    draw.rectangle((left - 1, top - 1, right, bottom + 1), outline=_INK)
    draw.text((left, margin), unit, _INK, font, "lm")
    rows: list[int] = []
    for value, label in _labels(overlay, window, max((bottom - top) // (3 * size), 1)):
        row = round(bottom + (top - bottom) * (value - window.low) / window.span)
        if all(abs(row - other) > 1.2 * size for other in rows):
            rows.append(row)
            draw.line((right, row, right + size // 4, row), _INK, max(size // 16, 1))
            draw.text((right + 3 * size // 4, row), label, _INK, font, "lm")
    return strip


def _labels(overlay: Overlay, window: Window, count: int) -> list[tuple[float, str]]:
    """The first matter most: the thresholds, the ends, and then round numbers."""
    decimals = max(2 - int(np.floor(np.log10(window.span))), 0)
    ticks = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(*window)
    labels = [
        (x, f"{x:z.4g}" if abs(x) < 1e4 else f"{x:.0f}")
        for x in (overlay.above, overlay.below)
        if x is not None
    ]
    labels += [(x, f"{x:z.{decimals}f}") for x in (*window, *ticks)]
    return [
        (x, y.replace("-", "\N{MINUS SIGN}")) for x, y in labels if window.low <= x <= window.high
    ]
