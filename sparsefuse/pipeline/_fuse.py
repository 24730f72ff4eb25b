"""Fusing arrays."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse._names import DEFAULT_METHOD
from sparsefuse.io._files import FilePath
from sparsefuse.io._transform_files import Transform
from sparsefuse.methods._base import Fusion, Job, Method
from sparsefuse.methods._table import create_method
from sparsefuse.pipeline._alignment import size_of, transform_from_points
from sparsefuse.pipeline._colour import colourised, derived_weights, restore
from sparsefuse.pipeline._layers import with_gaps
from sparsefuse.pipeline._range import DataRange, full_window
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")


def fuse(
    images: Iterable[ArrayLike],
    method: str = DEFAULT_METHOD,
    *,
    task: str | None = None,
    data_range: DataRange = None,
    reference: int | None = None,
    align: bool | None = None,
    transform: Transform | FilePath | None = None,
    colormap: str | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
    **method_options: Any,
) -> NDArray[Any]:
    """Merge two or more images of one scene.

    Parameters
    ----------
    images : sequence of array_like of shape (H, W) or (H, W, 3)
        Grey or RGB. The infrared, CT or PET source comes first. Pixels that are NaN, masked
        or transparent (by a further channel) are no data.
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
    colormap : str, optional
        A Matplotlib colour map for the first source, if that is a scalar PET or thermal image.
    n_threads : int, optional
        All cores by default. The result does not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        It is an error if the method or the machine cannot use it.
    **method_options
        The method's own options.

    Returns
    -------
    fused : ndarray
        In colour if any source is.
    """
    chosen = create_method(method, method_options, device)
    sources = Sources(
        images, task=task, data_range=data_range, reference=reference, n_threads=n_threads
    )
    return fuse_sources(
        sources.align(align, transform), chosen, device, None, colour_table(colormap)
    )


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
    return transform_from_points(points, list(map(size_of, sources.planes)), sources.reference)


def colour_table(name: str | None) -> NDArray[np.float32] | None:
    if name is None:
        return None
    from matplotlib import colormaps

    if name not in colormaps:
        raise OptionError(
            f"colormap must be one of Matplotlib's, such as inferno or jet; got {name!r}"
        )
    return colormaps[name](np.linspace(0, 1, 256))[:, :3].astype(np.float32)


def job_for(sources: Sources, device: str) -> Job:
    has_colour = any(image.ndim == 3 for image in sources.images)
    return Job(sources.task, sources.n_threads, has_colour and sources.task == "focus", device)


def detect_task(images: Iterable[ArrayLike]) -> str:
    """Return what `fuse` would take the images for: "focus", "infrared" or "medical"."""
    return Sources(images).task


def fuse_sources(
    sources: Sources,
    method: Method,
    device: str,
    dtype: np.dtype[Any] | None = None,
    colours: NDArray[np.float32] | None = None,
) -> NDArray[Any]:
    """Fuse into the sources' dtype, or into the whole range of another."""
    if method.infrared_first:
        if len(sources.planes) != 2:
            raise ValueError(f"this method fuses two sources, not {len(sources.planes)}")
        _logger.info("Taking %s as the infrared source.", sources.names[0])
    job = job_for(sources, device)
    fusion = method.fit(sources.planes, job).fuse(sources.planes, job)
    if not job.wants_weights:
        fusion = Fusion(fusion.plane)
    elif fusion.weights is None:
        fusion = Fusion(fusion.plane, derived_weights(fusion.plane, sources.planes, job.n_threads))
    dtype = dtype or sources.dtype
    window = sources.output_window if dtype == sources.dtype else full_window(dtype)
    layers, windows = list(sources.layers), list(sources.windows)
    if colours is not None:
        layers[0], windows[0] = (
            colourised(layers[0], windows[0], colours),
            full_window(colours.dtype),
        )
    return with_gaps(restore(fusion, layers, windows, dtype, window, job.n_threads), sources.layers)
