"""A multi-focus pair with a known truth, made from data that scikit-image bundles."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data

from sparsefuse.fusion._arrays import fuse
from sparsefuse.io._sheets import contact_sheet
from sparsefuse.workflows._outputs import Outputs

_MAX_BLUR = 3.5  # Gaussian sigma, in pixels
_N_BLURS = 6


def run_demo(folder: Path, overwrite: bool) -> dict[str, float]:
    """Write the sources, truth, result and `comparison.png`; return each image's PSNR."""
    outputs = Outputs([], overwrite)
    for name in "near", "far", "fused", "truth", "comparison":
        outputs.check(folder / f"{name}.png", "name another folder", makes_folder=True)
    near, far, truth = motorcycle_pair()
    images = {"near": near, "far": far, "fused": fuse([near, far])}
    psnrs = {name: _psnr(truth, image) for name, image in images.items()}
    sheet = contact_sheet([(f"{name}: {psnrs[name]:.1f} dB", x) for name, x in images.items()])
    for name, image in {**images, "truth": truth, "comparison": sheet}.items():
        outputs.write_image(folder / f"{name}.png", image)
    return psnrs


def motorcycle_pair() -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the photograph focused near, focused far, and as it is.

    It is from the Middlebury 2014 stereo set (Scharstein et al.), with its measured disparity.
    """
    photograph, _, disparity = data.stereo_motorcycle()
    nearest = ndimage.distance_transform_edt(
        ~np.isfinite(disparity), return_distances=False, return_indices=True
    )
    disparity = ndimage.gaussian_filter(disparity[tuple(nearest)], 1)
    # Each depth is sharp in one source, and blurs in the other with its distance from the middle.
    offset = (disparity - np.median(disparity)) / disparity.std()
    near, far = (_defocus(photograph, np.clip(sign * 2 * offset, 0, 1)) for sign in (-1, 1))
    return near, far, photograph


def _defocus(photograph: NDArray[np.uint8], amount: NDArray[Any]) -> NDArray[np.uint8]:
    result = np.zeros(photograph.shape, np.float32)
    for level in range(_N_BLURS + 1):
        share = np.maximum(1 - np.abs(amount * _N_BLURS - level), 0)[..., np.newaxis]
        sigma = _MAX_BLUR * level / _N_BLURS
        result += share * ndimage.gaussian_filter(photograph, (sigma, sigma, 0), output=np.float32)
    return np.rint(result).astype(np.uint8)


def _psnr(truth: NDArray[np.uint8], image: NDArray[np.uint8]) -> float:
    """scikit-image's would import `scipy.stats`, for a quarter of the demo's time."""
    return float(10 * np.log10(255**2 / np.mean((truth - image.astype(float)) ** 2)))
