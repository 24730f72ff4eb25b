"""Decision maps as pictures to edit: the first source is black, and the last white."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image, LazyRaster
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one


def map_picture(indices: Image, n_sources: int) -> Image:
    greys = _greys(n_sources, np.uint8 if n_sources <= 256 else np.uint16)
    return Image(LazyRaster(indices.shape, greys.dtype, lambda at: greys[indices.pixels[at]]))


def read_map(path: Path, n_sources: int, max_pixels: int | None) -> NDArray[np.intp]:
    """Take each grey for the nearest source's, as an editor's soft brush leaves greys between."""
    picture = np.atleast_3d(read_one(path, Limits(max_pixels)).read().pixels)
    if picture.dtype.kind != "u":
        raise ValueError(f"{path} must be an 8- or 16-bit grey picture")
    if np.mean(np.ptp(picture[::4, ::4], axis=2) > np.iinfo(picture.dtype).max // 50) > 0.2:
        raise ValueError(f"{path} is in colour; give the grey picture that --map wrote")
    greys = picture.mean(axis=2)
    counts = range(max(n_sources - 5, 2), n_sources + 6)
    fits = {n: np.isin(greys[::4, ::4], _greys(n, picture.dtype)).mean() for n in counts}
    if fits[best := max(fits, key=fits.__getitem__)] > max(0.95, fits[n_sources] + 0.05):
        raise ValueError(
            f"{path} is a map for {best} frames, not {n_sources}; make it anew with --map"
        )
    spacing = np.iinfo(picture.dtype).max / (n_sources - 1)
    holds_indices = greys.max() < min(n_sources, spacing / 2)
    return np.rint(greys if holds_indices else greys / spacing).astype(np.intp)


def _greys(n_sources: int, dtype: Any) -> NDArray[Any]:
    return np.rint(np.linspace(0, np.iinfo(dtype).max, n_sources)).astype(dtype)
