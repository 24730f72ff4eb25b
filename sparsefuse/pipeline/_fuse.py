"""Fusing arrays."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._names import DEFAULT_METHOD
from sparsefuse.methods._base import Fusion, Job, Method
from sparsefuse.methods._table import create_method
from sparsefuse.pipeline._colour import derived_weights, restore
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
    n_threads: int | None = None,
    device: str = "cpu",
    **method_options: Any,
) -> NDArray[Any]:
    """Merge two or more aligned images of one scene.

    Parameters
    ----------
    images : sequence of array_like of shape (H, W) or (H, W, 3)
        Grey or RGB. The infrared, CT or PET source comes first.
    method : str
        A key of `describe_methods()`.
    task : {"focus", "infrared", "medical"}, optional
        What the sources are; detected by default.
    data_range : float, (float, float) or list, optional
        The value of white, or of black and white; a list gives one for each source. By default
        8-bit images and floats from 0 to 1 use their whole range, and others the range they span.
    reference : int, optional
        The source whose dtype the result takes: by default the first of a focus stack, or else the
        visible or MRI image.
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
    return fuse_sources(sources, chosen, device)


def detect_task(images: Iterable[ArrayLike]) -> str:
    """Return what `fuse` would take the images for: "focus", "infrared" or "medical"."""
    return Sources(images).task


def fuse_sources(
    sources: Sources, method: Method, device: str, dtype: np.dtype[Any] | None = None
) -> NDArray[Any]:
    """Fuse into the sources' dtype, or into the whole range of another."""
    if method.infrared_first:
        if len(sources.planes) != 2:
            raise ValueError(f"this method fuses two sources, not {len(sources.planes)}")
        _logger.info("Taking %s as the infrared source.", sources.names[0])
    has_colour = any(image.ndim == 3 for image in sources.images)
    job = Job(sources.task, sources.n_threads, has_colour and sources.task == "focus", device)
    fusion = method.fit(sources.planes, job).fuse(sources.planes, job)
    if not job.wants_weights:
        fusion = Fusion(fusion.plane)
    elif fusion.weights is None:
        fusion = Fusion(fusion.plane, derived_weights(fusion.plane, sources.planes, job.n_threads))
    dtype = dtype or sources.dtype
    window = sources.output_window if dtype == sources.dtype else full_window(dtype)
    return restore(fusion, sources.images, sources.windows, dtype, window, job.n_threads)
