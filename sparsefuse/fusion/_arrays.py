"""Fusing arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._tasks import DEFAULT_METHOD, Task
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect, prepare
from sparsefuse.fusion._render import depths, indices, masks, picture
from sparsefuse.fusion._tiling import fuse_scene
from sparsefuse.image import DataRange, Image, as_image
from sparsefuse.image._arrays import is_one_colour_image
from sparsefuse.io._files import FilePath
from sparsefuse.io._scratch import Scratch
from sparsefuse.methods._table import MethodLike
from sparsefuse.registration._transform import Transform


def fuse(
    images: Iterable[ArrayLike | Image],
    method: MethodLike = DEFAULT_METHOD,
    *,
    task: str | None = None,
    data_range: DataRange = None,
    reference: int | None = None,
    align: bool | None = None,
    transform: Transform | FilePath | None = None,
    crop: bool = False,
    different_patients: bool = False,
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
    images : sequence of array_like of shape (H, W) or (H, W, 3), or of Image
        Grey or RGB. The infrared, CT or PET source comes first. Pixels that are NaN, masked
        or transparent (by a further channel) are no data. Zarr, HDF5 and memory-mapped arrays are
        read a tile at a time, and the frames of an iterator are moved to a temporary file.
    method : str, function or Method
        A key of `describe_methods()`, or a function from a list of planes to one plane, each a
        float array of shape (H, W) on the scale 0 to 1.
    task : {"focus", "exposure", "infrared", "medical"}, optional
        What the sources are; detected by default. If that is not sure, it is a ValueError.
    data_range : float, (float, float) or list, optional
        The value of white, or of black and white; a list gives one for each source. By default
        8-bit images and floats from 0 to 1 use their whole range, and others the range they span.
    reference : int, optional
        The source whose dtype and grid the result takes: by default the first of a focus stack, or
        else the visible or MRI image.
    align : bool, optional
        By default, only a focus stack that is visibly misaligned is aligned, and sources from
        different sensors that differ in size.
    transform : Transform or path, optional
        An alignment from `register`.
    crop : bool, default=False
        Trim the result to what every source covers.
    different_patients : bool, default=False
        Allow scans whose patient IDs differ.
    denoise : bool, default=False
        With `auto`, estimate each source's noise and remove it.
    decision_map : array_like of shape (H, W), optional
        With `auto`, an edited `decision_map(images)`. Where it was painted, that source is copied.
    colormap : str, optional
        A Matplotlib colour map for the first source, if that is a scalar PET or thermal image.
        Only the method "overlay" keeps its colours true.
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
        In colour, masked, or a Dask array, if any source is.
    """
    if decision_map is not None:
        task, method_options["decision_map"] = task or Task.FOCUS, decision_map
    options = Options(
        method,
        method_options,
        task=task,
        data_range=data_range,
        reference=reference,
        align=align,
        transform=transform,
        crop=crop,
        different_patients=different_patients,
        denoise=denoise,
        colormap=colormap,
        tile_size=tile_size,
        n_threads=n_threads,
        device=device,
    )
    scene = prepare(as_images(images), options)
    results: list[Any] = [each.pixels for each in fuse_scene(scene, picture(scene), *masks(scene))]
    fused, *mask = results
    if not hasattr(fused, "dask"):
        fused = np.ascontiguousarray(fused)
        return np.ma.array(fused, mask=mask[0]) if mask else fused
    if mask:
        fused = fused.map_blocks(np.ma.MaskedArray, mask[0], meta=np.ma.array(fused._meta))
    like: Any = scene.images[scene.reference].pixels
    is_alike = hasattr(like, "dask") and fused.shape[:2] == scene.shape  # Not cropped or widened
    return fused.rechunk(dict(enumerate(like.chunks[:2])) if is_alike else {})


def decision_map(
    images: Iterable[ArrayLike | Image],
    *,
    data_range: DataRange = None,
    align: bool | None = None,
    denoise: bool = False,
    n_threads: int | None = None,
) -> NDArray[np.intp]:
    """Return the index of the frame that `auto` finds sharpest at each pixel of a focus stack."""
    settings: dict[str, Any] = {"data_range": data_range, "align": align, "n_threads": n_threads}
    scene = prepare(as_images(images), Options(task=Task.FOCUS, denoise=denoise, **settings))
    return np.asarray(fuse_scene(scene, indices(scene))[0].pixels, np.intp)


def depth_map(
    images: Iterable[ArrayLike | Image],
    *,
    data_range: DataRange = None,
    align: bool | None = None,
    crop: bool = False,
    n_threads: int | None = None,
) -> NDArray[np.float32]:
    """Return where along a focus stack each pixel is sharp, or NaN if it never is.

    The frames must be in order. The unit is frames, from 0; or, for images from a file that gives
    the step between them, that file's unit.
    """
    settings: dict[str, Any] = {"data_range": data_range, "align": align, "n_threads": n_threads}
    scene = prepare(as_images(images), Options(task=Task.FOCUS, crop=crop, **settings))
    return np.asarray(fuse_scene(scene, depths(scene))[0].pixels)


def detect_task(images: Iterable[ArrayLike | Image]) -> str:
    """Return what `fuse` would take the images for, or raise a ValueError if it cannot tell."""
    return inspect(as_images(images), Options("average")).task.value


def as_images(arrays: Iterable[Any]) -> list[Image]:
    """Arrays that an iterator or a store makes have no other owner, so they go to scratch."""
    if is_one_colour_image(arrays):
        raise ValueError("that is one colour image; give a list of two or more")
    images = (as_image(each, f"source {index}") for index, each in enumerate(arrays))
    if isinstance(arrays, Sequence | np.ndarray):
        return list(images)
    scratch = Scratch()
    return [each.replace(pixels=scratch.keep(each.pixels)) for each in images]
