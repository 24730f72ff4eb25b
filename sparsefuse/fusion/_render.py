"""From what a method gives for a tile to a piece of the picture, or of the decision map."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Grid, shape_of
from sparsefuse.fusion._colour import (
    colourised,
    derived_weights,
    interleaved,
    restore,
    without_highlights,
)
from sparsefuse.fusion._gaps import seen_by_any, with_gaps
from sparsefuse.fusion._levels import output_window
from sparsefuse.fusion._saturation import figure_radius, saturated
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Image, Raster, Window, full_window
from sparsefuse.image._image import sample_axes, sample_shape
from sparsefuse.image._luma import unit_range
from sparsefuse.methods._base import Composite, Fusion


class Rendering(NamedTuple):
    """One of a fusion's results."""

    dtype: np.dtype[Any]
    roles: str
    draw: Callable[[Fusion | Composite, Tile], NDArray[Any]]
    needs_depth: bool = False
    stays_whole: bool = False


def picture(scene: Scene, dtype: np.dtype[Any] | None = None) -> Rendering:
    """In the reference's dtype and scale, or over the whole range of another dtype."""
    dtype, roles = scene.dtype if dtype is None else dtype, _roles(scene)
    return Rendering(dtype, roles, functools.partial(_draw_picture, dtype, "A" in roles))


def masks(scene: Scene) -> list[Rendering]:
    """Where no source has data, if any is a masked array."""
    if all(each.mask is None for each in scene.images):
        return []
    roles = _roles(scene)
    return [Rendering(np.dtype(bool), roles, functools.partial(_draw_mask, sample_shape(roles)))]


def result_image(scene: Scene, pixels: Raster, roles: str, mask: Raster | None = None) -> Image:
    """Give a result the reference's geometry and metadata, and only if asked, its location."""
    like, images = scene.images[scene.reference], scene.images
    located = next((x for x in (like, *images) if x.metadata.location), like).metadata
    colours = scene.colour_reference.metadata
    longest = max([like, *images], key=lambda each: math.prod(each.outer_shape)).metadata
    metadata = like.metadata._replace(
        location=located.location if scene.options.keep_location else None,
        icc_profile=colours.icc_profile,
        gamma=colours.gamma,
        seconds_per_frame=longest.seconds_per_frame,
        thermal_unit=None,
        coldest=None,
        framing=None,
        unit=None,
        window=None,
        is_statistic=False,
    )
    axes = max((each.outer_axes for each in images), key=len) + sample_axes(roles)
    result = Image(pixels, axes, roles, mask, like.affine, metadata)
    if scene.overlay and scene.overlay.colorbar:
        from sparsefuse.fusion._colorbar import with_colorbar

        return with_colorbar(result, scene, scene.overlay)
    return result


def _roles(scene: Scene) -> str:
    return ("RGB" if scene.has_colour else "L") + "A" * _is_transparent(scene)


def indices(scene: Scene) -> Rendering:
    """The first source of the largest weight at each pixel."""
    dtype = np.min_scalar_type(len(scene.images))
    return Rendering(
        dtype, "L", functools.partial(_draw_indices, dtype), needs_depth=True, stays_whole=True
    )


def depths(scene: Scene) -> Rendering:
    """In frames from 0 or, where the file gives the step between them, in its unit."""
    calibration = scene.images[scene.reference].metadata.calibration
    draw = functools.partial(_draw_depths, (calibration and calibration.z_step) or 1)
    return Rendering(np.dtype(np.float32), "L", draw, needs_depth=True)


def _is_transparent(scene: Scene) -> bool:
    """Whether a source has transparency that no other covers."""
    is_clear = any(
        x.has_gaps and y.has_alpha for x, y in zip(scene.sources, scene.images, strict=True)
    )
    if not (is_clear and all(each.is_incomplete for each in scene.sources)):
        return False
    sources, blocks = range(len(scene.images)), Grid.regular(scene.shape, (1024, 1024)).regions()
    opacities = (seen_by_any(scene.layer(at, block) for at in sources) for block in blocks)
    return bool(scene.outer_shape) or any(np.min(each) < 1 for each in opacities)


