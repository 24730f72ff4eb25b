"""Deciding whether sources need aligning, and by what transform."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._threads import map_blocks
from sparsefuse.io._transform_files import Transform
from sparsefuse.methods._base import Plane
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._registration import find_similarity, may_be_misaligned
from sparsefuse.transforms._warp import displacement, warp

_logger = logging.getLogger("sparsefuse")

# On 52 real cross-modal pairs under known warps, every match within these bounds was right.
_MIN_PROMINENCE = 7
_MAX_DISAGREEMENT = 2
_MAX_DEGREES = 12

# In pixels, at the corners. Benchmark pairs that look aligned are out by up to 3.4.
_VISIBLE = 3.5
_GHOSTLY = 0.8  # Aligned frames of different focus reach 0.72.
_NEGLIGIBLE = {True: 0.5, False: 1.0}  # By whether the sources share a sensor


def find_transform(
    planes: Sequence[Plane], names: Sequence[str], reference: int, same_sensor: bool, n_threads: int
) -> Transform:
    """A stack's frames are matched with their neighbours, whose focus is most like their own."""
    moving = sorted(set(range(len(planes))) - {reference}, key=lambda index: abs(index - reference))

    def match(index: int) -> tuple[int, NDArray[np.float64]]:
        fixed = index + int(np.sign(reference - index)) if same_sensor else reference
        if min(*planes[fixed].shape, *planes[index].shape) < 48:
            raise ValueError("images under 48 pixels a side are too small to align")
        found = find_similarity(
            planes[fixed],
            planes[index],
            same_sensor=same_sensor,
            n_threads=max(n_threads // len(moving), 1),
        )
        degrees = abs(np.degrees(np.arctan2(found.matrix[1, 0], found.matrix[0, 0])))
        is_sure = found.prominence >= _MIN_PROMINENCE and found.disagreement <= _MAX_DISAGREEMENT
        if not is_sure or degrees > _MAX_DEGREES:
            raise ValueError(
                f"found no reliable alignment of {names[index]} with {names[fixed]}; give control "
                "points to `sparsefuse register`, or use --no-align to fuse them as they are"
            )
        return fixed, found.matrix

    matrices = np.array([np.eye(3)] * len(planes))
    matches = track(map_blocks(match, moving, n_threads), "Aligning", len(moving))
    for index, (fixed, matrix) in zip(moving, matches, strict=True):
        matrices[index] = matrix @ matrices[fixed]
    for matrix, plane in zip(matrices, planes, strict=True):
        is_alike = plane.shape == planes[reference].shape
        if is_alike and displacement(matrix, plane.shape) < _NEGLIGIBLE[same_sensor]:
            matrix[:] = np.eye(3)
    return Transform(matrices, [size_of(plane) for plane in planes], reference)


def transform_if_needed(
    planes: Sequence[Plane], names: Sequence[str], reference: int, n_threads: int
) -> Transform | None:
    """Align a same-sensor stack only if it would otherwise come out ghosted."""
    ends = {0, len(planes) // 2, len(planes) - 1} - {reference}
    if min(planes[0].shape) < 96 or not any(
        may_be_misaligned(planes[reference], planes[i]) for i in ends
    ):
        return None
    try:
        transform = find_transform(planes, names, reference, True, n_threads)
    except ValueError:
        if any(_mismatch(planes[reference], planes[i], np.eye(3)) > _GHOSTLY for i in ends):
            _logger.warning("The frames differ, but no alignment fits; fusing them as they are.")
        return None
    furthest = max(displacement(matrix, planes[0].shape) for matrix in transform.matrices)
    before, after = (
        sum(_mismatch(planes[reference], planes[i], matrices[i]) for i in ends)
        for matrices in ([np.eye(3)] * len(planes), transform.matrices)
    )
    # A match may suit one depth of the scene at the cost of the others.
    if furthest < _VISIBLE or after > 0.9 * before:
        return None
    _logger.info("Aligning frames that are up to %.0f pixels apart (--no-align refuses).", furthest)
    return transform


def _mismatch(fixed: Plane, moving: Plane, matrix: NDArray[np.float64]) -> float:
    """Compare smoothed gradients where both are in view: 0 if they are alike, 1 if unrelated."""
    stride = max(max(fixed.shape) // 512, 1)
    grow, shape = np.diag([stride, stride, 1]), fixed[::stride, ::stride].shape
    view, inside = warp(moving, matrix @ grow, shape)
    a, b = (
        np.array(np.gradient(box_mean(x, 2))) * inside for x in (fixed[::stride, ::stride], view)
    )
    return float(1 - np.sum(a * b) / (np.sqrt(np.sum(a * a) * np.sum(b * b)) or 1))


def transform_from_points(
    points: ArrayLike, sizes: list[tuple[int, int]], reference: int
) -> Transform:
    """Two points give a similarity; more, an affine map."""
    from skimage.transform import estimate_transform

    places = np.asarray(points, float)
    if places.ndim != 3 or places.shape[1:] != (len(sizes), 2) or len(places) < 2:
        raise OptionError(f"give two or more points, each with x and y in all {len(sizes)} sources")
    if not ((places >= -0.5) & (places <= sizes)).all():
        raise OptionError("a point lies outside its image; give x before y, in the sources' order")
    kind, matrices = "similarity" if len(places) == 2 else "affine", []
    for theirs in places.swapaxes(0, 1):
        if np.linalg.svd(theirs - theirs.mean(axis=0))[1][min(len(places) - 2, 1)] < 2:
            raise OptionError("the points lie too close together, or along one line")
        fitted = estimate_transform(kind, places[:, reference], theirs)
        misses = fitted.residuals(places[:, reference], theirs)
        if misses.max() > 0.05 * np.ptp(theirs, axis=0).max():
            raise ValueError(
                f"the points do not agree: one is {misses.max():.0f} pixels from the best fit"
            )
        matrices.append(fitted.params.round(12))
    return Transform(np.array(matrices), sizes, reference)


def size_of(image: NDArray[np.generic]) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
