"""All that is kept of a stack at one level: running sums, whose size no frame adds to."""

import numpy as np

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import kernel
from sparsefuse._numba.powers import exp2
from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band

SEEN = np.float32(0.25)
"""The least cover with which a frame counts in means and extremes."""
_ONE, _HUGE = np.float32(1), np.float32(1e30)
_EVERYWHERE = np.zeros((0, 0), np.float32)


class Sums:
    """A softmax over the frames, which is rescaled whenever a frame tops all before it."""

    def __init__(self, first: Band, has_spreads: bool) -> None:
        """The first band's details are added to in place."""
        self.shape = shape = first.score.shape
        self._weights = np.empty((3, *shape), np.float32)
        """The top score, and the sums of the weights and of their squares."""
        np.multiply(*first.log_weights(), out=self._weights[0])
        self._weights[1:] = 1
        self._details = first.details
        self._spreads = np.zeros((4 * has_spreads, *shape), np.float32)
        """The sum, least and most of the luma's details, and their count."""
        self._spreads[1:2], self._spreads[2:3], self._n_frames = _HUGE, -_HUGE, 0
        self._lines = np.empty((2, shape[1]), np.float32)
        self._count(first)

    def add(self, band: Band) -> None:
        _add_weighted(*band.log_weights(), band.details, self._lines, self._weights, self._details)
        self._count(band)

    def _count(self, band: Band) -> None:
        self._n_frames += 1
        if len(self._spreads):
            cover = _EVERYWHERE if band.frame.cover is None else band.frame.cover
            _add_spreads(band.details[0], cover, self._lines[0], self._spreads)

    def finished(self) -> Plane:
        """Return the fused details, which take the place of their sums."""
        return np.divide(self._details, self._weights[1], out=self._details)

    def evidence(self, rows: slice, noise: float) -> Plane:
        """The fused detail; the frames' mean, least and most, less that; and the noise left."""
        _, total, squares = self._weights[:, rows]
        detail, spreads = self._details[0, rows], self._spreads[:, rows]
        out = np.empty((5, *total.shape), np.float32)
        out[0], out[1:4], out[4] = detail / total, spreads[:3], noise * np.sqrt(squares) / total
        out[1] /= np.maximum(spreads[3], 1)
        out[1:4] -= out[0]
        if spreads[3].min() < self._n_frames:  # The networks know only whole stacks.
            out *= np.square(spreads[3] / self._n_frames)
        return out


class Range:
    """The least and most of each channel.

    What a frame holds past its edge counts too, since a range that narrowed there would be a seam.
    """

    def __init__(self, n_channels: int, shape: tuple[int, ...]) -> None:
        self.lows, self.highs = (np.full((n_channels, *shape), x) for x in (_HUGE, -_HUGE))

    def add(self, planes: Plane) -> None:
        _widen(planes[-len(self.lows) :], self.lows, self.highs)


@kernel
def _add_weighted(
    scores: Plane, hardness: float, details: Plane, lines: Plane, sums: Plane, fused: Plane
) -> None:
    use_widest_vectors()
    height, width = scores.shape
    kept, weights = lines[0], lines[1]
    for row in range(height):
        score, top, total, squares = scores[row], sums[0, row], sums[1, row], sums[2, row]
        for x in range(width):
            lead = hardness * score[x] - top[x]
            lesser = exp2(-abs(lead))
            gap = np.float32(lead > 0) * (_ONE - lesser)  # A branch would not be predicted.
            kept[x], weights[x] = _ONE - gap, lesser + gap
        for x in range(width):
            top[x] = max(top[x], hardness * score[x])
        for x in range(width):
            total[x] = kept[x] * total[x] + weights[x]
            squares[x] = kept[x] * kept[x] * squares[x] + weights[x] * weights[x]
        for plane in range(len(details)):
            values, out = details[plane, row], fused[plane, row]
            for x in range(width):
                out[x] = kept[x] * out[x] + weights[x] * values[x]


@kernel
def _add_spreads(detail: Plane, cover: Plane, seen: Plane, sums: Plane) -> None:
    use_widest_vectors()
    _, height, width = sums.shape
    seen[:] = _ONE
    for row in range(height):
        for x in range(cover.shape[1]):
            seen[x] = cover[row, x] >= SEEN
        values, total, low, high, count = (
            detail[row],
            sums[0, row],
            sums[1, row],
            sums[2, row],
            sums[3, row],
        )
        for x in range(width):
            total[x] += seen[x] * values[x]
            count[x] += seen[x]
        for x in range(width):
            unseen = _HUGE - _HUGE * seen[x]
            low[x], high[x] = min(low[x], values[x] + unseen), max(high[x], values[x] - unseen)


@kernel
def _widen(channels: Plane, lows: Plane, highs: Plane) -> None:
    use_widest_vectors()
    for channel in range(len(channels)):
        for row in range(channels.shape[1]):
            values, low, high = channels[channel, row], lows[channel, row], highs[channel, row]
            for x in range(len(values)):
                low[x], high[x] = min(low[x], values[x]), max(high[x], values[x])
