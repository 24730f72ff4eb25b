"""Fusing and registering image files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from sparsefuse._errors import OptionError
from sparsefuse._threads import map_blocks
from sparsefuse.io._files import check_output
from sparsefuse.io._folders import images_among, is_medical, is_nifti
from sparsefuse.io._maps import read_map, write_map
from sparsefuse.io._picture import Metadata
from sparsefuse.io._read import read_picture
from sparsefuse.io._write import image_format, storable_dtype, write_image
from sparsefuse.methods._table import create_method
from sparsefuse.pipeline._fuse import colour_table, decisions, transform_of, with_auto_options
from sparsefuse.pipeline._run import render, run
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")

Ranges = Sequence[tuple[str | None, tuple[float, float]]]
"""Windows, each for the source that its key names. Without keys: one for all, or one each."""


def fuse_files(
    paths: Sequence[Path],
    output: Path,
    method: str,
    method_options: dict[str, Any],
    *,
    device: str,
    align: bool | None,
    transform: Path | None,
    colormap: str | None,
    denoise: bool,
    new_map: Path | None,
    given_map: Path | None,
    window: tuple[float, float] | None,
    **reading: Any,
) -> None:
    """`window` is a CT level and width; `reading` is as for `read_sources`."""
    option_files = [
        value
        for value in (*method_options.values(), transform, given_map)
        if isinstance(value, str | Path)
    ]
    if not is_nifti(output):
        image_format(output)
    check_output(output, [*_expanded(paths), *option_files])
    for written in filter(None, (output, new_map)):
        if not is_nifti(written) and written.resolve().parent in map(Path.resolve, paths):
            raise OSError(f"will not write {written} among the frames, where it would count as one")
    if new_map:
        if image_format(new_map) not in ("PNG", "TIFF"):
            raise OptionError("--map must name a PNG or TIFF file")
        if new_map.resolve() == output.resolve():
            raise OptionError("--map and --output must name different files")
        check_output(new_map, _expanded(paths))
    method_options = with_auto_options(method_options, denoise, None)
    chosen, colours = create_method(method, method_options, device), colour_table(colormap)
    if window:
        reading["ranges"] = [
            *reading["ranges"],
            ("0", (window[0] - window[1] / 2, window[0] + window[1] / 2)),
        ]
        _logger.info("Taking %s as the CT source.", paths[0])
    if is_nifti(output):
        from sparsefuse.pipeline._volumes import fuse_volumes

        if align or transform or new_map or given_map:
            raise OptionError(
                "volumes are matched by their geometry; alignment and maps are for images"
            )
        reading["data_range"] = _data_range(reading.pop("ranges"), paths)
        reading["reference"] = _index(reading["reference"], paths)
        fuse_volumes(paths, output, chosen, device, colours, **reading)
        return
    if given_map:
        reading["task"] = reading["task"] or "focus"
    sources, metadata = read_sources(paths, **reading)
    sources.align(align, transform)
    if given_map:
        indices = read_map(given_map, len(sources.planes))
        chosen = create_method(method, with_auto_options(method_options, False, indices), device)
    if reading["task"] is None:
        _logger.info("Task: %s (detected; set another with --task).", sources.task)
    dtype = storable_dtype(output, sources.dtype)
    if dtype != sources.dtype:
        _logger.info("Writing %s, as this format cannot hold %s; TIFF can.", dtype, sources.dtype)
    fusion = run(sources, chosen, device)
    if new_map:
        write_map(new_map, decisions(fusion), len(sources.planes))
    write_image(
        output, render(fusion, sources, chosen, dtype, colours), metadata[sources.reference]
    )


def register_files(
    paths: Sequence[Path], output: Path, points: ArrayLike | None, **reading: Any
) -> None:
    check_output(output, _expanded(paths))
    if output.suffix.lower() != ".json":
        raise OptionError(f"cannot write {output}: its name must end in .json")
    transform_of(read_sources(paths, **reading)[0], points).save(output)


def read_sources(
    paths: Sequence[Path],
    *,
    task: str | None,
    reference: str | None,
    ranges: Ranges,
    max_pixels: int,
    n_threads: int | None,
) -> tuple[Sources, list[Metadata]]:
    """Read files, and the frames of folders and multi-page files."""
    files = _expanded(paths)
    pictures = list(map_blocks(lambda path: read_picture(path, max_pixels), files, n_threads))
    origins, names, frames, metadata = [], [], [], []
    for path, picture in zip(files, pictures, strict=True):
        for page, frame in enumerate(picture.frames, 1):
            origins.append(path)
            names.append(f"{path}, page {page}" if len(picture.frames) > 1 else str(path))
            frames.append(frame)
            metadata.append(picture.metadata)
    if len(frames) > len(paths):
        _logger.info("Read %d frames, from %s to %s.", len(frames), names[0], names[-1])
    if task is None and len(paths) == 1:
        task = "focus"
    sources = Sources(
        frames,
        names=names,
        task=task,
        data_range=_data_range(ranges, origins),
        reference=_index(reference, origins),
        n_threads=n_threads,
    )
    return sources, metadata


def _expanded(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = images_among(path.iterdir()) if path.is_dir() and not is_medical(path) else [path]
        if not found:
            raise ValueError(f"there are no images in {path}")
        files += found
    return files


def _index(key: str | None, paths: Sequence[Path]) -> int | None:
    """Find the source that a path, a file name or an index names."""
    if key is None:
        return None
    for index, path in enumerate(paths):
        if Path(key).resolve() == path.resolve():
            return index
    if len(named := [index for index, path in enumerate(paths) if path.name == key]) == 1:
        return named[0]
    if not (key.isdecimal() and int(key) < len(paths)):
        raise OptionError(
            f"{key} is neither a source's path, nor its index from 0 to {len(paths) - 1}"
        )
    return int(key)


def _data_range(ranges: Ranges, paths: Sequence[Path]) -> Any:
    plain = [window for key, window in ranges if key is None]
    if len(plain) == len(ranges):
        return plain[0] if len(plain) == 1 else plain or None
    if plain:
        raise OptionError("name the source of each range, as in --range FILE=LOW:HIGH")
    named = {_index(key, paths): window for key, window in ranges}
    return [named.get(index) for index in range(len(paths))]
