"""Deciding which volumes to trust, to check and to move."""

import logging
from collections.abc import Sequence

import numpy as np

from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._features import is_anatomy, is_too_small
from sparsefuse.registration.volumes._rigid import fit_rigid
from sparsefuse.registration.volumes._space import (
    affine_of,
    capacity_of,
    centre_of,
    degrees_of,
    moved,
    shape_of,
    share_frame,
    width_of,
)

_logger = logging.getLogger("sparsefuse")
_ADVICE = (
    "give --no-align to fuse them where their files put them, or control points with "
    "`sparsefuse register --point` and then --transform"
)


def find_poses(
    volumes: Sequence[Image], reference: int, n_threads: int | None, is_forced: bool
) -> list[Matrix]:
    """Return the matrices from the reference's millimetres to each volume's.

    Unless `is_forced`, the volumes of one frame of reference move together, and only if need be.
    """
    groups: list[list[Image]] = []
    for volume in volumes[reference], *volumes[:reference], *volumes[reference + 1 :]:
        if group := next((x for x in groups if share_frame(x[0], volume) and not is_forced), None):
            group.append(volume)
        else:
            groups.append([volume])
    poses = dict.fromkeys(groups[0], np.eye(4))
    find = _forced if is_forced else _checked
    for group in groups[1:]:
        poses |= dict.fromkeys(group, find(_finest(groups[0]), _finest(group), n_threads))
    return [poses[each] for each in volumes]


def _finest(group: Sequence[Image]) -> Image:
    """A PET is best placed by its CT."""
    return min(group, key=lambda each: (is_too_small(each), width_of(affine_of(each))))


def _forced(base: Image, volume: Image, n_threads: int | None) -> Matrix:
    if _are_copies(base, volume):
        return np.eye(4)
    for small in filter(is_too_small, (volume, base)):
        raise ValueError(f"{small.name} has too few voxels to register; {_ADVICE}")
    if not (fit := fit_rigid(base, volume, n_threads)).is_reliable:
        raise _no_match(base, volume)
    _logger.info("Registered %s to %s: %s.", volume.name, base.name, _move(fit.pose, base, volume))
    return fit.pose


def _checked(base: Image, volume: Image, n_threads: int | None) -> Matrix:
    pair = volume, base
    if _are_copies(*pair):
        return np.eye(4)
    if any(map(is_too_small, pair)) or not all(map(is_anatomy, pair)):
        return _unchecked(*pair)
    if (fit := fit_rigid(base, volume, n_threads)).is_needless:
        return np.eye(4)
    if not fit.is_reliable:
        if fit.is_hopeless:
            return _unchecked(*pair)
        raise _no_match(base, volume)
    move = _move(fit.pose, base, volume)
    _logger.info("Registered %s to %s: %s (--no-align refuses).", volume.name, base.name, move)
    return fit.pose


def _unchecked(volume: Image, base: Image) -> Matrix:
    names = volume.name, base.name
    if volume.metadata.frame_of_reference and base.metadata.frame_of_reference:
        _logger.warning(
            "%s and %s have different frames of reference, and too little anatomy to register; "
            "they may be out of place.",
            *names,
        )
    else:
        _logger.info("Leaving %s and %s where they lie: too little anatomy to check by.", *names)
    return np.eye(4)


def _are_copies(volume: Image, other: Image) -> bool:
    if volume.pixels.shape != other.pixels.shape:
        return False
    pairs = (
        (volume.at(x).to_array(), other.at(x).to_array()) for x in np.ndindex(volume.outer_shape)
    )
    is_alike = np.array_equal(affine_of(volume), affine_of(other))
    return is_alike and all(np.array_equal(*each, equal_nan=True) for each in pairs)


def _move(pose: Matrix, base: Image, volume: Image) -> str:
    """Measure at the middle of the smaller, since a turn moves far places further."""
    smaller = min(base, volume, key=lambda each: capacity_of(affine_of(each), shape_of(each)))
    centre = centre_of(affine_of(smaller), shape_of(smaller))
    there = moved(pose if smaller is base else np.linalg.inv(pose), centre)
    return f"it was {np.linalg.norm(there - centre):.1f} mm and {degrees_of(pose):.1f}° out"


def _no_match(base: Image, volume: Image) -> ValueError:
    return ValueError(f"found no reliable alignment of {volume.name} with {base.name}; {_ADVICE}")
