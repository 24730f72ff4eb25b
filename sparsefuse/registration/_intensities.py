"""Matching an image too blurred to have edges, such as PET or SPECT, by its intensities.

Each image is split into layers by brightness, and each layer keeps only its detail. The score is
the sum of the squared canonical correlations between the two images' layers, so any tissue may be
bright in one and dark in the other. Mutual information allows that too, but the head's outline
rules it, and that fits any other head as well.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.registration._similarity import (
    Mask,
    Match,
    Matrix,
    Plane,
    Pyramid,
    Scorer,
    climb,
    is_apart,
    scaling,
    search,
    shift_lengths,
)
from sparsefuse.transforms._warp import warp

_N_LAYERS = 6
_STRIDE = 2  # Layers are blurred, so they are kept at half size.
_SIDE = 256
_BLUR, _SURROUND = 2.0, 1.5  # Bound the detail: in pixels of the thumbnail, and of its layers
_EVENNESS = 0.5
_N_STARTS = 5
_RIVALS = 4, 14  # The lengths of the shifts that a match must stand above
_MIN_PROMINENCE = 6.5  # One patient's SPECT reaches 6 against another's MRI.
_MIN_LEAD = 1.04
_MAX_SHARPNESS = 0.36  # PET and SPECT measure up to 0.30; CT, MRI and photographs, from 0.44.


def is_blurred(image: Plane) -> bool:
    return _sharpness(image) < _MAX_SHARPNESS


def _sharpness(image: Plane) -> float:
    from scipy import ndimage

    small = Pyramid(image, 1).thumbnail(_SIDE)[0]
    fine, coarse = (np.abs(ndimage.gaussian_laplace(small, s) * s**2).mean() for s in (1.5, 4))
    return float(fine / (coarse or 1))


def match_intensities(fixed: Plane, moving: Plane, n_threads: int = 1) -> Match:
    whole, pyramid = Pyramid(fixed, n_threads), Pyramid(moving, n_threads)
    target, grow = whole.thumbnail(_SIDE)
    ours = _whitened(_layers(target, np.ones(target.shape, bool))[::2, ::2])
    scorer = _scorer(target)
    middle, to_layers = complex(*target.shape[::-1]) / (2 * _STRIDE), grow @ scaling(_STRIDE)

    def view(matrix: Matrix) -> tuple[Plane, Mask]:
        return warp(*pyramid.at(matrix @ grow), target.shape)

    def refined(matrix: Matrix) -> tuple[float, Matrix]:
        theirs = _layers(*view(matrix))

        def score(step: Matrix) -> float:
            moved = _whitened(warp(theirs, step @ scaling(2), ours.shape[:2])[0])
            return float(np.square(np.tensordot(ours, moved, ([0, 1], [0, 1]))).sum())

        step = climb(score, middle, abs(middle) / 2, 0.03)
        matrix = matrix @ to_layers @ step @ np.linalg.inv(to_layers)
        return _prominence(scorer(*view(matrix))), matrix

    # A round head fits at several sizes and angles, so climb from several, and want a clear winner.
    starts = search(whole, pyramid, _SIDE, lambda _: scorer, _STRIDE)
    peaks = sorted(map(refined, itertools.islice(starts, _N_STARTS)), key=lambda each: -each[0])
    prominence, matrix = refined(peaks[0][1])
    rival = max((top for top, other in peaks if is_apart(matrix, other, fixed.shape)), default=0)
    return Match(matrix, prominence / _MIN_PROMINENCE * (prominence >= _MIN_LEAD * rival))


def _prominence(scores: NDArray[np.floating]) -> float:
    """Return the score in place over the mean score of its rivals."""
    lengths = shift_lengths(scores.shape)
    rivals = scores[(lengths > _RIVALS[0]) & (lengths < _RIVALS[1])]
    return float(scores[0, 0] / (rivals.mean() or 1))


def _scorer(target: Plane) -> Scorer:
    from scipy import fft

    layers = _layers(target, np.ones(target.shape, bool))
    padded = [fft.next_fast_len(int(each * 1.25), real=True) for each in layers.shape[:2]]
    ours = fft.rfft2(np.moveaxis(layers, 2, 0), padded)[:, np.newaxis]

    def scores(view: Plane, inside: Mask) -> Any:
        theirs = fft.rfft2(np.moveaxis(_layers(view, inside), 2, 0), padded)
        return np.square(fft.irfft2(ours * theirs.conj(), padded)).sum(axis=(0, 1))

    return scores


def _layers(image: Plane, inside: Mask) -> Plane:
    from scipy import ndimage

    def blurred(layers: Plane, sigma: float) -> Any:
        return ndimage.gaussian_filter(layers, (sigma, sigma, 0), mode="nearest")

    low, high = np.quantile(image[inside], [0.005, 0.995]) if inside.any() else (0, 0)
    heights = (image[..., np.newaxis] - low) * _N_LAYERS / (high - low or 1)
    layers = np.clip(heights - np.arange(_N_LAYERS), 0, 1).astype(np.float32)
    layers = blurred(layers, _BLUR)[::_STRIDE, ::_STRIDE]
    is_seen = ndimage.minimum_filter(inside[::_STRIDE, ::_STRIDE], 5)[..., np.newaxis]
    layers = _whitened((layers - blurred(layers, _SURROUND)) * is_seen)
    # Even out the contrast, lest the scalp outweigh the brain.
    energy = blurred(np.square(layers).sum(axis=2, keepdims=True), 2)
    return _whitened(layers / np.sqrt(energy + _EVENNESS * energy.mean() + 1e-12))


def _whitened(layers: NDArray[Any]) -> Plane:
    """Mix the layers so that they are orthonormal, but for those that hold next to nothing."""
    flat = layers.reshape(-1, _N_LAYERS)
    powers, axes = np.linalg.eigh(flat.T @ flat)
    return (flat @ (axes / np.sqrt(powers + 0.01 * powers[-1] + 1e-12))).reshape(layers.shape)
