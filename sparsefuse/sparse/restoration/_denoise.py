"""Denoising: the public function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse import _checks
from sparsefuse._progress import track
from sparsefuse._threads import thread_count
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse.restoration._adapting import adapted
from sparsefuse.sparse.restoration._noise import noise_levels
from sparsefuse.sparse.restoration._planes import Picture
from sparsefuse.sparse.restoration._rebuilding import SIZE, PatchCoder, noise_limits, shipped_atoms
from sparsefuse.sparse.restoration._scales import doubled, halved
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._patches import Floats

_N_ITERATIONS = 10
_LEAST_NOISE = 1e-6  # Float32 rounds a plane by nearly this much.
_MARGIN = 1.03  # Atoms that were learned from this noise fit a little more of it.
_LEARNING_MARGIN = 1.13  # Keeps out the patches that pass the bound by their noise alone.
_NOISY_SHARE = 1 / (1 + SIZE**2)  # The noisy image counts as one more patch.


def denoise(
    image: ArrayLike,
    sigma: float | None = None,
    *,
    dictionary: ArrayLike | None = None,
    n_threads: int | None = None,
) -> NDArray[Any]:
    """Remove white noise, with atoms that are learned from the image (Elad and Aharon, 2006).

    Every 8 x 8 patch is coded until what is left could be noise alone, and the patches are
    averaged. Unlike the paper, the lowest frequencies come from doing the same at half size.

    Parameters
    ----------
    image : array_like of shape (height, width) or (height, width, n_channels)
        Grey or RGB, with any alpha last; of any real dtype and scale.
    sigma : float, optional
        The noise's standard deviation in each channel, in the image's own units. By default it is
        estimated, for brightness and colour apart.
    dictionary : array_like of shape (n_atoms, 64), optional
        Atoms to use as they are, without learning.
    n_threads : int, optional
        All cores by default. The result does not depend on it.

    Returns
    -------
    clean : ndarray
        Of the image's shape and dtype, within its range, and with its alpha.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> print(noisy.std().round(), denoise(noisy).std() < 1.5)
    10.0 True
    """
    sigma = None if sigma is None else _checks.non_negative(sigma, "sigma")
    atoms = None if dictionary is None else _checked(dictionary)
    picture, n_threads = Picture.of(image), thread_count(n_threads)
    if picture.invalid.any():
        raise ValueError("the image has NaN, infinite or masked pixels; inpaint them first")
    if sigma == 0 or (window := picture.window()).span == 0:
        return picture.samples.reshape(picture.shape).copy()
    planes = picture.planes(window)
    if sigma is None:
        noises = noise_levels(planes, picture.mixing)
    else:
        gain = float(np.linalg.norm(picture.mixing[0]))
        noises = [gain * sigma / window.span] * len(planes)
    for plane, noise in track(zip(planes, noises, strict=True), "Denoising", len(planes)):
        if noise > _LEAST_NOISE:
            plane[:] = _denoised(plane, min(noise, 1), atoms, n_threads)
    return picture.restored(planes, window)


def _checked(dictionary: ArrayLike) -> Floats:
    atoms = _checks.real_array(dictionary, "dictionary", ("n_atoms", str(SIZE**2)))
    if atoms.shape[1] != SIZE**2 or not len(atoms):
        raise ValueError(f"dictionary must have shape (n_atoms, {SIZE**2}), got {atoms.shape}")
    _checks.require_finite(atoms, "dictionary")
    return unit_rows(atoms).astype(np.float32)


def _denoised(plane: Floats, noise: float, atoms: Floats | None, n_threads: int) -> Floats:
    if atoms is None:
        limits = noise_limits(_LEARNING_MARGIN * noise)
        atoms = adapted(shipped_atoms(), plane, limits, _N_ITERATIONS, n_threads)
    fine, coarse = (
        PatchCoder(atoms, noise_limits(_MARGIN * level)).rebuilt(each, 1, n_threads)
        for each, level in ((plane, noise), (halved(plane), noise / 2))
    )
    # Noise that is wider than a patch survives in the patches' means, as blotches.
    fine += doubled(smooth(smooth(coarse - halved(fine))), plane.shape)
    fine += _NOISY_SHARE * (plane - fine)
    return fine
