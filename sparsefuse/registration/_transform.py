"""How sources lie on their reference. It is saved as JSON, with a format version."""

import json
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._receipts import saving

FORMAT_VERSION = 1


class Transform(NamedTuple):
    """How the sources of a rig lie on its reference."""

    matrices: NDArray[np.float64]
    """(n_sources, 3, 3): from the reference's (x, y, 1) to each source's, at pixel centres."""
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
        return Transform(matrices, sizes, int(content["reference"]))


def transform_from_points(
    points: ArrayLike, sizes: list[tuple[int, int]], reference: int
) -> Transform:
    """Two points give a similarity; more, an affine map."""
    from skimage.transform import estimate_transform

    places = np.asarray(points, float)
    if places.ndim != 3 or places.shape[1:] != (len(sizes), 2) or len(places) < 2:
        raise OptionError(f"give two or more points, each with x and y in all {len(sizes)} sources")
    if not ((places >= -0.5) & (places <= sizes)).all():
        raise OptionError("a point lies outside its image; give x before y, in the sources' order")
    kind, matrices = "similarity" if len(places) == 2 else "affine", []
    for theirs in places.swapaxes(0, 1):
        if np.linalg.svd(theirs - theirs.mean(axis=0))[1][min(len(places) - 2, 1)] < 2:
            raise OptionError("the points lie too close together, or along one line")
        fitted = estimate_transform(kind, places[:, reference], theirs)
        misses = fitted.residuals(places[:, reference], theirs)
        if misses.max() > 0.05 * np.ptp(theirs, axis=0).max():
            raise ValueError(
                f"the points do not agree: one is {misses.max():.0f} pixels from the best fit"
            )
        matrices.append(fitted.params.round(12))
    return Transform(np.array(matrices), sizes, reference)
