"""How sources lie on their reference. It is saved as JSON, with a format version."""

import json
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._receipts import saving

FORMAT_VERSION = 1


class Transform(NamedTuple):
    """How the sources of a rig lie on its reference."""

    matrices: NDArray[np.float64]
    """(n_sources, 3, 3): from the reference's (x, y, 1) to each source's, at pixel centres.

    A homography's product is divided by its third element.
    """
    sizes: list[tuple[int, int]]
    """Each source's width and height."""
    reference: int

    @classmethod
    def stretching(cls, sizes: list[tuple[int, int]], reference: int) -> Transform:
        matrices = [np.diag([*np.divide(size, sizes[reference]), 1]) for size in sizes]
        return cls(np.array(matrices), sizes, reference)

    def needed(
        self, sizes: list[tuple[int, int]], reference: int
    ) -> list[NDArray[np.float64] | None]:
        """Return the matrices from a reference, or None for a source that already lies on it."""
        if sizes != list(self.sizes):
            was, now = (" and ".join(f"{x}x{y}" for x, y in each) for each in (self.sizes, sizes))
            is_shuffled = sorted(sizes) == sorted(self.sizes)
            advice = "give them in the same order" if is_shuffled else "register these sizes anew"
            raise ValueError(f"the transform is for sources of sizes {was}, not {now}; {advice}")
        matrices = self.matrices
        if reference != self.reference:
            matrices = matrices @ np.linalg.inv(matrices[reference])
        return [
            None if size == sizes[reference] and np.allclose(matrix, np.eye(3)) else matrix
            for matrix, size in zip(matrices, sizes, strict=True)
        ]

    def save(self, path: FilePath | IO[bytes]) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            **self._asdict(),
            "matrices": self.matrices.tolist(),
        }
        with saving(path) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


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
        if not np.linalg.det(matrices).all():
            raise ValueError("one of its matrices has no inverse")
        return Transform(matrices, sizes, int(content["reference"]))
