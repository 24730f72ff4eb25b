"""One pass over the sources, for what their task, range and gaps depend on."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Grid, Region, mosaic, picked
from sparsefuse.fusion._runner import Runner
from sparsefuse.image import Image, Layer

_OVERVIEW_SIDE = 256  # And up to twice that
_OVERVIEWS_OF_A_SCAN = 64
_BLOCK = 1024, 8192
_PIXELS_WORTH_A_THREAD = 2**21


class Survey(NamedTuple):
    overview: Layer
    """Every so many pixels, with an opacity if there is a gap anywhere. Slices lie end to end."""
    extremes: NDArray[Any]
    """The lowest and highest values of all, if there is any data."""
    is_radiometric: bool = False
    """Whether the file says that its values are measurements, whatever they look like."""
    coldest: float | None = None
    """The lowest value that can be trusted."""

    def values(self) -> NDArray[Any]:
        """Return a sample of the data that spans all of it."""
        pixels, opacity = self.overview
        sample = pixels if opacity is None else pixels[opacity > 0]
        values = np.concatenate([sample.reshape(-1), self.extremes])
        return values if len(values) else np.zeros(1, pixels.dtype)

    def chroma(self) -> float:
        """Return the root mean square of the colours' differences from grey."""
        some = np.moveaxis(np.atleast_3d(self.overview.pixels[::7, ::7]), 2, 0)
        return float(np.sqrt(some.astype(np.float64, order="C").var(axis=0).mean()))

    def supported(self, rows: slice = np.s_[:]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each 2 x 2 block's highest and lowest value, among which no lone pixel is."""
        pixels, opacity = self.overview.cropped((rows, np.s_[:]))
        if min(pixels.shape[:2]) >= 8:
            highest, lowest = (_pooled(pixels, each) for each in (np.maximum, np.minimum))
            is_whole = ... if opacity is None else _pooled(opacity, np.minimum) > 0
            if highest[is_whole].size:
                return highest[is_whole].ravel(), lowest[is_whole].ravel()
        return self.values(), self.values()

    def supported_extremes(self, rows: slice = np.s_[:]) -> tuple[float, float]:
        lows, highs = self.supported(rows)
        return min(float(lows.min()), float(highs.max())), float(highs.max())


def _pooled(values: NDArray[Any], choose: np.ufunc) -> NDArray[Any]:
    values = choose(values[1:], values[:-1])
    return choose(values[:, 1:], values[:, :-1])


def overview_steps(shape: tuple[int, int]) -> tuple[int, int]:
    return max(shape[0] // _OVERVIEW_SIDE, 1), max(shape[1] // _OVERVIEW_SIDE, 1)


def survey(images: Sequence[Image], runner: Runner) -> list[Survey]:
    grids = [Grid.regular(image.shape, _BLOCK) for image in images]
    calls = [
        [
            (runner.part(each, block), block, _thinning(image))
            for each in image.slices()
            for block in grid.regions()
        ]
        for image, grid in zip(images, grids, strict=True)
    ]
    n_workers = sum(math.prod(x.outer_shape + x.shape) for x in images) // _PIXELS_WORTH_A_THREAD
    flat = [call for own in calls for call in own]
    parts = runner.gather(runner.map("Reading", _survey_block, flat, n_workers))[::-1]
    return [
        _joined([parts.pop() for _ in own], grid.n_columns)._replace(
            is_radiometric=image.metadata.thermal_unit is not None, coldest=image.metadata.coldest
        )
        for image, own, grid in zip(images, calls, grids, strict=True)
    ]


def _thinning(image: Image) -> int:
    """Slices share a few overviews' pixels, or all would be held. A scan's peaks need more."""
    share = math.prod(image.outer_shape) / (1 if image.affine is None else _OVERVIEWS_OF_A_SCAN)
    return math.ceil(math.sqrt(share))


def _survey_block(image: Image, block: Region, thinning: int, n_threads: int) -> Survey:
    pixels, opacity = image.read(block)
    steps = [step * thinning for step in overview_steps(image.shape)]
    picks: Any = tuple(
        slice(-at.start % step, None, step) for at, step in zip(block, steps, strict=True)
    )
    overview = Layer(picked(pixels, picks), None if opacity is None else picked(opacity, picks))
    return Survey(overview, _extremes(pixels if opacity is None or opacity.any() else pixels[:0]))


def _joined(parts: list[Survey], n_columns: int) -> Survey:
    if len(parts) == 1:
        return parts[0]
    layers, opacity = [part.overview for part in parts], None
    if any(layer.opacity is not None for layer in layers):
        opacities = [np.ones(x.shape[:2], np.float32) if y is None else y for x, y in layers]
        opacity = mosaic(opacities, n_columns)
    overview = Layer(mosaic([layer.pixels for layer in layers], n_columns), opacity)
    return Survey(overview, _extremes(np.concatenate([x.extremes for x in parts])))


def _extremes(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([values.min(), values.max()] if values.size else [], values.dtype)
