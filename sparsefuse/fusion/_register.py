"""Finding a rig's transform from arrays."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import aligner, inspect
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._volumes import admit_scans, are_volumes
from sparsefuse.image import Image
from sparsefuse.registration._align import Aligner
from sparsefuse.registration._points import transform_from_points
from sparsefuse.registration._transform import Transform
from sparsefuse.registration.volumes._space import posed, sizes_of

_logger = logging.getLogger("sparsefuse")
_MAX_SHOTS = 32  # Each is held, at up to 22 MB a source, and more add little.


def register(
    images: Iterable[Any],
    *,
    points: ArrayLike | None = None,
    pooled: bool = False,
    homography: bool | None = None,
    task: str | None = None,
    reference: int | None = None,
    different_patients: bool = False,
    n_threads: int | None = None,
) -> Transform:
    """Find how a rig's images lie on the reference, for `fuse(transform=...)`.

    Parameters
    ----------
    images : iterable of array_like or Image
        One from each camera; or volumes, which are registered rigidly.
    points : array_like of shape (n_points, n_sources, 2), optional
        The x and y of each place in each source; for volumes, x, y and z in millimetres (RAS).
        Without it the images themselves are matched, and no reliable match is a ValueError.
    pooled : bool, default=False
        Take `images` as many shots, each with an image from every camera, and match them together.
    homography : bool, optional
        Whether to allow for perspective. By default, only where that fits clearly better.
    task, reference, different_patients, n_threads
        As for `fuse`.
    """
    options = Options(
        "average",
        task=task,
        reference=reference,
        different_patients=different_patients,
        n_threads=n_threads,
    )
    shots = map(_shot, sample_of(list(images))) if pooled else iter([as_images(images)])
    return find_transform(inspect(next(shots), options), shots, points, homography)


def sample_of[Shot](shots: Sequence[Shot]) -> list[Shot]:
    """Choose those to pool, evenly."""
    if not shots:
        raise ValueError("there are no shots to pool")
    if len(shots) > _MAX_SHOTS:
        _logger.info("Pooling %d of the %d shots.", _MAX_SHOTS, len(shots))
    places = np.linspace(0, len(shots) - 1, min(len(shots), _MAX_SHOTS))
    return [shots[round(at)] for at in places]


def find_transform(
    scene: Scene, more: Iterator[list[Image]], points: ArrayLike | None, homography: bool | None
) -> Transform:
    """`more` are other shots from the scene's cameras. Control points need none."""
    admit_scans(scene.images, scene.options)
    if are_volumes(scene.images):
        if homography:
            raise OptionError("volumes are registered rigidly; a homography is for images")
        if next(more, None):
            raise OptionError("only images are pooled; register one set of volumes at a time")
        return _between_volumes(scene, points)
    sizes = _sizes(scene.images)
    if points is not None:
        return transform_from_points(points, sizes, scene.reference, homography)

    def others() -> Iterator[Aligner]:
        options = scene.options.replace(task=scene.task, reference=scene.reference)
        for number, images in enumerate(more, 1):
            if _sizes(images) != sizes:
                ours, theirs = (
                    " and ".join(f"{x.name} is {x.shape[1]}x{x.shape[0]}" for x in each)
                    for each in (scene.images, images)
                )
                raise ValueError(
                    f"in shot {number}, {theirs}, but in shot 0, {ours}; pool only shots from one "
                    "rig, with its cameras in one order"
                )
            yield aligner(inspect(images, options))

    return aligner(scene).transform(homography, others())


def _between_volumes(scene: Scene, points: ArrayLike | None) -> Transform:
    from sparsefuse.registration.volumes._points import poses_from_points
    from sparsefuse.registration.volumes._poses import find_poses

    volumes, reference = scene.images, scene.reference
    if points is None:
        poses = find_poses(volumes, reference, scene.options.n_threads, is_forced=True)
    else:
        poses = poses_from_points(points, volumes, reference)
    return Transform(np.array(poses), sizes_of(volumes), reference)


def picture_of(scene: Scene, transform: Transform) -> NDArray[np.uint8]:
    """Show how the sources lie on the reference."""
    if not transform.is_for_volumes:
        return aligner(scene).picture(transform)
    from sparsefuse.registration.volumes._picture import cuts_picture

    return cuts_picture(posed(scene.images, list(transform.matrices)), scene.reference)


def _shot(arrays: Any) -> list[Image]:
    if isinstance(arrays, Image) or getattr(arrays, "ndim", 3) < 3:
        raise OptionError("pooled=True takes a list of shots, such as [(thermal, photo), ...]")
    return as_images(arrays)


def _sizes(images: Sequence[Image]) -> list[tuple[int, int]]:
    return [each.shape[::-1] for each in images]
