"""All that is kept of a stack at one level: running sums, whose size no frame adds to."""

from typing import Any

import numpy as np

from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._numba.powers import exp2
from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band

SEEN = np.float32(0.25)
"""The least cover with which a frame counts in means and extremes."""
_ZERO, _ONE, _HUGE = (np.float32(each) for each in (0, 1, 1e30))
_EVERYWHERE = np.zeros((0, 0), np.float32)


class Sums:
    """A softmax over the frames, which is rescaled whenever a frame tops all before it."""

    def __init__(self, n_planes: int, shape: tuple[int, ...], has_spreads: bool) -> None:
        self._weighted = np.zeros((n_planes + 4, *shape), np.float32)
        """The top score; the sums of weights and of their squares; of luma; of each detail."""
        self._weighted[0] = -_HUGE
        self._spreads = np.zeros((7 * has_spreads, *shape), np.float32)
        """The sum, least and most of the luma's detail, and of the luma; the frames' count."""
        self._spreads[1::3], self._spreads[2::3] = _HUGE, -_HUGE

    def add(self, band: Band) -> None:
        luma, cover = band.frame.planes[0], band.frame.cover
        lines = np.empty((2, luma.shape[1]), np.float32)
        _add_weighted(*band.log_weights(), luma, band.details, lines, self._weighted)
        if len(self._spreads):
            cover = _EVERYWHERE if cover is None else cover
            _add_spreads(band.details[0], luma, cover, lines[0], self._spreads)

    def details(self) -> Plane:
        return self._weighted[4:] / self._weighted[1]

    def evidence(self, rows: Any, noise: float) -> Plane:
        """The fused detail; how the frames' details and lumas lie around it; the noise left."""
        (_, total, squares, luma, detail), spreads = (
            self._weighted[:5, rows],
            self._spreads[:, rows],
        )
        out = np.empty((8, *total.shape), np.float32)
        out[0], out[1:7], out[7] = detail / total, spreads[:6], noise * np.sqrt(squares) / total
        out[1:7:3] /= np.maximum(spreads[6], 1)
        out[1:4] -= out[0]
        out[4:7] -= luma / total
        if not spreads[6].all():
            out *= spreads[6] > 0
        return out


class Range:
    """The least and most of each channel, and of the cover."""

    def __init__(self, n_channels: int, shape: tuple[int, ...]) -> None:
        self.lows = np.full((n_channels, *shape), _HUGE)
        self.highs, self.opacity = -self.lows, np.zeros(shape, np.float32)
        self.is_whole = False

    def add(self, channels: Plane, cover: Plane | None) -> None:
        _widen(channels, _EVERYWHERE if cover is None else cover, self.lows, self.highs)
        self.is_whole |= cover is None
        if cover is not None and not self.is_whole:
            np.maximum(self.opacity, cover, out=self.opacity)


@kernel
def _add_weighted(
    scores: Plane, hardness: float, luma: Plane, details: Plane, lines: Plane, sums: Plane
) -> None:
    height, width = scores.shape
    kept, weights = lines[0], lines[1]
    for row in range(height):
        score, top, total, squares = scores[row], sums[0, row], sums[1, row], sums[2, row]
        for x in range(width):
            lead = hardness * score[x] - top[x]
            lesser = exp2(-abs(lead))
            kept[x], weights[x] = (lesser, _ONE) if lead > 0 else (_ONE, lesser)
            top[x] = max(top[x], hardness * score[x])
        for x in range(width):
            total[x] = kept[x] * total[x] + weights[x]
            squares[x] = kept[x] * kept[x] * squares[x] + weights[x] * weights[x]
        for plane in range(len(details) + 1):
            values, out = details[plane - 1, row] if plane else luma[row], sums[3 + plane, row]
            for x in range(width):
                out[x] = kept[x] * out[x] + weights[x] * values[x]


@kernel
def _add_spreads(detail: Plane, luma: Plane, cover: Plane, seen: Plane, sums: Plane) -> None:
    height, width = luma.shape
    seen[:] = _ONE
    for row in range(height):
        for x in range(cover.shape[1]):
            seen[x] = cover[row, x] >= SEEN
        count = sums[6, row]
        for x in range(width):
            count[x] += seen[x]
        for first in 0, 3:
            values, total = luma[row] if first else detail[row], sums[first, row]
            for x in range(width):
                total[x] += seen[x] * values[x]
            _widen_row(values, cover, row, sums[first + 1, row], sums[first + 2, row])


@kernel
def _widen(channels: Plane, cover: Plane, lows: Plane, highs: Plane) -> None:
    for channel in range(len(channels)):
        for row in range(channels.shape[1]):
            _widen_row(channels[channel, row], cover, row, lows[channel, row], highs[channel, row])


@inlined
def _widen_row(values: Plane, cover: Plane, row: int, lows: Plane, highs: Plane) -> None:
    if len(cover):
        for x in range(len(lows)):
            unseen = _ZERO if cover[row, x] >= SEEN else _HUGE
            lows[x], highs[x] = min(lows[x], values[x] + unseen), max(highs[x], values[x] - unseen)
    else:
        for x in range(len(lows)):
            lows[x], highs[x] = min(lows[x], values[x]), max(highs[x], values[x])
