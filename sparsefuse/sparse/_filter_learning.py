"""Learning convolutional filters, one crop at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from sparsefuse import _checks
from sparsefuse._progress import hide_progress, track
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._convolutional import convolutional_decode, convolutional_encode

_CROP = 128
_CODING_ITERATIONS = 20
_MOMENTUM = 0.8
_RATE = 0.15


def learn_filters(
    images: Iterable[ArrayLike],
    n_filters: int = 32,
    size: int = 8,
    *,
    penalty: float = 0.05,
    n_steps: int = 500,
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
) -> NDArray[np.float32]:
    """Learn unit-norm filters for `convolutional_encode`.

    Each step codes one random crop, then turns each filter a little against the error's gradient.

    Parameters
    ----------
    images : sequence of array_like of shape (height, width)
        Taken as given: remove their low frequencies first. The penalty suits the scale 0 to 1.

    Returns
    -------
    filters : ndarray of shape (n_filters, size, size)
    """
    planes = [_checks.float_plane(image).astype(np.float32, copy=False) for image in images]
    shape = _checks.positive_int(n_filters, "n_filters"), _checks.positive_int(size, "size"), size
    if not planes or min(min(plane.shape) for plane in planes) < size:
        raise ValueError(f"there must be images, each at least {size} pixels a side")
    rng = np.random.default_rng(random_state)

    def normalised(bank: NDArray[Any]) -> NDArray[np.float32]:
        return unit_rows(bank.reshape(n_filters, -1)).reshape(shape).astype(np.float32)

    # Starting from the centre leaves each filter room to grow.
    taper = np.hanning(size + 2)[1:-1]
    filters, velocity = (
        normalised(rng.standard_normal(shape) * np.outer(taper, taper)),
        np.zeros(shape),
    )
    for step in track(range(_checks.positive_int(n_steps, "n_steps")), "Training"):
        crop = random_crop(planes[rng.integers(len(planes))], rng)
        with hide_progress():
            maps = convolutional_encode(
                crop, filters, penalty, max_iterations=_CODING_ITERATIONS, n_threads=n_threads
            )
        residual = crop - convolutional_decode(maps, filters)
        descent = fft.irfft2(fft.rfft2(maps).conj() * fft.rfft2(residual), crop.shape)[
            :, :size, :size
        ]
        descent -= filters * np.sum(descent * filters, axis=(1, 2), keepdims=True)
        velocity = _MOMENTUM * velocity + (1 - _MOMENTUM) * normalised(descent)
        filters = normalised(filters + _RATE * (1 - step / n_steps) * velocity)
    return filters


def random_crop(plane: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    top, left = (rng.integers(max(side - _CROP, 0) + 1) for side in plane.shape)
    return plane[top : top + _CROP, left : left + _CROP]
