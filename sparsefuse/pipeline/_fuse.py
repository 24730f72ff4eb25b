"""Fusing arrays."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._names import DEFAULT_METHOD
from sparsefuse.io._files import FilePath
from sparsefuse.io._rasters import Scratch
from sparsefuse.io._transform_files import Transform
from sparsefuse.pipeline._alignment import transform_from_points
from sparsefuse.pipeline._geometry import size_of
from sparsefuse.pipeline._plan import Output
from sparsefuse.pipeline._range import DataRange
from sparsefuse.pipeline._recipe import recipe_for
from sparsefuse.pipeline._sources import Sources, checked_images


def fuse(
    images: Iterable[ArrayLike],
    method: str = DEFAULT_METHOD,
    *,
    task: str | None = None,
    data_range: DataRange = None,
    reference: int | None = None,
    align: bool | None = None,
    transform: Transform | FilePath | None = None,
    denoise: bool = False,
    decision_map: ArrayLike | None = None,
    colormap: str | None = None,
    tile_size: int | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    **method_options: Any,
) -> NDArray[Any]:
    """Merge two or more images of one scene.

    Parameters
    ----------
    images : sequence of array_like of shape (H, W) or (H, W, 3)
        Grey or RGB. The infrared, CT or PET source comes first. Pixels that are NaN, masked
        or transparent (by a further channel) are no data. Zarr, HDF5 and memory-mapped arrays are
        read a tile at a time, and the frames of an iterator are moved to a temporary file.
    method : str
        A key of `describe_methods()`.
    task : {"focus", "infrared", "medical"}, optional
        What the sources are; detected by default.
    data_range : float, (float, float) or list, optional
        The value of white, or of black and white; a list gives one for each source. By default
        8-bit images and floats from 0 to 1 use their whole range, and others the range they span.
    reference : int, optional
        The source whose dtype and grid the result takes: by default the first of a focus stack, or
        else the visible or MRI image.
    align : bool, optional
        By default, only a focus stack that is visibly misaligned is aligned.
    transform : Transform or path, optional
        An alignment from `register`.
    denoise : bool, default=False
        With `auto`, estimate each source's noise and remove it.
    decision_map : array_like of shape (H, W), optional
        With `auto`, the source to copy each pixel from, such as an edited `decision_map(images)`.
    colormap : str, optional
        A Matplotlib colour map for the first source, if that is a scalar PET or thermal image.
    tile_size : int, optional
        The side of the tiles. By default, large images and deep stacks get tiles that suit them.
    n_threads : int, optional
        All cores by default. The result does not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        It is an error if the method or the machine cannot use it.
    **method_options
        The method's own options.

    Returns
    -------
    fused : ndarray
        In colour if any source is. If any source is a Dask array, so is the result.
    """
    recipe = recipe_for(
        method,
        method_options,
        device=device,
        denoise=denoise,
        decision_map=decision_map,
        align=align,
        transform=transform,
        colormap=colormap,
        tile_size=tile_size,
    )
    settings: dict[str, Any] = {
        "task": task or (None if decision_map is None else "focus"),
        "data_range": data_range,
        "reference": reference,
        "n_threads": n_threads,
    }
    rasters = checked_images(images, scratch := Scratch())
    if any(hasattr(each, "dask") for each in rasters):
        from sparsefuse.pipeline._dask import fuse_lazily

        return cast(NDArray[Any], fuse_lazily(rasters, recipe, **settings))
    return Sources(rasters, recipe, scratch=scratch, **settings).fuse(recipe)


def decision_map(
    images: Iterable[ArrayLike],
    *,
    data_range: DataRange = None,
    align: bool | None = None,
    denoise: bool = False,
    n_threads: int | None = None,
) -> NDArray[np.intp]:
    """Return the index of the frame that `auto` finds sharpest at each pixel of a focus stack."""
    recipe = recipe_for("auto", {}, denoise=denoise, align=align)
    sources = Sources(images, recipe, task="focus", data_range=data_range, n_threads=n_threads)
    (indices,) = sources.run(recipe, Output(None, False, has_map=True))
    return np.asarray(indices, np.intp)


def register(
    images: Iterable[ArrayLike],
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
    return transform_of(
        Sources(images, task=task, reference=reference, n_threads=n_threads), points
    )


def transform_of(sources: Sources, points: ArrayLike | None) -> Transform:
    if points is None:
        return sources.find_transform()
    return transform_from_points(points, list(map(size_of, sources.shapes)), sources.reference)


def detect_task(images: Iterable[ArrayLike]) -> str:
    """Return what `fuse` would take the images for: "focus", "infrared" or "medical"."""
    return Sources(images).task
