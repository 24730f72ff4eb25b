"""Where voxels lie. An affine takes (x, y, z, 1) to millimetres; a shape is (z, y, x)."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix

Points = NDArray[np.float64]
"""(n_points, 3), or one point"""

_TEMPLATES = 3, 4, 5  # NIfTI's codes for Talairach's space, MNI 152, and another template's


def affine_of(volume: Image) -> Matrix:
    assert volume.affine is not None
    return np.asarray(volume.affine, float)


def shape_of(volume: Image) -> tuple[int, ...]:
    return volume.length("Z"), *volume.shape


def sizes_of(volumes: Sequence[Image]) -> list[tuple[int, ...]]:
    return [shape_of(each)[::-1] for each in volumes]


def share_frame(volume: Image, other: Image) -> bool:
    """Whether their files say that their millimetres are the same.

    NIfTI's "scanner" and "aligned" do not: they name neither the session nor the target.
    """
    ours, theirs = volume.metadata, other.metadata
    if ours.frame_of_reference or theirs.frame_of_reference:
        return ours.frame_of_reference == theirs.frame_of_reference
    return ours.space_code in _TEMPLATES and theirs.space_code in _TEMPLATES


def posed(volumes: Sequence[Image], poses: Sequence[Matrix]) -> list[Image]:
    """Each pose is from the reference's millimetres to its volume's."""
    return [
        volume.replace(affine=np.linalg.inv(pose) @ affine_of(volume))
        for volume, pose in zip(volumes, poses, strict=True)
    ]


def capacity_of(affine: Matrix, shape: tuple[int, ...]) -> float:
    """In cubic millimetres."""
    return width_of(affine) ** 3 * math.prod(shape)


def centre_of(affine: Matrix, shape: tuple[int, ...]) -> Points:
    return moved(affine, np.subtract(shape[::-1], 1) / 2)


def width_of(affine: Matrix) -> float:
    """Return the side of a cube as large as a voxel."""
    return float(np.cbrt(abs(np.linalg.det(affine))))


def spacing_of(affine: Matrix) -> NDArray[np.float64]:
    return np.linalg.norm(affine[:3, :3], axis=0)


def moved(matrix: Matrix, points: Points) -> Points:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def shift(offset: NDArray[np.float64]) -> Matrix:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def turn(rotation: Matrix, centre: Points, target: Points | None = None) -> Matrix:
    """Rotate about a centre, and then take that to a target."""
    matrix = shift((centre if target is None else target) - rotation @ centre)
    matrix[:3, :3] = rotation
    return matrix


def degrees_of(rigid: Matrix) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(rigid[:3, :3]) - 1) / 2, -1, 1))))


def corners(shape: tuple[int, ...]) -> Points:
    return np.array(list(itertools.product(*((-0.5, side - 0.5) for side in shape[::-1]))))


def are_inside(points: Points, shape: tuple[int, ...]) -> bool:
    return bool(np.all((points >= -0.5) & (points <= np.subtract(shape[::-1], 0.5))))


def are_apart(matrix: Matrix, shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether either box lies past a face of the other. `matrix` is from the first's voxels."""

    def is_past(places: Points, box: tuple[int, ...]) -> bool:
        low, high = places.min(axis=0) + 0.5, places.max(axis=0) + 0.5
        return bool((high <= 1e-3).any() or (low + 1e-3 >= box[::-1]).any())

    there, back = moved(matrix, corners(shape)), moved(np.linalg.inv(matrix), corners(other))
    return is_past(there, other) or is_past(back, shape)