def _draw_picture(
    dtype: np.dtype[Any], has_alpha: bool, fusion: Fusion | Composite, tile: Tile
) -> NDArray[Any]:
    scene, job = tile.scene, tile.job
    window = output_window(dtype, scene.dtype, [x.levels for x in scene.sources], scene.reference)
    opaque = scene.images[scene.reference].opaque if dtype == scene.dtype else None
    if scene.overlay:  # Its colours are on no source's scale.
        window, opaque = full_window(dtype), None
    alpha = (opaque or full_window(dtype).high) if has_alpha else None
    if isinstance(fusion, Composite) and (scene.overlay or scene.options.colours is None):
        fused = interleaved(fusion.channels[:, *job.core], dtype, window)
        return with_gaps(
            fused if scene.has_colour else fused[..., 0], fusion.opacity[job.core], window, alpha
        )
    plane, weights = (fusion.luma(), None) if isinstance(fusion, Composite) else fusion
    if job.wants_weights and weights is None:
        weights = derived_weights(plane, tile.planes, job.n_threads)
    layers, windows = list(map(tile.layer, range(len(scene.images)))), list(scene.windows)
    plane, shares = tile.trimmed(plane, layers)
    for index, layer in enumerate(layers):
        if index == scene.mapped and scene.options.colours is not None:
            layers[index] = colourised(layer, windows[index], scene.options.colours)
            windows[index] = Window(0, 1)
        elif scene.images[index].has_colour and scene.method.cleans_colours:
            rgb = scene.method.clean_colours(unit_range(layer.pixels, windows[index]), index, job)
            layers[index], windows[index] = layer._replace(pixels=rgb), Window(0, 1)
    opacity = seen_by_any(layer.cropped(job.core) for layer in layers)
    if not job.wants_weights:
        layers = [layer._replace(opacity=x) for layer, x in zip(layers, shares, strict=True)]
    elif scene.task.is_bracketed:
        layers = list(map(without_highlights, layers, windows, strict=True))
    if (at := scene.vivid_source) is not None:
        radius = figure_radius(scene.shape)
        plane, layers[at] = saturated(plane, layers[at], windows[at], radius, job.n_threads)
    core = Fusion(plane[job.core], weights[:, *job.core] if job.wants_weights else None)  # type: ignore[index]
    layers = [layer.cropped(job.core) for layer in layers]
    keeps_hue = scene.method.keeps_saturation and scene.task.has_false_colour
    fused = restore(core, layers, windows, dtype, window, job.n_threads, keeps_hue)
    return with_gaps(fused, opacity, window, alpha)


def _draw_mask(samples: tuple[int, ...], fusion: Fusion | Composite, tile: Tile) -> NDArray[Any]:
    core = tile.job.core
    opacity = seen_by_any(tile.layer(index, core) for index in range(len(tile.scene.images)))
    mask = np.zeros(shape_of(core) + samples, bool)
    mask[opacity == 0] = True
    return mask


def _draw_indices(dtype: np.dtype[Any], fusion: Fusion | Composite, tile: Tile) -> NDArray[Any]:
    indices = fusion.indices if isinstance(fusion, Composite) else None
    if isinstance(fusion, Fusion) and fusion.weights is not None:
        indices = fusion.weights.argmax(axis=0)
    if indices is None:
        raise OptionError("only auto and gff give a decision map, and auto only for --task focus")
    return indices[tile.job.core].astype(dtype)


def _draw_depths(step: float, fusion: Fusion | Composite, tile: Tile) -> NDArray[Any]:
    if not isinstance(fusion, Composite) or fusion.depths is None:
        raise OptionError("only auto gives a depth map, and only for --task focus")
    return np.float32(step) * fusion.depths[tile.job.core]
