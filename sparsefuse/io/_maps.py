"""Decision maps as pictures to edit: the first source is black, and the last white."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io._read import read_image
from sparsefuse.io._write import write_image


def write_map(path: Path, indices: NDArray[Any], n_sources: int) -> None:
    dtype = np.uint8 if n_sources <= 256 else np.uint16
    picture = np.rint(indices * (np.iinfo(dtype).max / (n_sources - 1))).astype(dtype)
    if path.exists() and not np.array_equal(read_image(path), picture):
        raise OSError(
            f"{path} holds another map, perhaps edited; fuse by it with --use-map, or delete it"
        )
    write_image(path, picture)


def read_map(path: Path, n_sources: int) -> NDArray[np.intp]:
    """Take each grey for the nearest source's, as an editor's soft brush leaves greys between."""
    picture = np.atleast_3d(read_image(path))
    if picture.dtype.kind != "u":
        raise ValueError(f"{path} must be an 8- or 16-bit grey picture")
    greys = picture[..., : 3 if picture.shape[2] > 2 else 1].mean(axis=2)
    spacing = np.iinfo(picture.dtype).max / (n_sources - 1)
    holds_indices = greys.max() < min(n_sources, spacing / 2)
    return np.rint(greys if holds_indices else greys / spacing).astype(np.intp)
