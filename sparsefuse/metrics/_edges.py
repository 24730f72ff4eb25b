"""Edge preservation (Xydeas and Petrovic, 2000) and artefacts (Shreyamsha Kumar, 2013)."""

import math

import numpy as np

from sparsefuse.metrics._base import FUSED, Doubles, Request, pad, sum_over_bands


def sobel(padded: Doubles) -> tuple[Doubles, Doubles]:
    """Return both gradients, added in the reference's order: `qabf_li` depends on its rounding."""
    above, level, below = padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :]
    left, middle, right = np.s_[..., :-2], np.s_[..., 1:-1], np.s_[..., 2:]
    across = below[left] + 2 * level[left]
    across += above[left]
    across -= below[right]
    across -= 2 * level[right]
    across -= above[right]
    down = below[left] - above[left]
    down += 2 * below[middle]
    down -= 2 * above[middle]
    down += below[right]
    down -= above[right]
    return across, down


def qabf(request: Request) -> dict[str, float]:
    padded = pad(request.images, 1, "constant")

    def score(scale: float) -> float:
        kept, total = sum_over_bands(
            lambda band: _preservation(band / scale), padded, 3, request.n_threads
        )
        return kept / total

    scales = {"qabf": 1, "qabf_li": 255}
    return {name: score(scale) for name, scale in scales.items() if name in request.names}


def _preservation(band: Doubles) -> list[float]:
    across, down = sobel(band)
    strengths = np.sqrt(across * across + down * down)
    angles = np.arctan(down / across)
    angles[across == 0] = math.pi / 2
    sources, fused = strengths[:FUSED], strengths[FUSED]
    # The reference gives equal strengths that strength, not 1.
    ratios = np.where(sources == fused, fused, _ratio(sources, fused))
    agreements = 1 - np.abs(angles[:FUSED] - angles[FUSED]) / (math.pi / 2)
    kept = (
        0.9994 * 0.9879 / ((1 + np.exp(7.5 - 15 * ratios)) * (1 + np.exp(17.6 - 22 * agreements)))
    )
    return [np.sum(kept * sources), sources.sum()]


def nabf(request: Request) -> dict[str, float]:
    padded = pad(request.images, 1, "reflect")
    artefacts, total = sum_over_bands(_artefacts, padded, 3, request.n_threads)
    return {"nabf": artefacts / total}


def _artefacts(band: Doubles) -> list[float]:
    across, down = sobel(band)
    strengths = np.sqrt(across * across + down * down) / 8
    weights = np.where(strengths >= 2, strengths * np.sqrt(strengths), 0.001)[:FUSED]
    added = strengths[FUSED] > strengths[:FUSED].max(axis=0)
    strengths = strengths[:, added]
    angles = np.nan_to_num(np.arctan(across[:, added] / down[:, added]))
    ratios = _ratio(strengths[:FUSED], strengths[FUSED])
    agreements = np.abs(np.abs(angles[:FUSED] - angles[FUSED]) - math.pi / 2) / (math.pi / 2)
    kept = 0.9999 * 0.9995 / ((1 + np.exp(9.5 - 19 * ratios)) * (1 + np.exp(11 - 22 * agreements)))
    return [np.sum((1 - np.sqrt(kept)) * weights[:, added]), weights.sum()]


def _ratio(first: Doubles, second: Doubles) -> Doubles:
    return np.minimum(first, second) / np.maximum(first, second)
