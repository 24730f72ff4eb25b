"""From the paths that a user gives to the sources of each fusion."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.fusion._options import Options
from sparsefuse.image import Image
from sparsefuse.io._datasets import files_by_name, require_no_raw_twins
from sparsefuse.io._format import Limits, suffix_of
from sparsefuse.io._images import position_of, read_sources, with_outer_axes
from sparsefuse.io._scratch import Scratch
from sparsefuse.io.dicom._choice import Chosen, with_series

_logger = logging.getLogger("sparsefuse")
_MAX_DECODERS = 4  # Each holds a whole frame, up to three times over.


def read_positions(
    paths: Sequence[Path], options: Options, scratch: Scratch, outer_axes: str = ""
) -> list[list[Image]]:
    """Return one list of sources; or of a microscope's file, one for each position."""
    contents = _decoded(_files_among(with_series(paths, options.series)), options, scratch)
    if len(contents) > 1:
        _require_frames(contents)
        positions = [list(itertools.chain(*contents))]
    else:
        groups = [list(frames) for _, frames in itertools.groupby(contents[0], position_of)]
        positions = _with_depth(groups, options)
    first, last = positions[0][0], positions[-1][-1]
    if len(positions) > 1:
        _logger.info("Read %d positions from %s.", len(positions), first.path)
    elif (n_frames := len(positions[0])) > len(paths) and last.path and not options.series:
        _logger.info("Read %d frames, from %s to %s.", n_frames, first.name, last.name)
    if all(each.affine is not None for each in positions[0]):  # An image of them is a preview.
        return positions
    return [[with_outer_axes(each, outer_axes) for each in frames] for frames in positions]


def files_read(positions: Sequence[Sequence[Image]]) -> set[Path]:
    """Return the files that a microscope's, or a DICOM study's folder, led to."""
    sets = [each[0].metadata.microscopy for each in positions]
    series = [image.metadata.dicom for each in positions for image in each]
    return {path for known in (*sets, *series) if known for path in known.files}


def _files_among(paths: Sequence[Path | Chosen]) -> list[Path | Chosen]:
    stacks = {
        x: list(files_by_name(x).values()) for x in paths if isinstance(x, Path) and x.is_dir()
    }
    if empty := [folder for folder, files in stacks.items() if not files]:
        raise ValueError(f"there are no images in {empty[0]}; give the folder that holds the files")
    if len(stacks) > 1 and len(set(map(len, stacks.values()))) == 1:
        raise OptionError(
            "the folders hold as many images each, so may be two sides or one stack; use "
            "`sparsefuse batch` to pair their files, or name a stack's files, as in a/* b/*"
        )
    files: list[Path | Chosen] = []
    for path in paths:
        files += stacks.get(path, [path]) if isinstance(path, Path) else [path]
    if len(files) > 2:  # Two may be meant as a pair.
        require_no_raw_twins([each for each in files if isinstance(each, Path)])
    return files


def _decoded(
    files: Sequence[Path | Chosen], options: Options, scratch: Scratch
) -> list[list[Image]]:
    leads = {suffix_of(path): path for path in reversed(files) if isinstance(path, Path)}
    is_alone = len(files) == 1

    def read(path: Path | Chosen) -> list[Image]:
        lead = leads[suffix_of(path)] if isinstance(path, Path) else None
        limits = Limits(options.max_pixels, scratch, lead, True)
        images = read_sources(path, limits)
        # A photograph that is given takes the place of a radiometric file's own.
        return images[:1] if images[0].metadata.thermal_unit and not is_alone else images

    contents = []
    # An OME set is read through its first file.
    if isinstance(files[0], Path) and suffix_of(files[0]).endswith(("tif", "tiff")):
        contents.append(read(files[0]))
        members, files = files_read(contents), files[1:]
        if len(members) > 1:
            files = [x for x in files if isinstance(x, Chosen) or x.resolve() not in members]
    decoded = map_blocks(read, files, min(thread_count(options.n_threads), _MAX_DECODERS))
    return contents + list(track(decoded, "Decoding", len(files)))


def _require_frames(contents: Sequence[Sequence[Image]]) -> None:
    """A microscope's stack is whole, so others with it are other specimens."""
    for first, *others in contents:
        known = first.metadata.microscopy
        if others and known and known.is_stated:
            command = "batch FOLDER" if "Z" in known.axes else "sequence"
            raise OptionError(
                f"{first.path} is a stack of its own, so cannot be fused with other files; give it "
                f"alone, or use `sparsefuse {command}`"
            )


def _with_depth(positions: list[list[Image]], options: Options) -> list[list[Image]]:
    """Leave out a file's overviews and labels. With a task given, time may stand for depth."""
    if not (known := positions[0][0].metadata.microscopy):
        return positions
    deep = [x for x in positions if (own := x[0].metadata.microscopy) and "Z" in own.axes]
    kept = deep or [each for each in positions if len(each) > 1 and options.task]
    first = positions[0][0]
    if not kept:
        held, advice = "a plane at each position" if positions[1:] else "one plane", ""
        if len(positions[0]) > 1:
            held = f"{len(positions[0])} {'time points' if 'T' in known.axes else 'images'}"
            advice = "; if they are really depths, give --task focus"
        elif "C" in known.axes:
            held = f"{first.length('C')} channels"
            advice = "; if they are really depths, relabel them in Fiji, under Image > Properties"
        raise ValueError(f"{first.path} has {held} but no Z axis to fuse along{advice}")
    if n_flat := len(positions) - len(kept):
        _logger.warning(
            "Leaving out %d of the images in %s: they have no Z axis.", n_flat, first.path
        )
    return kept
