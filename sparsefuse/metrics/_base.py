"""What the metrics share: their input, work in bands, and windowed moments."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, spans
from sparsefuse.transforms._filters import correlate

Doubles = NDArray[np.float64]
FUSED = -1
"""The fused image's index. The sources come before it."""

_PIXELS_PER_BAND = 2**15


class Request(NamedTuple):
    """One call to a family of metrics, which computes those of `names` that are its own."""

    images: NDArray[np.uint8]  # (n_sources + 1, height, width)
    names: Collection[str]
    n_threads: int

    @property
    def sources(self) -> NDArray[np.uint8]:
        return self.images[:FUSED]

    @property
    def fused(self) -> NDArray[np.uint8]:
        return self.images[FUSED]


def sum_over_bands(
    function: Callable[[Doubles], ArrayLike], images: NDArray[Any], window: int, n_threads: int
) -> Doubles:
    """Add up `function` over cache-sized bands, which hold each `window` of rows once."""
    n_rows = max(_PIXELS_PER_BAND // images.shape[2], 2 * window)

    def evaluate(rows: slice) -> Doubles:
        with np.errstate(all="ignore"):  # An undefined score is NaN.
            band = images[:, rows.start : rows.stop + window - 1].astype(np.float64)
            return np.asarray(function(band), np.float64)

    bands = spans(images.shape[1] - window + 1, n_rows)
    return np.sum(
        list(track(map_blocks(evaluate, bands, n_threads), "Measuring", len(bands))), axis=0
    )


def pad(images: NDArray[Any], width: int, mode: Any) -> NDArray[Any]:
    return np.pad(images, [(0, 0), (width, width), (width, width)], mode)


def stretch(image: NDArray[np.uint8]) -> NDArray[np.uint8] | None:
    """Spread the levels over 0 to 255, rounding halves up. Of flat images, only black works."""
    low, high = int(image.min()), int(image.max())
    if low == high:
        return None if low else image
    levels = np.floor((np.arange(256) - low) / (high - low) * 255 + 0.5)
    return np.clip(levels, 0, 255).astype(np.uint8)[image]


class Moments:
    """The images' means and covariances under a separable window, each computed once."""

    def __init__(self, images: Doubles, taps: Doubles) -> None:
        self.images, self.taps = images, taps
        self.means = [correlate(image, taps) for image in images]
        self._covariances: dict[frozenset[int], Doubles] = {}

    def covariance(self, first: int, second: int) -> Doubles:
        key = frozenset((first % len(self.images), second % len(self.images)))
        if key not in self._covariances:
            products = correlate(self.images[first] * self.images[second], self.taps)
            self._covariances[key] = self._centre(products, self.means[first] * self.means[second])
        return self._covariances[key]

    def variance(self, index: int) -> Doubles:
        return self.covariance(index, index)

    def _centre(self, products: Doubles, mean_products: Doubles) -> Doubles:
        return products - mean_products


class ExactScatter(Moments):
    """Sums of products about a square window's plain mean. A flat window's are exactly zero."""

    def __init__(self, images: Doubles, size: int) -> None:
        super().__init__(images, np.ones(size))

    def _centre(self, products: Doubles, mean_products: Doubles) -> Doubles:
        count = len(self.taps) ** 2
        return (products * count - mean_products) / count
