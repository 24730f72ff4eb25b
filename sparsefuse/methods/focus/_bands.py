"""One frame's Laplacian bands, and how sharp it is at each place in them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import kernel
from sparsefuse._numba.powers import log2
from sparsefuse.methods._base import Plane
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._pyramid import expand, halved_shape, reduce

_RIM, _RIM_COVER = 2, np.float32(0.1)  # It still serves where no other frame has more.
_PARTIAL_COVER = 8  # A frame's weight falls with this power of the share that it covers.


class Scoring(NamedTuple):
    """A level's constants. Energies are in units of the noise's variance."""

    own: float
    """The weight in the score of this band's log energy."""
    finer: float
    """That of the log energy gathered from the finest band down. A glow has none."""
    votes: float
    """That of the mean log energy of finer bands, in which no one edge outweighs a region."""
    context: float
    """That of the next coarser level's score."""
    hardness: float
    own_floor: float
    finer_floor: float
    passed_energy: float
    """How much of this band's energy is gathered."""
    passed_vote: float
    margin: int = 0
    """Filters and encoders leave false detail this near a border."""


class Frame(NamedTuple):
    planes: Plane
    """The luma that is judged, and then the channels if they are other than that."""
    cover: Plane | None
    energy: Plane
    votes: Plane

    def packed(self) -> Plane:
        cover = np.ones_like(self.energy) if self.cover is None else self.cover
        return np.concatenate([self.planes, [cover, self.energy, self.votes]])

    @classmethod
    def unpacked(cls, array: Plane) -> Frame:
        cover = None if array[-3].min() == 1 else array[-3]
        return cls(array[:-3], cover, array[-2].copy(), array[-1].copy())


class Band(NamedTuple):
    frame: Frame
    details: Plane
    """One for each of the frame's planes."""
    score: Plane
    hardness: float

    def energy(self) -> Plane:
        return np.square(self.details[0])

    def log_weights(self) -> tuple[Plane, np.float32]:
        """Return a plane and its factor."""
        if (cover := self.frame.cover) is None:
            return self.score, np.float32(self.hardness)
        logs, is_partial = self.hardness * self.score, cover < 1
        shares = cover[is_partial]
        logs[is_partial] += _PARTIAL_COVER * np.log2(shares + 1e-30) - 1e4 * (shares < 1e-4)
        return logs, np.float32(1)


def bands_of(
    frame: Frame, levels: Sequence[Scoring], noise: float, is_only_judged: bool = False
) -> list[Band]:
    """The last band is all that is left. The frame's energy and votes are added to in place.

    If it `is_only_judged`, only its luma gets details.
    """
    level, (height, width) = levels[0], frame.energy.shape
    if len(levels) == 1:
        score = level.finer * np.log2(smooth(frame.energy) + level.finer_floor)
        return [
            Band(frame, frame.planes, score + level.votes * smooth(frame.votes), level.hardness)
        ]
    details, planes, cover = _split(frame.planes, frame.cover, is_only_judged)
    score, line = np.empty((height, width), np.float32), np.empty((2, width + 2), np.float32)
    constants = tuple(map(np.float32, (*level, 1 / (16 * noise**2))))
    _score(details[0], constants, line, frame.energy, frame.votes, score)
    smaller = Frame(planes, cover, reduce(frame.energy, 1), reduce(frame.votes, 1))
    coarser = bands_of(smaller, levels[1:], noise, is_only_judged)
    expand(coarser[0].score, 1, score, onto=score, gain=level.context)
    for lines in score, score.T:
        if margin := min(level.margin, (len(lines) - 1) // 2):
            lines[:margin], lines[-margin:] = lines[margin], lines[-margin - 1]
    return [Band(frame, details, score, level.hardness), *coarser]


def without_rim(opacity: Plane | None) -> Plane | None:
    """A frame's last pixels are often ringing, which alignment would draw into the picture."""
    if opacity is None:
        return None
    cover = opacity.copy()
    for lines, own in (cover, opacity), (cover.T, opacity.T):
        np.minimum(lines[_RIM:], own[:-_RIM], out=lines[_RIM:])
        np.minimum(lines[:-_RIM], own[_RIM:], out=lines[:-_RIM])
    return np.maximum(cover, _RIM_COVER * opacity, out=cover)


def lacks_detail(cover: Plane) -> NDArray[np.bool_]:
    return cover < min(cover.max(), 1e-4)


def _split(
    planes: Plane, cover: Plane | None, is_only_judged: bool
) -> tuple[Plane, Plane, Plane | None]:
    """Only what is covered is averaged, so that no band sees an edge where the data ends."""
    smaller = np.empty(halved_shape(planes.shape), np.float32)
    for plane, small in zip(planes, smaller, strict=True):
        reduce(plane if cover is None else plane * cover, 1, small)
    if cover is not None:
        smaller /= np.maximum(less_cover := reduce(cover, 1), 1e-30)
    details = np.empty_like(planes[: 1 if is_only_judged else None])
    for plane, small, detail in zip(planes, smaller, details, strict=False):
        expand(small, 1, detail, onto=plane, gain=-1)
    if cover is not None:
        np.copyto(details, 0, where=lacks_detail(cover))
    return details, smaller, None if cover is None else less_cover


@kernel
def _score(
    detail: Plane, constants: Any, lines: Plane, energy: Plane, votes: Plane, score: Plane
) -> None:
    use_widest_vectors()
    own, finer, vote, _, _, own_floor, finer_floor, passed_energy, passed_vote = constants[:9]
    margin, unit = constants[9:]
    height, width = score.shape
    top, left = min(int(margin), (height - 1) // 2), min(int(margin), (width - 1) // 2)
    bottom, squares, logs = height - 1 - top, lines[0], lines[1]
    for row in range(height):
        a, b = detail[min(max(row - 1, top), bottom)], detail[min(max(row, top), bottom)]
        c = detail[min(max(row + 1, top), bottom)]
        for x in range(width):
            squares[x + 1] = unit * ((a[x] * a[x] + c[x] * c[x]) + (b[x] + b[x]) * b[x])
        for x in range(left + 1):
            squares[x], squares[width + 1 - x] = squares[left + 1], squares[width - left]
        gathered, voted, out = energy[row], votes[row], score[row]
        for x in range(width):
            smoothed = (squares[x] + squares[x + 2]) + (squares[x + 1] + squares[x + 1])
            gathered[x] += passed_energy * smoothed
            logs[x] = log2(smoothed + own_floor)
        for x in range(width):
            voted[x] += passed_vote * logs[x]
            out[x] = own * logs[x] + finer * log2(gathered[x] + finer_floor) + vote * voted[x]
