"""How sources lie on their reference. It is saved as JSON, with a format version."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._receipts import saving

_logger = logging.getLogger("sparsefuse")
FORMAT_VERSION = 2  # For volumes. Images' files stay at 1, so that every release reads them.


class Transform(NamedTuple):
    """How the sources of a rig lie on its reference."""

    matrices: NDArray[np.float64]
    """(n_sources, 3, 3): from the reference's (x, y, 1) to each source's, at pixel centres.

    A homography's product is divided by its third element. For volumes it is (n_sources, 4, 4):
    from the reference's millimetres (RAS) to each source's.
    """
    sizes: Sequence[tuple[int, ...]]
    """Each source's width and height, and a volume's number of slices."""
    reference: int

    @property
    def is_for_volumes(self) -> bool:
        return self.matrices.shape[-1] == 4

    @classmethod
    def stretching(cls, sizes: list[tuple[int, int]], reference: int) -> Transform:
        matrices = [np.diag([*np.divide(size, sizes[reference]), 1]) for size in sizes]
        return cls(np.array(matrices), sizes, reference)

    def needed(
        self, sizes: list[tuple[int, int]], reference: int
    ) -> list[NDArray[np.float64] | None]:
        """Return the matrices from a reference, or None for a source that already lies on it."""
        if sizes != list(self.sizes):
            raise self._misfit(sizes, sorted(sizes) == sorted(self.sizes))
        matrices = self.matrices
        if reference != self.reference:
            matrices = matrices @ np.linalg.inv(matrices[reference])
        return [
            None if size == sizes[reference] and np.allclose(matrix, np.eye(3)) else matrix
            for matrix, size in zip(matrices, sizes, strict=True)
        ]

    def poses(self, sizes: list[tuple[int, ...]], reference: int) -> list[NDArray[np.float64]]:
        """Return volumes' matrices from a reference.

        They serve any series of the same frames of reference, such as the PET of a PET/CT.
        """
        if not self.is_for_volumes or len(sizes) != len(self.sizes):
            raise self._misfit(sizes, False)
        others = [size for size, own in zip(sizes, self.sizes, strict=True) if size != own]
        if any(size in self.sizes for size in others):
            raise self._misfit(sizes, True)
        if others:
            _logger.warning(
                "The transform was found on volumes of other sizes; it is right only if these "
                "share their frames of reference, and come in the same order."
            )
        poses = self.matrices @ np.linalg.inv(self.matrices[reference])
        poses[reference] = np.eye(4)
        return list(poses)

    def _misfit(self, sizes: Sequence[tuple[int, ...]], is_shuffled: bool) -> ValueError:
        was, now = (" and ".join("x".join(map(str, x)) for x in y) for y in (self.sizes, sizes))
        advice = "give them in the same order" if is_shuffled else "register these sizes anew"
        return ValueError(f"the transform is for sources of sizes {was}, not {now}; {advice}")

    def save(self, path: FilePath | IO[bytes]) -> None:
        content = {
            "format_version": FORMAT_VERSION if self.is_for_volumes else 1,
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
        sizes = [tuple(map(int, size)) for size in content["sizes"]]
        n_axes = 3 if content["format_version"] > 1 else 2
        if set(map(len, sizes)) != {n_axes}:
            raise ValueError(f"each of its sizes must have {n_axes} numbers")
        matrices = np.array(content["matrices"], float).reshape(len(sizes), n_axes + 1, n_axes + 1)
        if not np.isfinite(matrices).all() or content["reference"] not in range(len(sizes)):
            raise ValueError("its matrices must be finite, and its reference one of its sources")
        if not np.linalg.det(matrices).all():
            raise ValueError("one of its matrices has no inverse")
        return Transform(matrices, sizes, int(content["reference"]))
