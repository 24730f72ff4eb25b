"""Metrics from histograms, neighbours' differences and correlations."""

import math

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.jit import kernel
from sparsefuse.metrics._base import FUSED, Doubles, Request, stretch, sum_over_bands


def from_histograms(request: Request) -> dict[str, float]:
    *sources, fused = request.images
    if not {"mi", "q_mi"} & set(request.names):
        sources = sources[:1]
    joints = np.zeros((len(sources), 256, 256), np.int64)
    for source, joint in zip(sources, joints, strict=True):
        _count_pairs(source.reshape(-1), fused.reshape(-1), joint)
    counts = joints[0].sum(axis=0)
    entropy = _entropy(counts)
    sums = np.array([_entropy(joint.sum(axis=1)) + entropy for joint in joints])
    informations = sums - [_entropy(joint) for joint in joints]
    # Q_MI stretches each image first, which renames its levels and so changes no entropy.
    is_defined = "q_mi" in request.names and all(
        stretch(each) is not None for each in request.images
    )
    return {
        "en": entropy,
        "sd": math.sqrt(np.cov(np.arange(256), fweights=counts, ddof=0)),
        "mi": informations.sum(),
        "q_mi": 4 * np.mean(informations / sums) if is_defined else math.nan,
    }


def from_differences(request: Request) -> dict[str, float]:
    def sums(band: Doubles) -> list[float]:
        (image,) = band
        here = image[1:, 1:]
        squares = (here - image[:-1, 1:]) ** 2 + (here - image[1:, :-1]) ** 2
        diagonals = (here - image[:-1, :-1]) ** 2 + (image[1:, :-1] - image[:-1, 1:]) ** 2
        return [squares.sum(), diagonals.sum(), np.sqrt(squares / 2).sum()]

    fused = request.images[FUSED]
    straight, diagonal, gradients = sum_over_bands(sums, fused[np.newaxis], 2, request.n_threads)
    straight += sum(np.sum(np.diff(edge.astype(float)) ** 2) for edge in (fused[0], fused[:, 0]))
    return {
        "sf": math.sqrt(straight / fused.size),
        "sf4": math.sqrt((straight + diagonal / math.sqrt(2)) / fused.size),
        "ag": gradients / fused[1:, 1:].size,
    }


def scd(request: Request) -> dict[str, float]:
    """Aslantas and Bendes (2015)."""

    def sums(band: Doubles) -> Doubles:
        first, second, fused = band.reshape(3, -1)
        pairs = (fused - second, first), (fused - first, second)
        terms = [(x, y, x * x, y * y, x * y) for x, y in pairs]
        return np.array([[term.sum() for term in each] for each in terms])

    count, score = request.images[0].size, 0.0
    for row in sum_over_bands(sums, request.images, 1, request.n_threads):
        x, y, xx, yy, xy = map(int, row)  # Exact, so that a constant difference is seen as one.
        spreads = (count * xx - x * x) * (count * yy - y * y)
        score += (count * xy - x * y) / math.sqrt(spreads) if spreads else math.nan
    return {"scd": score}


def _entropy(counts: NDArray[np.int64]) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(np.sum(shares * np.log2(1 / shares)))


@kernel
def _count_pairs(
    first: NDArray[np.uint8], second: NDArray[np.uint8], joint: NDArray[np.int64]
) -> None:
    for pixel in range(len(first)):
        joint[first[pixel], second[pixel]] += 1
