"""Files of atoms and filters. Ours are `.npz` archives with a format version; none can run code."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._receipts import saving

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "data"
_AXES = {"dictionary": ("n_atoms", "n_features"), "filters": ("n_filters", "height", "width")}


def save_dictionary(path: FilePath, dictionary: ArrayLike) -> None:
    """Write atoms of shape (n_atoms, n_features) to `path`, whole or not at all."""
    save_arrays(path, dictionary=_checks.real_array(dictionary, "dictionary", _AXES["dictionary"]))


def save_filters(path: FilePath, filters: ArrayLike) -> None:
    """Write filters of shape (n_filters, height, width) to `path`, whole or not at all."""
    save_arrays(path, filters=_checks.real_array(filters, "filters", _AXES["filters"]))


def load_dictionary(path: FilePath = SHIPPED / "ksvd.npz") -> NDArray[Any]:
    """Read atoms, as rows, from `.npz`, `.npy` or `.mat`; by default the shipped K-SVD ones.

    MATLAB's atoms are columns, and hold their patches column by column.
    """
    with reading(path):
        atoms, origin = _load(path, "dictionary")
        side = math.isqrt(len(atoms))
        if origin == "matlab":
            if side**2 != len(atoms):
                raise ValueError(
                    f"its columns must be square patches, but have {len(atoms)} values"
                )
            return atoms.reshape(side, side, -1).T.reshape(-1, side**2)
        if origin == "numpy" and side**2 == len(atoms) < atoms.shape[1]:
            raise ValueError(
                f"its shape, {atoms.shape}, suggests atoms in columns. Save the transpose or, if "
                "they are rows, save it with sparsefuse.save_dictionary"
            )
        return atoms


def load_filters(path: FilePath = SHIPPED / "filters.npz") -> NDArray[Any]:
    """Read filters from `.npz`, `.npy` or `.mat`, where they lie along the last axis.

    By default, read the shipped ones.
    """
    with reading(path):
        filters, origin = _load(path, "filters")
        return np.moveaxis(filters, 2, 0) if origin == "matlab" else filters


def save_arrays(path: FilePath | IO[bytes], **arrays: Any) -> None:
    with saving(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def load_arrays(path: FilePath) -> dict[str, NDArray[Any]]:
    """Read an `.npz` archive. Call it inside `reading`."""
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz file")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
    if arrays.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError("a newer sparsefuse wrote it; upgrade to read it")
    return arrays


def _load(path: FilePath, name: str) -> tuple[NDArray[Any], str]:
    """Return the array called `name`, or the only one that could be it, and what wrote it."""
    suffix, axes = Path(path).suffix.lower(), _AXES[name]
    if suffix == ".mat":
        from scipy.io import loadmat

        try:
            with open(path, "rb") as file:
                arrays, origin = loadmat(file), "matlab"
        except NotImplementedError:
            raise ValueError("it is a version 7.3 MAT-file; save it again with '-v7'") from None
    elif suffix == ".npy":
        arrays, origin = {name: np.load(path, allow_pickle=False)}, "numpy"
    else:
        arrays = load_arrays(path)
        origin = "sparsefuse" if "format_version" in arrays else "numpy"
    fitting = [
        key for key, each in arrays.items() if np.ndim(each) == len(axes) and min(each.shape) > 1
    ]
    if name not in arrays and len(fitting) != 1:
        raise ValueError(f"it holds no array named {name!r}, and {len(fitting)} that could be it")
    return _checks.real_array(arrays[name if name in arrays else fitting[0]], name, axes), origin
