"""The fine levels of a stack so shallow that all its frames can be held at once.

The result is that of `Pyramid` and `Range`. But neither sums nor the channels' details are stored,
and moving those through memory would take most of the time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import kernel
from sparsefuse._numba.powers import exp2
from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band, lacks_detail
from sparsefuse.transforms._pyramid import expand_row

_NOWHERE = np.zeros((0, 0), np.bool_)


def fused_onto(coarse: Plane, frames: Sequence[Sequence[Band]]) -> Plane:
    """Add the frames' fused bands to the fusion of their last, within the frames' range."""
    fused, n_channels = coarse, len(coarse)
    for level in reversed(range(len(frames[0]) - 1)):
        bands = [each[level] for each in frames]
        planes, smaller = (
            tuple(each[at].frame.planes[-n_channels:] for each in frames)
            for at in (level, level + 1)
        )
        scores, factors = zip(*(x.log_weights() for x in bands), strict=True)
        gaps = tuple(
            _NOWHERE if x.frame.cover is None else lacks_detail(x.frame.cover) for x in bands
        )
        weights, lines = (np.empty((n, planes[0].shape[2] + 3), "f4") for n in (len(frames), 5))
        coarse, fused = fused, np.empty_like(planes[0])
        _blend(planes, smaller, scores, factors, gaps, coarse, level == 0, weights, lines, fused)
    return fused


@kernel
def _blend(
    planes: tuple[Plane, ...],
    smaller: tuple[Plane, ...],
    scores: tuple[Plane, ...],
    factors: tuple[Any, ...],
    gaps: tuple[NDArray[np.bool_], ...],
    coarse: Plane,
    is_clipped: bool,
    weights: Plane,
    lines: Plane,
    fused: Plane,
) -> None:
    use_widest_vectors()
    n_channels, height, width = fused.shape
    line, blurred, total, low, high = lines[0], lines[1], lines[2], lines[3], lines[4]
    for row in range(height):
        high[:], total[:] = -np.inf, 0
        for frame in range(len(weights)):
            score, factor = scores[frame][row], factors[frame]
            for x in range(width):
                high[x] = max(high[x], factor * score[x])
        for frame in range(len(weights)):
            score, factor, weight = scores[frame][row], factors[frame], weights[frame]
            for x in range(width):
                weight[x] = exp2(factor * score[x] - high[x])
                total[x] += weight[x]
        for frame in range(len(weights)):
            weight, gap = weights[frame], gaps[frame]
            for x in range(width):
                weight[x] /= total[x]
            for x in range(gap.shape[1]):
                weight[x] *= np.float32(not gap[row, x])
        for channel in range(n_channels):
            expand_row(coarse[channel], row, line, total)
            low[:], high[:] = np.inf, -np.inf
            for frame in range(len(weights)):
                expand_row(smaller[frame][channel], row, line, blurred)
                values, weight = planes[frame][channel, row], weights[frame]
                for x in range(width):
                    total[x] += weight[x] * (values[x] - blurred[x])
                    low[x], high[x] = min(low[x], values[x]), max(high[x], values[x])
            out = fused[channel, row]
            for x in range(width):
                out[x] = min(max(total[x], low[x]), high[x]) if is_clipped else total[x]
