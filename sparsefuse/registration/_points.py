"""A transform from places that a user picked out in each source."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration._transform import Transform
from sparsefuse.transforms._warp import corners_of

Points = NDArray[np.float64]

_ENOUGH = 6  # Without any one of them, the rest still say more than a homography needs.
_CLICK = 1.0  # How well a point can be placed, in pixels
_MAX_FORESHORTENING = 2.0  # From the furthest corner to the nearest


def transform_from_points(
    points: ArrayLike, sizes: list[tuple[int, int]], reference: int, homography: bool | None = None
) -> Transform:
    """Two points give a similarity; more, an affine map or a homography."""
    places = np.asarray(points, float)
    if places.ndim != 3 or places.shape[1:] != (len(sizes), 2) or len(places) < 2:
        raise OptionError(f"give two or more points, each with x and y in all {len(sizes)} sources")
    if homography and len(places) < 4:
        raise OptionError(f"a homography needs four or more points, got {len(places)}")
    if not ((places >= -0.5) & (places <= sizes)).all():
        raise OptionError("a point lies outside its image; give x before y, in the sources' order")
    sides = places.swapaxes(0, 1)
    if any(np.linalg.svd(x - x.mean(axis=0))[1][min(len(places) - 2, 1)] < 2 for x in sides):
        raise OptionError("the points lie too close together, or along one line")
    matrices = [_matrix(sides[reference], x, sizes[reference][::-1], homography) for x in sides]
    return Transform(np.array(matrices), sizes, reference)


def _matrix(
    ours: Points, theirs: Points, shape: tuple[int, int], homography: bool | None
) -> Matrix:
    if np.array_equal(ours, theirs):
        return np.eye(3)
    fitted = _fit("similarity" if len(ours) == 2 else "affine", ours, theirs)
    if homography or (homography is None and _need_perspective(ours, theirs)):
        if (bent := _fit("projective", ours, theirs)) and _is_a_view(bent.params, shape):
            fitted = bent
        elif homography:
            raise ValueError(
                "the points give no likely homography; check them, and spread them to the corners"
            )
    if (miss := fitted.residuals(ours, theirs).max()) > 0.05 * np.ptp(theirs, axis=0).max():
        raise ValueError(f"the points do not agree: one is {miss:.0f} pixels from the best fit")
    return fitted.params.round(12)


def _fit(kind: str, ours: Points, theirs: Points) -> Any:
    """The result is false if the points determine none."""
    from skimage.transform import estimate_transform

    return estimate_transform(kind, ours, theirs)


def _need_perspective(ours: Points, theirs: Points) -> bool:
    """Does a homography predict each point from the others twice as well as an affine map?"""

    def miss(kind: str, at: int) -> float:
        fitted = _fit(kind, np.delete(ours, at, axis=0), np.delete(theirs, at, axis=0))
        return fitted.residuals(ours, theirs)[at] if fitted else np.nan

    if len(ours) < _ENOUGH:
        return False
    flat, bent = (
        np.mean([miss(x, at) for at in range(len(ours))]) for x in ("affine", "projective")
    )
    return bool(flat > max(2 * bent, _CLICK))


def _is_a_view(matrix: Matrix, shape: tuple[int, int]) -> bool:
    depths = matrix[2] @ corners_of(shape)
    is_in_front = depths.max() < _MAX_FORESHORTENING * depths.min()
    return bool(is_in_front and np.linalg.matrix_rank(matrix) == 3)
