"""Inpainting: the public function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._progress import track
from sparsefuse._threads import thread_count
from sparsefuse.sparse.restoration._filling import filled
from sparsefuse.sparse.restoration._planes import Picture


def inpaint(
    image: ArrayLike, mask: ArrayLike | None = None, *, n_threads: int | None = None
) -> NDArray[Any]:
    """Fill in missing pixels, with the atoms that best explain the known ones around them.

    It suits scattered loss, text and scratches. Holes wider than a patch are filled from coarse to
    fine, which continues shading, but blurs edges and invents no texture.

    Parameters
    ----------
    image : array_like of shape (height, width) or (height, width, n_channels)
        Grey or RGB, with any alpha last; of any real dtype and scale. NaN and infinity count as
        missing, and a masked array brings its mask.
    mask : array_like of shape (height, width), optional
        True, or not zero, where pixels are missing. It may also have the image's shape.
    n_threads : int, optional
        All cores by default. The result does not depend on it.

    Returns
    -------
    whole : ndarray
        Of the image's shape and dtype. Known values and alpha are unchanged, and the new values
        lie within the range of the known ones.

    Examples
    --------
    >>> stripes = np.tile(np.uint8([200, 200, 50, 50]), (32, 8))
    >>> lost = np.eye(32, dtype=bool)
    >>> whole = inpaint(np.where(lost, 0, stripes), lost)
    >>> print(np.abs(whole - stripes.astype(int)).mean(where=lost) < 5)
    True
    """
    picture, n_threads = Picture.of(image), thread_count(n_threads)
    if mask is not None:
        picture = picture._replace(invalid=picture.invalid | _checked(mask, picture))
    if not picture.invalid.any():
        return picture.samples.reshape(picture.shape).copy()
    if (unknown := picture.invalid.any(axis=2) | picture.transparent()).all():
        raise ValueError(
            "every pixel is missing, so there is nothing to fill from; the mask must be true "
            "(white) only where pixels are missing"
        )
    planes = picture.planes(window := picture.window())
    # A few hot pixels must not set the scale of what counts as detail.
    known = planes[0][~unknown]
    contrast = float(np.ptp(np.quantile(known[:: 1 + len(known) // 10**5], [0.005, 0.995]))) or 1.0
    for plane in track(planes, "Inpainting"):
        plane[:] = filled(plane, unknown, contrast, n_threads)
    return picture.restored(planes, window, only_invalid=True)


def _checked(mask: ArrayLike, picture: Picture) -> NDArray[np.bool_]:
    mask = np.asarray(_checks.untracked(mask))
    if mask.shape not in (picture.shape[:2], picture.shape) or mask.dtype.kind not in "biuf":
        raise ValueError(
            f"mask must have the image's shape, {picture.shape[:2]}, and be true where pixels are "
            f"missing; got {mask.dtype} of shape {mask.shape}"
        )
    _checks.require_finite(mask, "mask")
    return np.atleast_3d(mask != 0)[..., : picture.invalid.shape[2]]
