"""Finding and saving a rig's transform from image files."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect
from sparsefuse.fusion._register import find_transform, picture_of, sample_of
from sparsefuse.image import Image
from sparsefuse.io._datasets import find_pairs
from sparsefuse.io._folders import dicom_files
from sparsefuse.io._format import format_to_write
from sparsefuse.io._images import with_outer_axes
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._outputs import Outputs
from sparsefuse.workflows._sources import read_positions


def register_files(
    paths: Sequence[Path],
    output: Path,
    points: ArrayLike | None,
    options: Options,
    overwrite: bool,
    homography: bool | None = None,
    picture: Path | None = None,
) -> None:
    """`paths` has a file from each camera, or a folder from each, whose shots are pooled."""
    if output.suffix.lower() != ".json":
        raise OptionError(f"cannot write {output}: its name must end in .json")
    (outputs := Outputs(paths, overwrite)).check(output)
    if picture:
        format_to_write(picture)
        outputs.check(picture)

    def read(files: Sequence[Path]) -> list[Image]:
        images, *others = read_positions(files, options, Scratch(output.parent), "TZ")
        if others:
            raise ValueError(f"{files[0]} holds {len(others) + 1} positions, where one is needed")
        if all(each.affine is not None for each in images):
            return images
        return [with_outer_axes(each, "") for each in images]

    shots = [paths]
    if len(paths) > 1 and all(x.is_dir() and not any(dicom_files(x)) for x in paths):
        pairs = [each.sources for each in find_pairs(paths)]
        shots = list(sample_of(pairs if points is None else pairs[:1]))
    images = map(read, track(shots, "Reading"))
    scene = inspect(next(images), options)
    transform = find_transform(scene, images, points, homography)
    with outputs.open(output) as file:
        transform.save(file)
    if picture:
        outputs.write_image(picture, picture_of(scene, transform))
