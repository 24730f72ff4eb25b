"""Which frame is sharpest where, and where between the frames the true focus lies."""

from collections.abc import Sequence

import numpy as np

from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import expand, reduce

_LEAST_RISE = 1.0  # From the dullest frame's energy to the sharpest's, in doublings
_LEAST_FINENESS = 0.15  # Of the third band's energy. The rim of a blur has less in the first two.
_POWER = 6  # Of the energy, as a frame's weight in the peak's centre


class Depth:
    """Follows the peak of the score at half the size, and of the finest energy at a quarter."""

    def __init__(self, shape: tuple[int, int], n_frames: int, noise: float) -> None:
        self._shape, self._n_frames, self._floor = shape, n_frames, np.float32(noise**2 / 100)
        half, quarter = ([-(-side // scale) for side in shape] for scale in (2, 4))
        self._score, self._index = np.full(half, -np.inf, "f4"), np.zeros(half, np.float32)
        self._peak, self._lowest = np.full(quarter, -99, "f4"), np.full(quarter, 99, "f4")
        self._before, self._after, self._last, self._at = np.full((4, *quarter), np.nan, "f4")
        self._coarser, self._width, self._moment = np.zeros((3, *quarter), np.float32)

    def add(self, index: int, bands: Sequence[Band]) -> None:
        score = np.multiply(*bands[1].log_weights())
        self._index[score > self._score] = index
        np.maximum(self._score, score, out=self._score)
        first, second, third = (band.energy() for band in bands[:3])
        energy = np.log2(smooth(reduce(reduce(first, 1) + second, 1)) + self._floor)
        if (cover := bands[2].frame.cover) is not None:
            energy[smooth(cover) < 0.25] = np.nan
        is_top, peak = energy > self._peak, np.fmax(self._peak, energy)
        np.copyto(self._after, energy, where=self._at == index - 1)
        np.copyto(self._before, self._last, where=is_top)
        np.copyto(self._coarser, smooth(smooth(third)), where=is_top)
        self._after[is_top], self._at[is_top] = np.nan, index
        kept, weight = (np.exp2(_POWER * np.fmax(x - peak, -9)) for x in (self._peak, energy))
        self._width = kept * self._width + weight
        self._moment = kept * self._moment + index * weight
        self._peak, self._lowest, self._last = peak, np.fmin(self._lowest, energy), energy

    def indices(self) -> Plane:
        return self._index.repeat(2, 0).repeat(2, 1)[: self._shape[0], : self._shape[1]]

    def depths(self) -> Plane:
        rise = self._peak - self._lowest
        fine = np.exp2(self._peak) - np.exp2(self._lowest)
        is_sharp = (rise > _LEAST_RISE) & (fine > _LEAST_FINENESS * self._coarser)
        depths, weights = _medians(self._summits()), is_sharp * np.minimum(rise, 4) ** 2
        # Slopes are smoothed, and small holes filled, but steps are left.
        around = smooth(smooth(depths * weights)) / (smooth(smooth(weights)) + 1e-20)
        is_step = is_sharp & (np.abs(around - depths) > max(self._n_frames / 15, 0.5))
        is_known = np.float32(1) * (smooth(smooth(np.float32(1) * is_sharp)) > 0.35)
        total, known = (
            expand(expand(each, 1), 1)[: self._shape[0], : self._shape[1]]
            for each in (np.where(is_step, depths, around) * is_known, is_known)
        )
        return np.where(known > 0.5, total / np.maximum(known, 0.5), np.nan)

    def _summits(self) -> Plane:
        """A narrow peak is a parabola through three frames; a wide one has a steadier centre."""
        before, after = self._peak - self._before, self._peak - self._after
        top = np.nan_to_num(self._at) + np.nan_to_num(
            (before - after) / (2 * (before + after) + 1e-6)
        )
        offset = self._moment / np.maximum(self._width, 1e-6) - top
        return top + offset * np.clip(self._width - 2, 0, 1) * (np.abs(offset) < self._width / 2)


def _medians(plane: Plane) -> Plane:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 1, "edge"), (3, 3))
    return np.partition(windows.reshape(*plane.shape, 9), 4)[..., 4]
