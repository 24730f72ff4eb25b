"""From what a method gives for a tile to a piece of the picture, or of the decision map."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Grid, shape_of
from sparsefuse.fusion._colour import colourised, derived_weights, in_range, restore
from sparsefuse.fusion._gaps import seen_by_any, with_gaps
from sparsefuse.fusion._mixing import mix
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import Window, full_window
from sparsefuse.image._luma import unit_range
from sparsefuse.image._range import output_window
from sparsefuse.methods._base import Fusion, Selection


class Rendering(NamedTuple):
    """One of a fusion's results."""

    dtype: np.dtype[Any]
    roles: str
    draw: Callable[[Fusion | Selection, Tile], NDArray[Any]]


def picture(scene: Scene, dtype: np.dtype[Any] | None = None) -> Rendering:
    """In the reference's dtype and scale, or over the whole range of another dtype."""
    own, has_alpha = dtype is None or dtype == scene.dtype, _is_transparent(scene)
    dtype = scene.dtype if dtype is None else dtype
    roles = ("RGB" if scene.has_colour else "L") + "A" * has_alpha
    return Rendering(dtype, roles, functools.partial(_draw_picture, dtype, own, has_alpha))


def indices(scene: Scene) -> Rendering:
    """The first source of the largest weight at each pixel."""
    dtype = np.min_scalar_type(len(scene.images))
    return Rendering(dtype, "L", functools.partial(_draw_indices, dtype))


def _is_transparent(scene: Scene) -> bool:
    """Whether a source has transparency that no other covers."""
    is_clear = any(x and y.has_alpha for x, y in zip(scene.has_gaps, scene.images, strict=True))
    if not (is_clear and all(scene.is_incomplete)):
        return False
    sources, blocks = range(len(scene.images)), Grid.regular(scene.shape, (1024, 1024)).regions()
    opacities = (seen_by_any(scene.layer(at, block) for at in sources) for block in blocks)
    return bool(scene.outer_shape) or any(np.min(each) < 1 for each in opacities)


def _draw_picture(
    dtype: np.dtype[Any], keeps_scale: bool, has_alpha: bool, fusion: Fusion | Selection, tile: Tile
) -> NDArray[Any]:
    scene, job, window = tile.scene, tile.job, full_window(dtype)
    if keeps_scale:
        window = output_window(dtype, scene.windows, scene.reference)
    if isinstance(fusion, Selection) and scene.options.colours is None:
        values, opacity = mix(fusion, tile)
        if fusion.offset is not None:
            values = np.transpose(values.T + fusion.offset[job.core].T)
        fused = in_range(np.clip(values, 0, 1, out=values), dtype, window).astype(dtype)
        return with_gaps(fused, opacity, window, has_alpha)
    plane, weights = fusion.applied(list(tile.planes)) if isinstance(fusion, Selection) else fusion
    if job.wants_weights and weights is None:
        weights = derived_weights(plane, tile.planes, job.n_threads)
    layers, windows = list(map(tile.layer, range(len(scene.images)))), list(scene.windows)
    plane, shares = tile.trimmed(plane, layers)
    for index, layer in enumerate(layers):
        if index == 0 and scene.options.colours is not None:
            layers[0], windows[0] = (
                colourised(layer, windows[0], scene.options.colours),
                Window(0, 1),
            )
        elif scene.images[index].has_colour and scene.method.cleans_colours:
            rgb = scene.method.clean_colours(unit_range(layer.pixels, windows[index]), index, job)
            layers[index], windows[index] = layer._replace(pixels=rgb), Window(0, 1)
    opacity = seen_by_any(layer.cropped(job.core) for layer in layers)
    if not job.wants_weights:
        layers = [layer._replace(opacity=x) for layer, x in zip(layers, shares, strict=True)]
    core = Fusion(plane[job.core], weights[:, *job.core] if job.wants_weights else None)  # type: ignore[index]
    layers = [layer.cropped(job.core) for layer in layers]
    fused = restore(core, layers, windows, dtype, window, job.n_threads)
    return with_gaps(fused, opacity, window, has_alpha)


def _draw_indices(dtype: np.dtype[Any], fusion: Fusion | Selection, tile: Tile) -> NDArray[Any]:
    if fusion.weights is None:
        raise OptionError("only auto and gff give a decision map, and auto only for --task focus")
    core = tile.job.core
    heaviest, largest = np.zeros(shape_of(core), dtype), np.zeros(shape_of(core), np.float32)
    for index, weight in enumerate(fusion.weights):
        if weight is not None:
            heaviest[weight[core] > largest] = index
            np.maximum(largest, weight[core], out=largest)
    return heaviest
