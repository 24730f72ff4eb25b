"""The rigid pose of one volume on another, and whether to believe it.

`benchmarks/volumes.py` measures it.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sparsefuse._threads import map_blocks
from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._itk import fitted, itk_image
from sparsefuse.registration.volumes._scans import Scan
from sparsefuse.registration.volumes._space import (
    affine_of,
    capacity_of,
    centre_of,
    corners,
    degrees_of,
    moved,
    shape_of,
    turn,
    width_of,
)
from sparsefuse.registration.volumes._sweep import agreement, best_shifts

# The voxels of the smaller and of the larger volume, at most. A mouse gets as many as a man.
_FINE_VOXELS, _COARSE_VOXELS = (1e5, 4e6), (2e4, 1e5)
_FINE_SAMPLES, _COARSE_SAMPLES = 12_000, 3_000
_N_SHIFTS, _TURN = 3, 12
_MAX_ROUNDS, _SETTLED = 3, 0.3  # Degrees
_FAR = 4  # Coarse voxels, at the corners
_MAX_RATIO = 4  # Of capacities. Beyond it, most of the larger's samples would miss the smaller.

# Of `agreement`
_CONCLUSIVE, _RELIABLE = 30, 15  # A head on a trunk reaches 12; PET on MR starts at 18.
_LEAD = 1.15  # Over any other pose
_PLAUSIBLE = 6  # Without a search, chance reaches less.
# By whether the match is conclusive. A weak one has less right to overrule the files.
_AS_GOOD = {True: 0.93, False: 0.85}  # A head that is 1 mm out keeps about 0.95.
_MAX_DEGREES = {True: 60, False: 30}  # A head that is upside down reaches a score of 17.


class Fit(NamedTuple):
    pose: Matrix
    """From the first volume's millimetres to the second's."""
    score: float
    rival_score: float
    """The best that was found anywhere else."""
    stated_score: float
    """Where their files put them."""
    best_score: float
    """What the plainer of them gets with itself."""
    kept: float
    """The share of the pose's agreement in fine detail that the files' own has too."""

    @property
    def is_reliable(self) -> bool:
        is_conclusive = self.score >= _CONCLUSIVE
        is_likely = is_conclusive or self.score >= max(_RELIABLE, _LEAD * self.rival_score)
        return is_likely and degrees_of(self.pose) <= _MAX_DEGREES[is_conclusive]

    @property
    def is_needless(self) -> bool:
        """Whether they match about as well where they are."""
        if self.is_reliable:
            return self.kept >= _AS_GOOD[self.score >= _CONCLUSIVE]
        return self.stated_score >= _PLAUSIBLE

    @property
    def is_hopeless(self) -> bool:
        """Whether no pose could have been reliable, since unlike scans share only some edges."""
        return self.best_score < 2.5 * _RELIABLE


def fit_rigid(first: Image, second: Image, n_threads: int | None) -> Fit:
    volumes = first, second
    capacities = sorted(capacity_of(affine_of(x), shape_of(x)) for x in volumes)
    fine, coarse = (np.cbrt(np.divide(capacities, x).max()) for x in (_FINE_VOXELS, _COARSE_VOXELS))
    scans = list(map_blocks(lambda each: Scan.of(each, 0.75 * fine), volumes, n_threads))
    fine = max(fine, *(width_of(each.affine) for each in scans))
    # The smaller is held still, so the order of the sources does not matter.
    keys = [(round(x.capacity), zlib.crc32(x.voxels.tobytes()), x.affine.tolist()) for x in scans]
    is_swapped = keys[1] < keys[0]
    fixed, moving = scans[::-1] if is_swapped else scans
    fit = _Search(fixed, moving, fine, max(coarse, fine), n_threads).fit()
    return fit._replace(pose=np.linalg.inv(fit.pose)) if is_swapped else fit


class _Search:
    def __init__(
        self, fixed: Scan, moving: Scan, fine: float, coarse: float, n_threads: int | None
    ) -> None:
        """`fine` and `coarse` are the widths of the two levels' voxels."""
        self.fine, self.coarse, self.n_threads = fine, coarse, n_threads
        self.sharp = [each.blurred(fine).toned() for each in (fixed, moving)]
        self.rough = [each.toned().blurred(coarse) for each in (fixed, moving)]
        self.centre = centre_of(fixed.affine, fixed.voxels.shape)

    def score(self, pose: Matrix) -> float:
        return agreement(self.rough[0], self.rough[1], pose, self.coarse)

    def fit(self) -> Fit:
        stated = np.eye(4)
        tries = self._settled([stated, *self._shifts(stated, _N_SHIFTS)])
        if max(score for score, _ in tries) < _CONCLUSIVE:  # The turn may have hidden the shift.
            turns = Rotation.from_rotvec(_TURN * np.vstack([np.eye(3), -np.eye(3)]), degrees=True)
            poses = [turn(each, self.centre) for each in turns.as_matrix()]
            starts = map_blocks(lambda each: self._shifts(each, 1)[0], poses, self.n_threads)
            tries += self._settled(list(starts))
        pose = max(tries, key=lambda each: each[0])[1]
        # The steps shrink too soon in a flat valley, such as a turn within a trunk's skin.
        for _ in range(_MAX_ROUNDS):
            start, pose = pose, self._refined(pose)
            if degrees_of(np.linalg.inv(start) @ pose) < _SETTLED:
                break
        rival = max((score for score, x in tries if self._are_far_apart(pose, x)), default=0)
        own = min(agreement(each, each, stated, self.coarse) for each in self.rough)
        before, after = (
            agreement(self.sharp[0], self.sharp[1], x, self.fine) for x in (stated, pose)
        )
        return Fit(pose, self.score(pose), rival, self.score(stated), own, before / max(after, 1))

    def _shifts(self, pose: Matrix, count: int) -> list[Matrix]:
        fixed, moving = self.rough
        turned = fixed._replace(affine=pose @ fixed.affine)
        return [each @ pose for each in best_shifts(turned, moving, self.coarse, count)]

    def _settled(self, starts: Sequence[Matrix]) -> list[tuple[float, Matrix]]:
        def settled(start: Matrix) -> tuple[float, Matrix]:
            steps = self.coarse, self.coarse / 20
            share = _COARSE_SAMPLES / self.rough[0].voxels.size
            pose = _fitted(self.rough, start, share, steps)
            return self.score(pose), pose

        return list(map_blocks(settled, starts, self.n_threads))

    def _are_far_apart(self, pose: Matrix, other: Matrix) -> bool:
        places = moved(self.rough[0].affine, corners(self.rough[0].voxels.shape))
        gaps = np.linalg.norm(moved(pose, places) - moved(other, places), axis=1)
        return bool(gaps.mean() > _FAR * self.coarse)

    def _refined(self, start: Matrix) -> Matrix:
        """Fit each to the other and take the mean, as each way is biased by its own samples."""
        fixed, moving = self.sharp
        steps, density = (self.fine / 2, self.fine / 80), _FINE_SAMPLES / fixed.capacity

        def one_way(is_back: bool) -> Matrix:
            scans = self.sharp[::-1] if is_back else self.sharp
            share = density * width_of(scans[0].affine) ** 3
            pose = _fitted(scans, np.linalg.inv(start) if is_back else start, share, steps)
            return np.linalg.inv(pose) if is_back else pose

        ways = [False, True][: 1 + (moving.capacity < _MAX_RATIO * fixed.capacity)]
        poses = np.array(list(map_blocks(one_way, ways, self.n_threads)))
        rotation = Rotation.from_matrix(poses[:, :3, :3]).mean().as_matrix()
        return turn(rotation, self.centre, moved(poses.mean(axis=0), self.centre))


def _fitted(
    scans: Sequence[Scan], start: Matrix, share: float, steps: tuple[float, float]
) -> Matrix:
    fixed, moving = (itk_image(*each) for each in scans)
    return fitted(fixed, moving, start, share, steps)
