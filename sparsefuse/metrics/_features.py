"""Feature mutual information (Haghighat and Razian, 2014), and the features that it compares."""

import functools
from importlib import resources

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sparsefuse._threads import map_blocks, spans
from sparsefuse.metrics._base import Doubles, Request, sum_over_bands
from sparsefuse.metrics._mutual import sum_window_scores
from sparsefuse.transforms._filters import correlate_axis


def fmi(request: Request) -> dict[str, float]:
    extractors = {"fmi_pixel": _edge_map, "fmi_dct": _cosines, "fmi_w": _wavelets}
    scores = {}
    for name in extractors.keys() & request.names:
        features = np.array(
            list(map_blocks(extractors[name], list(request.images), request.n_threads))
        )
        total = sum_over_bands(sum_window_scores, features, 3, request.n_threads)
        scores[name] = float(total) / features[1:, 2:, 2:].size
    return scores


def _cosines(image: NDArray[np.uint8]) -> Doubles:
    return fft.dctn(image / 255, norm="ortho", overwrite_x=True)


def _wavelets(image: NDArray[np.uint8]) -> Doubles:
    """One level of the discrete Meyer transform, tiled and mapped onto 0 to 1."""
    low = _meyer_taps()
    high = low[::-1] * np.resize([-1, 1], len(low))

    def split(rows: Doubles) -> list[Doubles]:
        padded = np.pad(rows, [(len(low) - 2, len(low) - 1), (0, 0)], "symmetric")
        # Strips of columns keep the rows under the long filter in cache.
        strips = [padded[:, columns].copy() for columns in spans(padded.shape[1], 264)]
        return [
            np.hstack([correlate_axis(strip, taps[::-1], 0, 2) for strip in strips])
            for taps in (low, high)
        ]

    bands = np.block([split(half.T) for half in split(image.T / 255)])
    bands -= bands.min()
    return bands / bands.max() if bands.any() else np.ones_like(bands)


@functools.cache
def _meyer_taps() -> Doubles:
    with resources.files("sparsefuse").joinpath("data/dmey_lowpass.txt").open() as file:
        return np.loadtxt(file)


def _edge_map(image: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """MATLAB's thinned Sobel edges. Ties depend on the order of these sums."""
    padded = np.pad(image, 1, "edge") / 255

    def slope(x: Doubles) -> Doubles:
        left, right = x[:, :-2], x[:, 2:]
        total = left[:-2] + 2 * left[1:-1] + left[2:] - right[:-2] - 2 * right[1:-1] - right[2:]
        return np.abs(total) / 8

    across, down = slope(padded), slope(padded.T).T
    energy = across * across + down * down
    around, slack = np.pad(energy, 1, constant_values=-1), 100 * 2.0**-52
    peaks = (across >= down - slack) & (energy >= around[1:-1, :-2]) & (energy > around[1:-1, 2:])
    peaks |= (down >= across - slack) & (energy >= around[:-2, 1:-1]) & (energy > around[2:, 1:-1])
    return peaks & (energy > 4 * energy.mean())
