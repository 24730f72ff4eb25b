"""Dictionary files: `.npz` archives with a format version, which can run no code."""

import zipfile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse.io._files import FilePath, reading, replacing

FORMAT_VERSION = 1
_AXES = "n_atoms", "n_features"


def save_dictionary(path: FilePath, dictionary: ArrayLike) -> None:
    """Write atoms of shape (n_atoms, n_features) to `path`, whole or not at all."""
    atoms = _checks.real_array(dictionary, "dictionary", _AXES)
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, dictionary=atoms)


def load_dictionary(path: FilePath) -> NDArray[Any]:
    """Read the atoms that `save_dictionary` or `sparsefuse train dictionary` wrote."""
    with reading(path), open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz file")
        file.seek(0)
        archive = np.load(file, allow_pickle=False)
        if archive.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise ValueError("a newer sparsefuse wrote it; upgrade to read it")
        if "dictionary" not in archive:
            raise ValueError("it holds no array named 'dictionary'")
        return _checks.real_array(archive["dictionary"], "the dictionary", _AXES)
