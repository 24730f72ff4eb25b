"""Fusing and registering image files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.io._datasets import files_by_name
from sparsefuse.io._files import check_output, remove_drafts
from sparsefuse.io._folders import is_medical, is_nifti, is_video
from sparsefuse.io._maps import read_map, write_map
from sparsefuse.io._picture import Metadata
from sparsefuse.io._rasters import Scratch
from sparsefuse.io._read import read_picture
from sparsefuse.io._write import image_format, require_storable, storable_dtype, write_image
from sparsefuse.pipeline._fuse import transform_of
from sparsefuse.pipeline._orders import Order, Reading
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")
_MAX_DECODERS = 4  # Each holds a whole frame, up to three times over.


def fuse_files(
    paths: Sequence[Path], output: Path, order: Order, new_map: Path | None, given_map: Path | None
) -> None:
    if any(map(is_video, [*paths, output])):
        raise OptionError("video is fused by `sparsefuse sequence`, which takes the same options")
    if not is_nifti(output):
        image_format(output)
    check_output(output, [*_expanded(paths), *order.files(), *filter(None, [given_map])])
    for written in filter(None, (output, new_map)):
        if not is_nifti(written) and written.resolve().parent in map(Path.resolve, paths):
            raise OSError(f"will not write {written} among the frames, where it would count as one")
    if new_map:
        if image_format(new_map) not in ("PNG", "TIFF"):
            raise OptionError("--map must name a PNG or TIFF file")
        if new_map.resolve() == output.resolve():
            raise OptionError("--map and --output must name different files")
        check_output(new_map, _expanded(paths))
    recipe, reading = order.recipe(), order.reading
    if is_nifti(output):
        from sparsefuse.pipeline._volumes import fuse_volumes

        if recipe.align or recipe.transform or new_map or given_map:
            raise OptionError(
                "volumes are matched by their geometry; alignment and maps are for images"
            )
        fuse_volumes(
            paths, output, recipe, max_pixels=reading.max_pixels, **reading.settings(paths)
        )
        return
    if given_map:
        reading = reading._replace(task=reading.task or "focus")
    sources, metadata = read_sources(paths, output.parent, reading, recipe)
    if given_map:
        recipe = order.recipe(decision_map=read_map(given_map, len(sources.images)))
    write_fused(output, sources, recipe, metadata, reading.max_pixels, new_map)
    remove_drafts(output.parent, [output.name])


def write_fused(
    output: Path,
    sources: Sources,
    recipe: Recipe,
    metadata: Metadata,
    max_pixels: int | None,
    new_map: Path | None = None,
) -> None:
    require_storable(output, sources.geometry.shape, max_pixels)
    dtype = storable_dtype(output, sources.dtype)
    if dtype != sources.dtype:
        _logger.info("Writing %s, as this format cannot hold %s; TIFF can.", dtype, sources.dtype)
    wanted = sources.output(dtype)._replace(has_map=new_map is not None)
    fused, *maps = sources.run(recipe, wanted, may_spill=True)
    if new_map:
        write_map(new_map, maps[0], len(sources.images))
    write_image(output, fused, metadata)


def register_files(
    paths: Sequence[Path], output: Path, points: ArrayLike | None, reading: Reading
) -> None:
    check_output(output, _expanded(paths))
    if output.suffix.lower() != ".json":
        raise OptionError(f"cannot write {output}: its name must end in .json")
    transform_of(read_sources(paths, output.parent, reading)[0], points).save(output)


def read_sources(
    paths: Sequence[Path], scratch_folder: Path, reading: Reading, recipe: Recipe | None = None
) -> tuple[Sources, Metadata]:
    """Read files, and the frames of folders and multi-page files; give the reference's metadata.

    Scratch goes beside the output, since the system's temporary folder is often held in memory.
    """
    files, scratch = _expanded(paths), Scratch(scratch_folder)
    pictures = map_blocks(
        lambda path: read_picture(path, reading.max_pixels, scratch),
        files,
        min(thread_count(reading.n_threads), _MAX_DECODERS),
    )
    origins, names, frames, metadata = [], [], [], []
    for path, picture in zip(files, track(pictures, "Decoding", len(files)), strict=True):
        for page, frame in enumerate(picture.frames, 1):
            origins.append(path)
            names.append(f"{path}, page {page}" if len(picture.frames) > 1 else str(path))
            frames.append(frame)
            metadata.append(picture.metadata)
    if len(frames) > len(paths):
        _logger.info("Read %d frames, from %s to %s.", len(frames), names[0], names[-1])
    if sum(path.is_dir() and not is_medical(path) for path in paths) > 1:
        _logger.info("Taking the folders as one stack; `sparsefuse batch` would pair their files.")
    settings = reading.settings(origins)
    if len(paths) == 1:
        settings["task"] = reading.task or "focus"
    sources = Sources(frames, recipe, names=names, scratch=scratch, **settings)
    if settings["task"] is None:
        announce_task(sources.task)
    return sources, metadata[sources.reference]


def announce_task(task: str) -> None:
    _logger.info("Task: %s (detected; set another with --task).", task)


def _expanded(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        is_stack = path.is_dir() and not is_medical(path)
        found = list(files_by_name(path).values()) if is_stack else [path]
        if not found:
            raise ValueError(f"there are no images in {path}; give the folder that holds the files")
        files += found
    return files
