"""Matching a thermal camera with a visible one, from one pair of images or many.

A sweep over thumbnails gives starts. Each climbs to its best similarity. The winner must stand out
from nearby shifts and from the others, and becomes a homography if that fits clearly better.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from sparsefuse.registration._fields import Shots
from sparsefuse.registration._similarity import (
    Match,
    Matrix,
    Plane,
    Pyramid,
    distance,
    is_apart,
    scaling,
)
from sparsefuse.registration._surfaces import HOMOGRAPHY, SIMILARITY, Surfaces
from sparsefuse.registration._sweep import rough_matches

_KEPT_PIXELS = 2**22  # Leaves enough of a view four times wider than the other
_COARSE, _FINE = 192 * 144, 400 * 300  # Pixels compared
_N_STARTS = 6
_MIN_EVIDENCE = 11.5  # Prominence times lead. One unrelated pair in sixty reaches it.
_MIN_LEAD, _FULL_LEAD = 1.1, 1.5  # Over the next best match. A fence fits in several places.
# By whether a guess narrows the search. A frame's white border reaches 5 against shelves.
_MIN_MARGIN = {False: 5.5, True: 4.5}
_HOMOGRAPHY_PRICE = 3.0  # In prominence. Its freedom alone gains about 2.


class Rig:
    """Shots from cameras that are fixed to each other. Each has a plane from every camera."""

    def __init__(self, shots: Iterable[Iterable[Plane]], n_threads: int) -> None:
        def reduced(plane: Plane) -> tuple[Pyramid, Matrix]:
            level = max(math.ceil(math.log(plane.size / _KEPT_PIXELS, 4)), 0)
            return Pyramid(Pyramid(plane, n_threads).level(level), n_threads), scaling(2**level)

        cameras = list(zip(*(list(map(reduced, shot)) for shot in shots), strict=True))
        self._shots = [[pyramid for pyramid, _ in camera] for camera in cameras]
        self._growths = [camera[0][1] for camera in cameras]

    def placed(self, homography: bool | None) -> dict[int, Matrix]:
        """Match each camera with the one that has most pixels, whichever is the reference."""
        hub = max(cameras := range(len(self._shots)), key=self._rank)
        found = {
            x: np.eye(3) if x == hub else self.match(hub, x, None, homography) for x in cameras
        }
        return {camera: matrix for camera, matrix in found.items() if matrix is not None}

    def match(
        self, fixed: int, moving: int, near: Matrix | None = None, homography: bool | None = None
    ) -> Matrix | None:
        """Return the matrix from one camera to another, if it is reliable."""
        if self._rank(fixed) > self._rank(moving):  # Both ways round must give one answer.
            back = None if near is None else np.linalg.inv(near)
            back = self.match(moving, fixed, back, homography)
            return None if back is None else np.linalg.inv(back)
        ours, theirs = self._growths[fixed], self._growths[moving]
        near = None if near is None else np.linalg.inv(theirs) @ near @ ours
        found = match_shots(self._shots[fixed], self._shots[moving], near, homography)
        return theirs @ found.matrix @ np.linalg.inv(ours) if found.confidence >= 1 else None

    def _rank(self, camera: int) -> tuple[float, int]:
        return math.prod(self._shots[camera][0].shape) * self._growths[camera][0, 0] ** 2, camera


def match_shots(
    first: Shots, second: Shots, near: Matrix | None = None, homography: bool | None = None
) -> Match:
    def climbed(matrix: Matrix, n_parameters: int, *sizes: int) -> Surfaces:
        for size in sizes:
            matrix = Surfaces(first, second, matrix, size).best_matrix(n_parameters)
        return Surfaces(first, second, matrix, sizes[-1])

    shape = first[0].shape
    starts = itertools.islice(rough_matches(first, second, near), _N_STARTS)
    peaks = [climbed(start, SIMILARITY, _COARSE) for start in starts]
    best = max(peaks, key=Surfaces.prominence)
    rivals = [x for x in peaks if is_apart(best.matrix, x.matrix, shape)]
    if near is not None:  # The guess speaks against those that lie further from it.
        limit = distance(near, best.matrix, shape)
        rivals = [x for x in rivals if distance(near, x.matrix, shape) < limit]
    lead = best.prominence() / max([1.0, *map(Surfaces.prominence, rivals)])
    found = climbed(best.matrix, SIMILARITY, _FINE)
    prominence = max(best.prominence(), found.prominence())  # One camera may be out of focus.
    margin, n_parameters = max(best.margin(), found.margin()), SIMILARITY
    if homography is not False:
        bent = climbed(found.matrix, HOMOGRAPHY, _COARSE, _COARSE, _FINE)
        worth = bent.prominence() - _HOMOGRAPHY_PRICE
        if homography or worth > found.prominence():
            found, n_parameters = bent, HOMOGRAPHY
        prominence, margin = max(prominence, worth), max(margin, bent.margin() - _HOMOGRAPHY_PRICE)
    is_unique = lead >= _MIN_LEAD and margin >= _MIN_MARGIN[near is not None]
    evidence = prominence * min(lead, _FULL_LEAD) * is_unique
    matrix = Surfaces(first, second, found.matrix, _COARSE).fairest_matrix(n_parameters)
    return Match(matrix, evidence / _MIN_EVIDENCE)
