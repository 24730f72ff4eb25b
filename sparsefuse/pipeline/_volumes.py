"""Fusing volumes slice by slice, on the reference's grid."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sparsefuse._errors import OptionError
from sparsefuse._progress import hide_progress, track
from sparsefuse.io._volumes import Volume, read_volume, write_nifti
from sparsefuse.pipeline._range import DataRange, given_windows, require_overlap, source_windows
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")
_SLICES_FOR_FITTING = 12


def fuse_volumes(
    paths: Sequence[Path],
    output: Path,
    recipe: Recipe,
    *,
    task: str | None,
    reference: int | None,
    data_range: DataRange,
    max_pixels: int | None,
    n_threads: int | None,
) -> None:
    """Each source has one window, and the method one dictionary, for the whole volume."""
    if len(paths) < 2:
        raise OptionError("fusion needs at least two volumes")
    volumes, task = [read_volume(path, max_pixels) for path in paths], task or "medical"
    if (
        recipe.colours is not None
        and volumes[0].is_functional is False
        and volumes[-1].is_functional
    ):
        raise OptionError(f"the colour map goes on the first source; give {paths[-1]} first")
    if len({each.frame_of_reference for each in volumes} - {None, ""}) > 1:
        _logger.warning("The series have different frames of reference, so may need registering.")
    reference = len(paths) - 1 if reference is None else reference
    grid, n_times = volumes[reference], max(len(volume.voxels) for volume in volumes)
    if any(len(volume.voxels) not in (1, n_times) for volume in volumes):
        raise ValueError("the volumes have different numbers of time points")
    _logger.info("Task: %s, on the grid of %s.", task, paths[reference])
    values = [each.voxels[np.isfinite(each.voxels)] for each in volumes]
    if not all(len(each) for each in values):
        raise ValueError("a volume holds only NaN")
    given = given_windows(data_range, [each.dtype for each in values])
    names = list(map(str, paths))
    require_overlap(values, given, names)
    windows = source_windows(values, given, same_sensor=task == "focus")
    del values
    recipe.admit([grid.voxels.shape[2:4]] * len(paths), names)

    def views(time: int, index: int) -> list[NDArray[Any]]:
        return [_slice(volume, time, grid, index) for volume in volumes]

    def prepared(images: list[NDArray[Any]]) -> Sources:
        settings: dict[str, Any] = {"task": task, "reference": reference, "n_threads": n_threads}
        return Sources(images, names=names, data_range=windows, is_part=True, **settings)

    places = list(np.ndindex(n_times, grid.voxels.shape[1]))
    if recipe.method.needs_sample:
        some = [prepared(views(*at)) for at in places[:: -(-len(places) // _SLICES_FOR_FITTING)]]
        samples = [each.tile().sample(recipe.method.cleans_colours) for each in some]
        recipe = some[0].plan(recipe).fitted(samples, some[0].n_threads).recipe
    is_colour = recipe.colours is not None or any(volume.voxels.ndim == 5 for volume in volumes)
    dtype = np.dtype(np.uint8) if is_colour else grid.voxels.dtype.newbyteorder("=")
    fused = np.empty((n_times, *grid.voxels.shape[1:4]) + (3,) * is_colour, dtype)
    overlaps = np.zeros(len(volumes), bool)
    for place in track(places, "Fusing"):
        with hide_progress():
            fused[place] = prepared(images := views(*place)).fuse(recipe, dtype)
        overlaps |= [np.isfinite(image).any() for image in images]
    if not overlaps.all():
        stray = paths[int(overlaps.argmin())]
        raise ValueError(
            f"{stray} lies wholly outside {paths[reference]}; "
            "register them first or, for slices of a series, give their folder"
        )
    timing = max(volumes, key=lambda volume: len(volume.voxels)).seconds_per_frame
    write_nifti(output, fused, grid._replace(seconds_per_frame=timing))


def _slice(volume: Volume, time: int, grid: Volume, index: int) -> NDArray[Any]:
    """Interpolate one slice of `grid` linearly, with NaN outside the volume's voxels."""
    voxels = volume.voxels[min(time, len(volume.voxels) - 1)]
    matrix = np.linalg.inv(volume.affine) @ grid.affine
    if voxels.shape[:3] == grid.voxels.shape[1:4] and np.allclose(matrix, np.eye(4), atol=1e-4):
        return voxels[index]
    rows, columns = np.indices(grid.voxels.shape[2:4])
    places = np.array(
        [x * columns + y * rows + (z * index + shift) for x, y, z, shift in matrix[2::-1]]
    )
    channels = np.moveaxis(voxels, 3, 0) if voxels.ndim == 4 else [voxels]
    view = np.dstack(
        [ndimage.map_coordinates(each, places, np.float32, 1, "nearest") for each in channels]
    )
    view[
        ((places < -0.5) | (places > np.reshape(voxels.shape[:3], (3, 1, 1)) - 0.5)).any(axis=0)
    ] = np.nan
    return view
