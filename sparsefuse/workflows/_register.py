"""Finding and saving a rig's transform from image files."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sparsefuse._errors import OptionError
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._register import find_transform
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._outputs import Outputs
from sparsefuse.workflows._sources import read_positions


def register_files(
    paths: Sequence[Path], output: Path, points: ArrayLike | None, options: Options, overwrite: bool
) -> None:
    if output.suffix.lower() != ".json":
        raise OptionError(f"cannot write {output}: its name must end in .json")
    (outputs := Outputs(paths, overwrite)).check(output)
    images, *others = read_positions(paths, options, Scratch(output.parent))
    if others:
        raise ValueError(f"{paths[0]} holds {len(others) + 1} positions, where one is needed")
    transform = find_transform(images, options, points)
    with outputs.open(output) as file:
        transform.save(file)
