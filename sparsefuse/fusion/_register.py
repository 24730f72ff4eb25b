"""Finding a rig's transform from arrays."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import aligner, inspect
from sparsefuse.image import Image
from sparsefuse.registration._transform import Transform, transform_from_points


def register(
    images: Iterable[ArrayLike | Image],
    *,
    points: ArrayLike | None = None,
    task: str | None = None,
    reference: int | None = None,
    n_threads: int | None = None,
) -> Transform:
    """Find how a rig's images lie on the reference, for `fuse(transform=...)`.

    `points`, of shape (n_points, n_sources, 2), has the x and y of each place in each source.
    Without it the images themselves are matched, and no reliable match is a ValueError.
    """
    options = Options("average", task=task, reference=reference, n_threads=n_threads)
    return find_transform(as_images(images), options, points)


def find_transform(images: list[Image], options: Options, points: ArrayLike | None) -> Transform:
    scene = inspect(images, options)
    if points is None:
        return aligner(scene).transform()
    return transform_from_points(points, [each.shape[::-1] for each in images], scene.reference)
