"""Visual information fidelity: VIFF (Han et al., 2013) and VIFP (Sheikh and Bovik, 2006)."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._threads import spans
from sparsefuse.metrics._base import FUSED, Doubles, Moments, Request, sum_over_bands
from sparsefuse.transforms._filters import correlate, gaussian_taps

_WINDOWS = 17, 9, 5, 3
_SCALE_WEIGHTS = np.array([1, 0, 0.15, 1]) / 2.15
_TINY = 1e-10


def fidelity(request: Request) -> dict[str, float]:
    images: NDArray[Any] = request.images
    scales: list[Doubles] = []
    for size in _WINDOWS:
        taps = gaussian_taps(size, size / 5)
        if scales:
            images = _decimated(images, taps)
        sums = functools.partial(_information, taps=taps, wants_vifp="vifp_sum" in request.names)
        scales.append(sum_over_bands(sums, images, size, request.n_threads))
    kept, offered = np.moveaxis(np.array(scales), 2, 0)
    return {
        "viff": np.sum(_SCALE_WEIGHTS * kept[:, 0] / offered[:, 0]),
        "vifp_sum": np.sum(kept[:, 1:].sum(axis=0) / offered[:, 1:].sum(axis=0)),
    }


def _decimated(images: NDArray[Any], taps: Doubles) -> Doubles:
    """Filter, and keep every other row and column; in bands, as doubles are large."""
    out = np.empty((len(images), *((side - len(taps)) // 2 + 1 for side in images.shape[1:])))
    for image, small in zip(images, out, strict=True):
        for rows in spans(len(small), 256):
            band = image[2 * rows.start : 2 * rows.stop + len(taps) - 2]
            small[rows] = correlate(band.astype(np.float64), taps, 2)
    return out


def _information(band: Doubles, taps: Doubles, wants_vifp: bool) -> list[tuple[float, float]]:
    """Return the information kept and offered: for VIFF, then for each source's VIFP."""
    moments = Moments(band, taps)
    fused = np.maximum(moments.variance(FUSED), 0)
    channels = []
    for source in range(len(band) - 1):
        variance, covariance = moments.variance(source), moments.covariance(source, FUSED)
        variance = np.where(variance < _TINY, 0, variance)
        gain = np.maximum(covariance / (variance + _TINY), 0) * ((variance > 0) & (fused >= _TINY))
        channels.append(np.array([gain, variance, np.maximum(fused - gain * covariance, _TINY)]))

    def bits(channel: Doubles, noise: float, floor: float) -> tuple[float, float]:
        gain, variance, residual = channel
        kept = np.log10(1 + gain * gain * variance / (residual + noise)).sum()
        return kept + floor * gain.size, np.log10(1 + variance / noise).sum() + floor * gain.size

    weakest = functools.reduce(lambda old, new: np.where(old[0] < new[0], old, new), channels)
    sums = [bits(weakest, 0.005 * 255**2, 1e-7)]
    return sums + [bits(channel, 2, 0) for channel in channels if wants_vifp]
