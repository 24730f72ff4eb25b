"""Saved alignments: JSON with a format version."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io._files import FilePath, reading, write_text

FORMAT_VERSION = 1


class Transform(NamedTuple):
    """How the sources of a rig lie on its reference."""

    matrices: NDArray[np.float64]
    """(n_sources, 3, 3): from the reference's (x, y, 1) to each source's, at pixel centres."""
    sizes: list[tuple[int, int]]
    """Each source's width and height."""
    reference: int

    def save(self, path: FilePath) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            **self._asdict(),
            "matrices": self.matrices.tolist(),
        }
        write_text(path, json.dumps(content, indent=1) + "\n")


def load_transform(path: FilePath) -> Transform:
    """Read what `Transform.save` or `sparsefuse register` wrote."""
    with reading(path):
        content = json.loads(Path(path).read_bytes())
        if not isinstance(content, dict) or not {"format_version", *Transform._fields} <= set(
            content
        ):
            raise ValueError("it is not a transform that `sparsefuse register` wrote")
        if content["format_version"] > FORMAT_VERSION:
            raise ValueError("a newer sparsefuse wrote it; upgrade to read it")
        sizes = [(int(width), int(height)) for width, height in content["sizes"]]
        matrices = np.array(content["matrices"], float).reshape(len(sizes), 3, 3)
        if not np.isfinite(matrices).all() or content["reference"] not in range(len(sizes)):
            raise ValueError("its matrices must be finite, and its reference one of its sources")
        return Transform(matrices, sizes, int(content["reference"]))
