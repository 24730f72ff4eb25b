"""Rigid poses from places that a user picked out in each volume."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sparsefuse._errors import OptionError
from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._space import (
    Points,
    affine_of,
    are_inside,
    moved,
    shape_of,
    turn,
    width_of,
)


def poses_from_points(points: ArrayLike, volumes: Sequence[Image], reference: int) -> list[Matrix]:
    """The points are in millimetres, since a series' voxels have no numbers of their own."""
    places = np.asarray(points, float)
    if places.ndim != 3 or places.shape[1:] != (len(volumes), 3) or len(places) < 3:
        raise OptionError(
            f"give three or more points, each with x, y and z in all {len(volumes)} volumes"
        )
    sides, width = places.swapaxes(0, 1), max(width_of(affine_of(each)) for each in volumes)
    for volume, side in zip(volumes, sides, strict=True):
        if not are_inside(moved(np.linalg.inv(affine_of(volume)), side), shape_of(volume)):
            raise OptionError(
                f"a point lies outside {volume.name}; give millimetres towards the right, front "
                "and head (RAS), which are DICOM's with x and y negated"
            )
        if np.linalg.svd(side - side.mean(axis=0))[1][1] < 2 * width:
            raise OptionError("the points lie too close together, or along one line")
    return [_pose(sides[reference], side, width) for side in sides]


def _pose(ours: Points, theirs: Points, width: float) -> Matrix:
    here, there = ours.mean(axis=0), theirs.mean(axis=0)
    pose = turn(Rotation.align_vectors(theirs - there, ours - here)[0].as_matrix(), here, there)
    miss = np.linalg.norm(moved(pose, ours) - theirs, axis=1).max()
    if miss > max(0.05 * np.ptp(theirs, axis=0).max(), width):
        raise ValueError(f"the points do not agree: one is {miss:.0f} mm from the best fit")
    return pose.round(12)
