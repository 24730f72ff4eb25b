"""Fusing and registering image files."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._tasks import Task
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.fusion._arrays import find_transform
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect, prepare
from sparsefuse.fusion._render import indices, picture
from sparsefuse.fusion._scene import Scene
from sparsefuse.fusion._tiling import fuse_scene
from sparsefuse.image import Image
from sparsefuse.io._datasets import files_by_name
from sparsefuse.io._files import remove_drafts
from sparsefuse.io._folders import dicom_files, is_video
from sparsefuse.io._format import Limits, format_to_write, suffix_of
from sparsefuse.io._images import read_all, require_storable, with_outer_axes
from sparsefuse.io._maps import map_picture, read_map
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._outputs import Outputs

_logger = logging.getLogger("sparsefuse")
_MAX_BRACKETS = 9
_MAX_DECODERS = 4  # Each holds a whole frame, up to three times over.


def fuse_files(
    paths: Sequence[Path],
    output: Path,
    options: Options,
    new_map: Path | None,
    given_map: Path | None,
    overwrite: bool,
) -> None:
    if any(map(is_video, [*paths, output])):
        raise OptionError("video is fused by `sparsefuse sequence`, which takes the same options")
    axes = format_to_write(output).outer_axes
    outputs = Outputs([*paths, *options.files, *filter(None, [given_map])], overwrite)
    outputs.check(output)
    if "Z" in axes and (new_map or given_map):
        raise OptionError("maps are for images, not volumes")
    for written in filter(None, (output, new_map)):
        if "Z" not in axes and written.resolve().parent in map(Path.resolve, paths):
            raise OSError(f"will not write {written} among the frames, where it would count as one")
    if new_map:
        if (
            suffix_of(new_map) not in ("png", "tif", "tiff")
            or new_map.resolve() == output.resolve()
        ):
            raise OptionError("--map must name a PNG or TIFF file, other than the output")
        outputs.check(new_map, "fuse by it with --use-map")
    # Scratch goes beside the output, since the system's temporary folder is often held in memory.
    scratch = Scratch(output.parent)
    images = read_sources(paths, options, scratch, "" if new_map else axes)
    if options.task is None and (given_map or len(paths) == 1):
        options = options.replace(task=Task.FOCUS if given_map else _kind_of_stack(images))
    if given_map:
        chosen = {"decision_map": read_map(given_map, len(images), options.max_pixels)}
        options = options.replace(method_options={**options.method_options, **chosen})
    scene = prepare(images, options)
    if options.task is None:
        announce_task(scene.task)
    write_fused(scene, outputs, output, scratch, new_map=new_map)
    remove_drafts(output.parent, [output.name])


def _kind_of_stack(frames: Sequence[Image]) -> Task:
    with contextlib.suppress(OptionError):
        if len(frames) <= _MAX_BRACKETS and inspect(frames, Options("average")).task.is_bracketed:
            announce_task(Task.EXPOSURE)
            return Task.EXPOSURE
    return Task.FOCUS


def write_fused(
    scene: Scene,
    outputs: Outputs,
    path: Path,
    scratch: Scratch,
    origin: str = "-",
    new_map: Path | None = None,
) -> None:
    require_storable(path, scene.images[scene.reference], scene.options.max_pixels)
    dtype = format_to_write(path).storable_dtype(scene.dtype, scene.has_colour)
    if dtype != scene.dtype:
        _logger.info("Writing %s, as this format cannot hold %s.", dtype, scene.dtype)
    wanted = [picture(scene, dtype)] + [indices(scene)] * bool(new_map)
    fused, *maps = fuse_scene(scene, *wanted, scratch=scratch)
    if new_map:
        outputs.write_image(new_map, map_picture(maps[0], len(scene.images)))
    outputs.write_image(path, fused, origin)


def register_files(
    paths: Sequence[Path], output: Path, points: ArrayLike | None, options: Options, overwrite: bool
) -> None:
    if output.suffix.lower() != ".json":
        raise OptionError(f"cannot write {output}: its name must end in .json")
    (outputs := Outputs(paths, overwrite)).check(output)
    transform = find_transform(
        read_sources(paths, options, Scratch(output.parent)), options, points
    )
    with outputs.open(output) as file:
        transform.save(file)


def read_sources(
    paths: Sequence[Path], options: Options, scratch: Scratch, outer_axes: str = ""
) -> list[Image]:
    """Read files, and the frames of folders and multi-page files."""
    stacks = {
        x: list(files_by_name(x).values()) for x in paths if x.is_dir() and not any(dicom_files(x))
    }
    if empty := [folder for folder, files in stacks.items() if not files]:
        raise ValueError(f"there are no images in {empty[0]}; give the folder that holds the files")
    if len(stacks) > 1 and len(set(map(len, stacks.values()))) == 1:
        raise OptionError(
            "the folders hold as many images each, so may be two sides or one stack; use "
            "`sparsefuse batch` to pair their files, or name a stack's files, as in a/* b/*"
        )
    files = [file for path in paths for file in stacks.get(path, [path])]
    limits, n_threads = Limits(options.max_pixels, scratch), thread_count(options.n_threads)

    def read(path: Path) -> list[Image]:
        return [with_outer_axes(each, outer_axes) for each in read_all(path, limits)]

    decoded = map_blocks(read, files, min(n_threads, _MAX_DECODERS))
    images = [image for each in track(decoded, "Decoding", len(files)) for image in each]
    if len(images) > len(paths):
        _logger.info("Read %d frames, from %s to %s.", len(images), images[0].name, images[-1].name)
    return images


def announce_task(task: str) -> None:
    _logger.info("Task: %s (detected; set another with --task).", task)
