"""Metrics built on structural similarity."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._threads import spans
from sparsefuse.metrics._base import (
    FUSED,
    Doubles,
    ExactScatter,
    Moments,
    Request,
    pad,
    sum_over_bands,
)
from sparsefuse.transforms._filters import gaussian_taps

_TAPS = gaussian_taps(11, 1.5)
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001]) / 0.6305
_EPSILON = 2.0**-52


def ssim(request: Request) -> dict[str, float]:
    """SSIM_a (Wang et al., 2004) and MEF-SSIM (Ma, Zeng and Wang, 2015), on shared windows."""
    images, n_threads = request.images, request.n_threads
    padded = pad(images, 5, "edge")

    def plain(moments: Moments) -> float:
        sources = range(len(images) - 1) if "ssim_a" in request.names else ()
        return sum(_ssim(moments, moments.covariance, s, FUSED, _C1, _C2).sum() for s in sources)

    def sums(part: NDArray[Any], *measures: Callable[[Moments], float]) -> Doubles:
        def measure_all(band: Doubles) -> list[float]:
            moments = Moments(band, _TAPS)
            return [measure(moments) for measure in measures]

        return sum_over_bands(measure_all, part, 11, n_threads)

    if "ms_ssim" not in request.names:
        return {"ssim_a": sums(padded, plain)[0] / images[:FUSED].size}
    inside, finest = sums(images, plain, _mef_ssim)
    # Only SSIM_a has windows that cross the border.
    frame = padded[:, :15], padded[:, -15:], padded[:, 5:-5, :15].mT, padded[:, 5:-5, -15:].mT
    border = sum(sums(strip, plain)[0] for strip in frame)

    half = _halved(images)
    qualities = [finest / images[0, 10:, 10:].size]
    qualities += [
        sums(each, _mef_ssim)[0] / each[0, 10:, 10:].size for each in (half, _halved(half))
    ]
    return {
        "ssim_a": (inside + border) / images[:FUSED].size,
        "ms_ssim": np.prod(np.power(qualities, _SCALE_WEIGHTS)),
    }


def q_y(request: Request) -> dict[str, float]:
    """Yang et al. (2008), with flat windows given exactly zero variance."""

    def total(band: Doubles) -> float:
        moments, scatter = Moments(band, gaussian_taps(7, 1.5)), ExactScatter(band, 7)
        varies = [scatter.variance(index) > 0 for index in range(3)]

        def covariance(first: int, second: int) -> Doubles:
            return moments.covariance(first, second) * (varies[first] & varies[second])

        between, first, second = (
            _ssim(moments, covariance, *pair, 2e-16, 2e-16) for pair in ((0, 1), (0, 2), (1, 2))
        )
        share = np.nan_to_num(covariance(0, 0) / (covariance(0, 0) + covariance(1, 1)), nan=0.5)
        blend = share * first + (1 - share) * second
        return np.where(between >= 0.75, blend, np.maximum(first, second)).sum()

    count = request.images[0, 6:, 6:].size
    return {"q_y": float(sum_over_bands(total, request.images, 7, request.n_threads)) / count}


def _ssim(
    moments: Moments,
    covariance: Callable[[int, int], Doubles],
    first: int,
    second: int,
    c1: float,
    c2: float,
) -> Doubles:
    x, y = moments.means[first], moments.means[second]
    spread = covariance(first, first) + covariance(second, second) + c2
    return (2 * x * y + c1) * (2 * covariance(first, second) + c2) / ((x * x + y * y + c1) * spread)


def _mef_ssim(moments: Moments) -> float:
    """Compare each fused patch with a weighted sum of the sources' patches, by moments alone."""
    scatter = ExactScatter(moments.images[:FUSED], 11)
    sources = range(len(scatter.images))

    def quadratic(weights: Any, of: Moments) -> Doubles:
        total = sum(weights[s] ** 2 * of.variance(s) for s in sources)
        for s, t in itertools.combinations(sources, 2):
            total += 2 * weights[s] * weights[t] * of.covariance(s, t)
        return np.maximum(total, 0)

    norms = np.sqrt([scatter.variance(s) for s in sources])
    together = np.sqrt(quadratic([1] * len(sources), scatter))
    consistency = np.minimum((together + _EPSILON) / (norms.sum(axis=0) + _EPSILON), 1 - _EPSILON)
    powers = np.minimum(np.tan(math.pi / 2 * consistency), 10)
    norms += 0.001
    weights = (np.exp(np.log(norms / 11) * powers) + _EPSILON) / norms
    length = np.sqrt(quadratic(weights, scatter))
    weights *= np.where(length > 0, norms.max(axis=0) / length, 0)
    covariance = sum(weights[s] * moments.covariance(s, FUSED) for s in sources)
    spread = quadratic(weights, moments) + moments.variance(FUSED) + _C2
    return float(np.sum((2 * covariance + _C2) / spread))


def _halved(images: NDArray[Any]) -> NDArray[np.float32]:
    """Average 2 x 2 blocks. Float32 holds the results exactly."""
    out = np.empty((len(images), *(-(-side // 2) for side in images.shape[1:])), np.float32)
    for band in spans(out.shape[1], 256):
        part = images[:, 2 * band.start : 2 * band.stop]
        even = np.pad(part, [(0, 0), (0, part.shape[1] % 2), (0, part.shape[2] % 2)], "edge")
        rows = np.add(even[:, ::2], even[:, 1::2], dtype=np.float32)
        out[:, band] = (rows[..., ::2] + rows[..., 1::2]) / 4
    return out
