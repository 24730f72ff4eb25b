"""Bringing volumes and single slices of scans onto one grid."""

import itertools
from collections.abc import Sequence

import numpy as np

from sparsefuse.fusion._options import Options
from sparsefuse.fusion._scene import Scene
from sparsefuse.image import Image
from sparsefuse.registration.volumes import _slices
from sparsefuse.registration.volumes._resample import on_grid
from sparsefuse.registration.volumes._space import (
    affine_of,
    are_apart,
    posed,
    shape_of,
    share_frame,
    sizes_of,
)


def placed_volumes(scene: Scene) -> Scene:
    """Resample onto the reference. Slices that `are_pictures` are only checked."""
    images, options = scene.images, scene.options
    admit_scans(images, options)
    if are_pictures(images, options):
        return scene
    grid = images[scene.reference]
    if options.rig:
        images = posed(images, options.rig.poses(sizes_of(images), scene.reference))
    elif not are_volumes(images):
        images = [x if x is grid else _slices.in_plane_of(x, grid) for x in images]
    elif options.align or (options.align is None and not _have_one_frame(images)):
        from sparsefuse.registration.volumes._poses import find_poses

        images = posed(
            images, find_poses(images, scene.reference, options.n_threads, bool(options.align))
        )
    for image in images:
        if are_apart(
            np.linalg.inv(affine_of(image)) @ affine_of(grid), shape_of(grid), shape_of(image)
        ):
            raise ValueError(
                f"{image.name} lies wholly outside {grid.name}; "
                "give --align or, for slices of a series, their folder"
            )
    return scene._replace(images=[on_grid(each, grid) for each in images])


def are_volumes(images: Sequence[Image]) -> bool:
    return any(each.affine is not None and each.length("Z") > 1 for each in images)


def are_pictures(images: Sequence[Image], options: Options) -> bool:
    """Whether the sources are to be matched by their pixels, in two dimensions."""
    if all(each.affine is None for each in images):
        return True
    if are_volumes(images):
        return False
    if options.rig:
        return not options.rig.is_for_volumes
    return bool(options.align) or not _have_one_frame(images)


def _have_one_frame(images: Sequence[Image]) -> bool:
    return all(share_frame(images[0], each) for each in images[1:])


def admit_scans(images: Sequence[Image], options: Options) -> None:
    """Refuse what no alignment could make right."""
    named = [each for each in images if each.metadata.patient]
    for image in named:
        if image.metadata.patient != named[0].metadata.patient and not options.different_patients:
            raise ValueError(
                f"{named[0].name} and {image.name} have different patient IDs; "
                "if you mean to fuse them, give --different-patients"
            )
    scans = [each for each in images if each.affine is not None]
    if scans and (strays := [each.name for each in images if each.affine is None]):
        raise ValueError(f"{strays[0]} is neither NIfTI nor DICOM, so has no place in a volume")
    if are_volumes(scans):
        return
    for image, other in itertools.combinations(filter(_slices.states_position, scans), 2):
        if not share_frame(image, other):
            _slices.require_alike(image, other)
            continue
        _slices.require_parallel(image, other)
        if options.align is not False and not options.rig:
            _slices.require_one_cut(image, other)
