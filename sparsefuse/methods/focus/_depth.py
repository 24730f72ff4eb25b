"""Which frame is sharpest where, and how far between frames the true focus lies."""

from collections.abc import Sequence

import numpy as np

from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import expand

_LEAST_RISE = 1.0  # From the dullest frame's energy to the sharpest's, in doublings


class Depth:
    """Follows the peak of the energy at a quarter of the size, and of the score at a half."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        half, quarter = ([-(-side // scale) for side in shape] for scale in (2, 4))
        self._score, self._index = np.full(half, -np.inf, "f4"), np.zeros(half, np.float32)
        self._peak, self._lowest = np.full(quarter, -np.inf, "f4"), np.full(quarter, np.inf, "f4")
        self._before, self._after, self._last, self._at = np.full((4, *quarter), np.nan, "f4")
        self._last_index = -2

    def add(self, index: int, bands: Sequence[Band]) -> None:
        score = np.multiply(*bands[1].log_weights())
        self._index[score > self._score] = index
        np.maximum(self._score, score, out=self._score)
        energy = np.log2(smooth(smooth(bands[2].frame.energy)) + 1e-3)
        if (cover := bands[2].frame.cover) is not None:
            energy[smooth(cover) < 0.9 * min(cover.max(), 1)] = np.nan
        is_top, follows = energy > self._peak, index == self._last_index + 1
        np.copyto(self._after, energy, where=self._at == index - 1)
        np.copyto(self._before, self._last if follows else np.nan, where=is_top)
        self._after[is_top], self._at[is_top] = np.nan, index
        self._peak, self._lowest = np.fmax(self._peak, energy), np.fmin(self._lowest, energy)
        self._last, self._last_index = energy, index

    def indices(self) -> Plane:
        return self._index.repeat(2, 0).repeat(2, 1)[: self._shape[0], : self._shape[1]]

    def depths(self) -> Plane:
        """The top of the parabola through the peak and its neighbours, smoothed where it is sure."""
        falls = self._peak - self._before, self._peak - self._after
        shift = np.nan_to_num((falls[0] - falls[1]) / (2 * (falls[0] + falls[1]) + 1e-6))
        sureness = np.clip(self._peak - self._lowest - _LEAST_RISE, 0, 2)
        depths = _medians(np.nan_to_num(self._at + shift))
        total, weight, is_sure = (
            expand(expand(each, 1), 1)[: self._shape[0], : self._shape[1]]
            for each in (depths * sureness, sureness, np.float32(1) * (sureness > 0))
        )
        return np.where(is_sure > 0.5, total / np.maximum(weight, 1e-30), np.nan)


def _medians(plane: Plane) -> Plane:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 1, "edge"), (3, 3))
    return np.partition(windows.reshape(*plane.shape, 9), 4)[..., 4]
