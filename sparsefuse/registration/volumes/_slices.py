"""Single slices that know where they were cut."""

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._space import affine_of, centre_of, shape_of

_PARALLEL = 2  # Degrees
_ALIKE = 15  # Between frames of reference, the patient too may lie differently.


def states_position(image: Image) -> bool:
    """A file that gives none, such as a radiograph, is read as lying along the axes from 0."""
    affine = affine_of(image)
    return bool(image.metadata.frame_of_reference or (affine - np.diag(affine.diagonal())).any())


def require_alike(image: Image, other: Image) -> None:
    """Pixels can be laid on pixels only if the rows and the columns run the same ways."""
    cosine = (_directions(image) * _directions(other))[:2].sum(axis=1).min()
    _require_within(_ALIKE, cosine, image, other)


def require_parallel(image: Image, other: Image) -> None:
    _require_within(_PARALLEL, abs(_directions(image)[2] @ _directions(other)[2]), image, other)


def require_one_cut(image: Image, other: Image) -> None:
    normal = _directions(other)[2]
    gap = abs(normal @ (centre_of(affine_of(image), shape_of(image)) - affine_of(other)[:3, 3]))
    if gap > max(abs(normal @ affine_of(each)[:3, 2]) for each in (image, other)) / 2:
        raise ValueError(
            f"{image.name} and {other.name} are different cuts, {gap:.1f} mm apart; give their "
            "series' folders, or --no-align to fuse them anyway"
        )


def in_plane_of(image: Image, grid: Image) -> Image:
    """Move a slice along the normal, into the plane of a parallel one."""
    matrix = np.linalg.inv(_upright(grid)) @ affine_of(image)
    matrix[2] = matrix[:, 2] = 0, 0, 1, 0
    return image.replace(affine=affine_of(grid) @ matrix)


def _upright(image: Image) -> Matrix:
    affine = affine_of(image).copy()
    affine[:3, 2] = _directions(image)[2]
    return affine


def _directions(image: Image) -> NDArray[np.float64]:
    """Along the rows, down the columns, and the normal."""
    across, down = affine_of(image)[:3, :2].T
    vectors = np.array([across, down, np.cross(across, down)])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _require_within(limit: float, cosine: float, image: Image, other: Image) -> None:
    if (degrees := np.degrees(np.arccos(np.clip(cosine, -1, 1)))) > limit:
        raise ValueError(
            f"{image.name} and {other.name} differ in orientation, by {degrees:.0f}°; give their "
            "series' folders, or two slices of one orientation"
        )
