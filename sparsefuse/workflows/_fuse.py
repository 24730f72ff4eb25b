"""Fusing image files."""

import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse._tasks import Task
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect, prepare
from sparsefuse.fusion._render import depths, indices, picture
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._tiling import fuse_scene
from sparsefuse.image import Image
from sparsefuse.io._files import remove_drafts
from sparsefuse.io._folders import is_video
from sparsefuse.io._format import format_to_write, suffix_of
from sparsefuse.io._images import require_storable
from sparsefuse.io._maps import map_picture, read_map
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._outputs import Outputs
from sparsefuse.workflows._sources import files_read, read_positions

_logger = logging.getLogger("sparsefuse")
_MAX_BRACKETS = 9
_TIFF = "tif", "tiff", "ome.tif", "ome.tiff"


def fuse_files(
    paths: Sequence[Path],
    output: Path,
    options: Options,
    new_map: Path | None,
    given_map: Path | None,
    depth: Path | None,
    overwrite: bool,
) -> None:
    if any(map(is_video, [*paths, output])):
        raise OptionError("video is fused by `sparsefuse sequence`, which takes the same options")
    axes = format_to_write(output).outer_axes
    outputs = Outputs([*paths, *options.files, *filter(None, [given_map])], overwrite)
    outputs.check(output)
    if "Z" in axes and (new_map or given_map or depth):
        raise OptionError("maps are for images, not volumes")
    targets = [each for each in (output, new_map, depth) if each]
    if len(set(map(Path.resolve, targets))) < len(targets):
        raise OptionError("the output, --map and --depth must each name a file of their own")
    for written in targets:
        if "Z" not in axes and written.resolve().parent in map(Path.resolve, paths):
            raise OSError(f"will not write {written} among the frames, where it would count as one")
    if new_map:
        if suffix_of(new_map) not in ("png", *_TIFF):
            raise OptionError("--map must name a PNG or TIFF file")
        outputs.check(new_map, "fuse by it with --use-map")
    if depth:
        if suffix_of(depth) not in _TIFF:
            raise OptionError("--depth must name a TIFF file, which can hold fractions and NaN")
        outputs.check(depth)
    # Scratch goes beside the output, since the system's temporary folder is often held in memory.
    scratch = Scratch(output.parent)
    positions = read_positions(paths, options, scratch, axes)
    outputs.protect(files_read(positions))
    images = positions[0]
    is_deep = any(math.prod(each.outer_shape) > 1 for each in images)
    if (new_map and is_deep) or ((new_map or given_map) and len(positions) > 1):
        raise OptionError("a map is of one picture, not of several channels, times or positions")
    unit = images[0].metadata.thermal_unit
    is_stack = len(paths) == 1 and not unit and images[0].affine is None and not options.series
    if paths[0].is_dir() and len(paths) == 1 and unit and options.task is None:
        raise OptionError(
            f"{paths[0]} holds radiometric files; use `sparsefuse batch` to fuse each with its "
            "photograph, or give --task focus if they are one stack"
        )
    if options.task is None and (given_map or depth or is_stack):
        options = options.replace(task=Task.FOCUS if given_map or depth else _kind_of_stack(images))
    if given_map:
        chosen = {"decision_map": read_map(given_map, len(images), options.max_pixels)}
        options = options.replace(method_options={**options.method_options, **chosen})
    scenes = [prepare(each, options) for each in positions]
    if options.task is None:
        announce_task(scenes[0].task)
    if unit and options.data_range is None:
        _logger.info("Range: %.1f:%.1f %s (set another with --range).", *scenes[0].windows[0], unit)
    write_fused(scenes, outputs, output, scratch, new_map=new_map, depth=depth)
    remove_drafts(output.parent, [output.name])


def _kind_of_stack(frames: Sequence[Image]) -> Task:
    with contextlib.suppress(OptionError):
        if len(frames) <= _MAX_BRACKETS and inspect(frames, Options("average")).task.is_bracketed:
            announce_task(Task.EXPOSURE)
            return Task.EXPOSURE
    return Task.FOCUS


def write_fused(
    scenes: Sequence[Scene],
    outputs: Outputs,
    path: Path,
    scratch: Scratch,
    origin: str = "-",
    new_map: Path | None = None,
    depth: Path | None = None,
) -> None:
    """Several scenes are a microscope's positions, which go into one file."""
    for target in filter(None, (path, new_map, depth)):
        if len(scenes) > 1 and not format_to_write(target).holds_positions:
            raise OptionError(f"cannot write {len(scenes)} positions to {target}; name it .ome.tif")
    files: dict[Path, list[Image]] = {}
    for scene in scenes:
        for target, image in _results(scene, path, scratch, new_map, depth).items():
            kept = scratch.keep(image.pixels) if len(scenes) > 1 else image.pixels
            files.setdefault(target, []).append(image.replace(pixels=kept))
    for target, images in files.items():
        outputs.write_images(target, images, origin if target == path else "-")


def _results(
    scene: Scene, path: Path, scratch: Scratch, new_map: Path | None, depth: Path | None
) -> dict[Path, Image]:
    """Fuse one scene, and return what goes into each file, in the order of writing."""
    require_storable(path, scene.images[scene.reference], scene.options.max_pixels)
    kind, is_volume = format_to_write(path), scene.images[0].affine is not None
    dtype = kind.storable_dtype(scene.dtype, scene.has_colour)
    is_preview = is_volume and "Z" not in kind.outer_axes and math.prod(scene.outer_shape) > 1
    if is_preview:
        _logger.info("Writing a preview; name a .nii.gz or .dcm output for the whole volume.")
        dtype = np.dtype(np.uint8)
    elif dtype != scene.dtype:
        _logger.info("Writing %s, as this format cannot hold %s.", dtype, scene.dtype)
    wanted = (
        [picture(scene, dtype)] + [indices(scene)] * bool(new_map) + [depths(scene)] * bool(depth)
    )
    fused, *maps = fuse_scene(scene, *wanted, scratch=scratch)
    if is_preview:
        from sparsefuse.fusion._preview import preview

        fused = preview(fused, scene)
    elif not scene.task.same_sensor:  # The values are no longer the reference's.
        fused = fused.replace(metadata=fused.metadata.without_display())
    results = {new_map: map_picture(maps[0], len(scene.images))} if new_map else {}
    if depth:
        plain = fused.metadata.without_display()._replace(icc_profile=None, gamma=None)
        results[depth] = maps[-1].replace(metadata=plain)
    return results | {path: fused}


def announce_task(task: str) -> None:
    _logger.info("Task: %s (detected; set another with --task).", task)
