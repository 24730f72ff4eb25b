"""Fusing a run of levels from frames that are each seen once."""

from collections.abc import Sequence

import numpy as np

from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band
from sparsefuse.methods.focus._network import N_HINTS, corrections
from sparsefuse.methods.focus._sums import Sums
from sparsefuse.transforms._pyramid import expand


class Pyramid:
    def __init__(self, networks: Sequence[Sequence[Plane]], noise: float, n_channels: int) -> None:
        """The networks refine the first levels. Only they need the luma that is judged."""
        self._networks, self._noise = networks, noise
        self._summed = slice(0 if networks else -n_channels, None)
        self._levels: list[Sums] = []

    def add(self, bands: Sequence[Band]) -> None:
        for level, band in enumerate(bands):
            band = band._replace(details=band.details[self._summed])
            if level < len(self._levels):
                self._levels[level].add(band)
            else:
                self._levels.append(Sums(band, has_spreads=level < len(self._networks)))

    def collapsed(self) -> Plane:
        fused = hints = None
        while self._levels:
            sums, level = self._levels.pop(), len(self._levels)
            if level < len(self._networks):
                enlarged = np.zeros((N_HINTS, *sums.shape), np.float32)
                if hints is not None:
                    add_enlarged(enlarged, hints, 1)
                hints = corrections(sums, enlarged, self._networks[level], self._noise)
            details = sums.finished()
            if hints is not None:
                details += hints[0]
            if fused is not None:
                add_enlarged(details, fused, 1)
            fused = details
        assert fused is not None
        return fused


def add_enlarged(planes: Plane, smaller: Plane, n_doublings: int) -> None:
    for plane, small in zip(planes, smaller, strict=True):
        for left in range(n_doublings - 1, 0, -1):
            small = expand(small, 1, np.empty([-(-side >> left) for side in plane.shape], "f4"))
        expand(small, 1, plane, onto=plane)
