"""Fusing a run of levels from frames that are each seen once."""

from collections.abc import Sequence

import numpy as np

from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band
from sparsefuse.methods.focus._network import N_HINTS, corrections
from sparsefuse.methods.focus._sums import Sums
from sparsefuse.transforms._pyramid import expand


class Pyramid:
    def __init__(self, networks: Sequence[Sequence[Plane]], noise: float) -> None:
        """The networks refine the first levels."""
        self._networks, self._noise = networks, noise
        self._levels: list[Sums] = []

    def add(self, bands: Sequence[Band]) -> None:
        self._levels = self._levels or [
            Sums(len(band.details), band.score.shape, has_spreads=at < len(self._networks))
            for at, band in enumerate(bands)
        ]
        for sums, band in zip(self._levels, bands, strict=True):
            sums.add(band)

    def collapsed(self) -> Plane:
        fused = hints = None
        while self._levels:
            sums, level = self._levels.pop(), len(self._levels)
            details = sums.details()
            if level < len(self._networks):
                enlarged = np.zeros((N_HINTS, *details.shape[1:]), np.float32)
                if hints is not None:
                    add_enlarged(enlarged, hints, 1)
                hints = corrections(sums, enlarged, self._networks[level], self._noise)
                details += hints[0]
            if fused is not None:
                add_enlarged(details, fused, 1)
            fused = details
        assert fused is not None
        return fused


def add_enlarged(planes: Plane, smaller: Plane, n_doublings: int) -> None:
    for plane, small in zip(planes, smaller, strict=True):
        for left in reversed(range(n_doublings)):
            small = expand(small, 1)[: -(-plane.shape[0] >> left), : -(-plane.shape[1] >> left)]
        plane += small
