"""Where sources of different sizes lie, when no transform is given."""

import logging
from collections.abc import Sequence

import numpy as np

from sparsefuse.image import Image
from sparsefuse.registration._align import Aligner
from sparsefuse.registration._transform import Transform
from sparsefuse.transforms._warp import corners_of

_logger = logging.getLogger("sparsefuse")
_IN_PLACE = 1.5  # Pixels of the coarser source, at a corner


def recorded(images: Sequence[Image], reference: int) -> Transform | None:
    """Return what the camera noted of a thermal image and the photograph in the same file."""
    if len(images) != 2 or not (framing := images[1].metadata.framing):
        return None
    sizes = [each.shape[::-1] for each in images]
    centres = (np.array(sizes) - 1) / 2
    matrix = np.diag([1 / framing.scale, 1 / framing.scale, 1])
    matrix[:2, 2] = centres[0] - (centres[1] + (framing.right, framing.down)) / framing.scale
    matrices = np.array([matrix, np.eye(3)])
    return Transform(matrices @ np.linalg.inv(matrices[reference]), sizes, reference)


def of_unequal_sizes(aligner: Aligner, may_search: bool) -> Transform:
    """Like proportions do not prove one field of view, so the content has the first word."""
    images, grid = aligner.images, aligner.images[aligner.reference]
    other = next(each for each in images if each.shape != grid.shape)
    stretch = _stretch(images, aligner.reference)
    try:
        found = aligner.transform() if may_search else None
    except ValueError:  # They are too small, or nothing matches.
        found = None
    if found and not (stretch and _agree(found, stretch)):
        _logger.info("Aligned %s with %s, as their sizes differ.", other.name, grid.name)
        return found
    if stretch is None:
        sizes = (f"{x.name} is {x.shape[1]}x{x.shape[0]}" for x in images if x in (other, grid))
        raise ValueError(
            f"sizes differ: {', but '.join(sizes)}, and "
            + ("no reliable alignment was found" if may_search else "aligning is off")
            + "; run `sparsefuse register A B -o rig.json`, with --point X,Y,X,Y for two or more "
            "places seen in both, and then give --transform rig.json"
        )
    if may_search and not found:
        _logger.warning(
            "No alignment fits, so %s is stretched over %s. If their fields of view differ, use "
            "`sparsefuse register --point` and --transform.",
            other.name,
            grid.name,
        )
    else:
        _logger.info("Stretching %s over %s, as one field of view.", other.name, grid.name)
    return stretch


def _stretch(images: Sequence[Image], reference: int) -> Transform | None:
    """Lay the frames' outer edges on each other, if their proportions agree but for rounding."""
    sizes = [each.shape[::-1] for each in images]
    matrices = np.array([np.eye(3)] * len(sizes))
    for matrix, size in zip(matrices, sizes, strict=True):
        scales = np.divide(size, sizes[reference])
        if np.ptp(scales) / scales.max() > 1 / min(*size, *sizes[reference]):
            return None
        matrix[:2] = np.column_stack([np.diag(scales), (scales - 1) / 2])
    return Transform(matrices, sizes, reference)


def _agree(found: Transform, stretch: Transform) -> bool:
    corners = corners_of(stretch.sizes[stretch.reference][::-1])
    ours, theirs = (x[:, :2] / x[:, 2:] for x in (y.matrices @ corners for y in (found, stretch)))
    misses = np.linalg.norm(ours - theirs, axis=1).max(axis=1)
    return bool(np.all(misses < _IN_PLACE * np.maximum(stretch.matrices[:, 0, 0], 1)))
