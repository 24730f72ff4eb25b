"""One pass over the sources, for what their task and range depend on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Grid, Region, mosaic
from sparsefuse.pipeline._layers import Layer, layer_of
from sparsefuse.pipeline._runner import Images, Runner

_OVERVIEW_SIDE = 256  # And up to twice that
_BLOCK = 1024, 8192
_PIXELS_WORTH_A_THREAD = 2**21


class Survey(NamedTuple):
    overview: Layer
    """Every so many pixels."""
    extremes: NDArray[Any]
    """The lowest and highest values of all, if there is any data."""
    has_gaps: bool

    def values(self) -> NDArray[Any]:
        """Return a sample of the data that spans all of it."""
        pixels, opacity = self.overview
        sample = pixels if opacity is None else pixels[opacity > 0]
        values = np.concatenate([sample.reshape(-1), self.extremes])
        return values if len(values) else np.zeros(1, pixels.dtype)

    def continued(self) -> NDArray[Any]:
        """Return the overview, with each gap given the nearest data's value."""
        pixels, opacity = self.overview
        if opacity is None or not opacity.any():
            return pixels
        from scipy.ndimage import distance_transform_edt

        return pixels[tuple(distance_transform_edt(opacity == 0, None, False, True))]


def survey(runner: Runner, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Return a `Survey` of each source."""
    grids = [Grid.regular(shape, _BLOCK) for shape in shapes]
    calls = [
        (runner.views([(index, block)]), index, block, _step(shapes[index]))
        for index, grid in enumerate(grids)
        for block in grid.regions()
    ]
    n_workers = sum(shape[0] * shape[1] for shape in shapes) // _PIXELS_WORTH_A_THREAD
    parts = iter(runner.map("Reading", _survey_block, calls, n_workers))
    return [
        runner.call(_joined, [next(parts) for _ in grid.regions()], grid.n_columns)
        for grid in grids
    ]


def _step(shape: tuple[int, ...]) -> tuple[int, int]:
    return max(shape[0] // _OVERVIEW_SIDE, 1), max(shape[1] // _OVERVIEW_SIDE, 1)


def _survey_block(
    images: Images, index: int, block: Region, steps: tuple[int, int], n_threads: int
) -> Survey:
    pixels, opacity = layer_of(images[index][block])
    picks = tuple(
        slice(-at.start % step, None, step) for at, step in zip(block, steps, strict=True)
    )
    overview = Layer(pixels[picks].copy(), None if opacity is None else opacity[picks].copy())
    has_data = opacity is None or opacity.any()
    return Survey(overview, _extremes(pixels if has_data else pixels[:0]), opacity is not None)


def _joined(parts: list[Survey], n_columns: int) -> Survey:
    if len(parts) == 1:
        return parts[0]

    layers, opacity = [part.overview for part in parts], None
    if has_gaps := any(part.has_gaps for part in parts):
        opacities = [
            np.ones(x.shape[:2], np.float32) if each is None else each for x, each in layers
        ]
        opacity = mosaic(opacities, n_columns)
    overview = Layer(mosaic([layer.pixels for layer in layers], n_columns), opacity)
    return Survey(overview, _extremes(np.concatenate([x.extremes for x in parts])), has_gaps)


def _extremes(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([values.min(), values.max()] if values.size else [], values.dtype)
