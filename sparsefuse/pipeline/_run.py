"""Running a method on prepared sources, and turning its plane back into an image."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.methods._auto import Auto, denoised_colours
from sparsefuse.methods._base import Fusion, Job, Method
from sparsefuse.pipeline._colour import colourised, derived_weights, restore, unit_range
from sparsefuse.pipeline._layers import with_gaps
from sparsefuse.pipeline._range import Window, full_window
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")


def fuse_sources(
    sources: Sources,
    method: Method,
    device: str,
    dtype: np.dtype[Any] | None = None,
    colours: NDArray[np.float32] | None = None,
) -> NDArray[Any]:
    return render(run(sources, method, device), sources, method, dtype, colours)


def job_for(sources: Sources, device: str) -> Job:
    return Job(sources.task, sources.n_threads, _colour_follows_weights(sources), device)


def run(sources: Sources, method: Method, device: str) -> Fusion:
    if method.infrared_first:
        if len(sources.planes) != 2:
            raise ValueError(f"this method fuses two sources, not {len(sources.planes)}")
        _logger.info("Taking %s as the infrared source.", sources.names[0])
    job = job_for(sources, device)
    return method.fit(sources.planes, job).fuse(sources.planes, job)


def render(
    fusion: Fusion,
    sources: Sources,
    method: Method,
    dtype: np.dtype[Any] | None,
    colours: NDArray[np.float32] | None,
) -> NDArray[Any]:
    """Return the image in the sources' dtype, or in the whole range of another."""
    if not _colour_follows_weights(sources):
        fusion = Fusion(fusion.plane)
    elif fusion.weights is None:
        fusion = Fusion(
            fusion.plane, derived_weights(fusion.plane, sources.planes, sources.n_threads)
        )
    layers, windows = list(sources.layers), list(sources.windows)
    for index, layer in enumerate(layers):
        if layer.pixels.ndim == 3 and isinstance(method, Auto) and method.denoise:
            rgb = denoised_colours(unit_range(layer.pixels, windows[index]), sources.n_threads)
            layers[index], windows[index] = layer._replace(pixels=rgb), Window(0, 1)
    if colours is not None:
        layers[0], windows[0] = (
            colourised(sources.layers[0], sources.windows[0], colours),
            Window(0, 1),
        )
    dtype = dtype or sources.dtype
    window = sources.output_window if dtype == sources.dtype else full_window(dtype)
    return with_gaps(
        restore(fusion, layers, windows, dtype, window, sources.n_threads), sources.layers
    )


def _colour_follows_weights(sources: Sources) -> bool:
    return sources.task == "focus" and any(image.ndim == 3 for image in sources.images)
