"""Metrics that filter by the eye's contrast sensitivity, as Zheng Liu implemented them."""

import math

import numpy as np
from scipy import fft

from sparsefuse.metrics._base import FUSED, Doubles, Request, pad, stretch, sum_over_bands
from sparsefuse.metrics._edges import sobel
from sparsefuse.transforms._filters import correlate

_BLOCK = 16


def perceptual(request: Request) -> dict[str, float]:
    stretched = [stretch(image) for image in request.images]
    if any(image is None for image in stretched):
        return {"q_cb": math.nan, "q_cv": math.nan}
    request = request._replace(images=np.array(stretched))
    height, width = request.images.shape[1:]
    cycles = np.hypot(
        fft.fftfreq(height, 1 / height)[:, np.newaxis], fft.rfftfreq(width, 1 / width)
    )
    measures = {"q_cb": _q_cb, "q_cv": _q_cv}
    return {name: measures[name](request, cycles) for name in measures if name in request.names}


def _q_cb(request: Request, cycles: Doubles) -> float:
    """Chen and Blum (2009)."""
    radius = cycles / 15
    response = np.exp(-((radius / 15.3870) ** 2)) - 0.7622 * np.exp(-((radius / 1.3456) ** 2))
    n_images, height, width = request.images.shape
    seen = np.zeros((n_images, height + 30, width + 30))
    for image, out in zip(request.images, seen, strict=True):
        out[15:-15, 15:-15] = _filtered(image.astype(np.float64), response, request.n_threads)
    # The reference does not renormalise these.
    narrow, wide = (
        np.exp(-0.5 * (np.arange(-15, 16) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi))
        for sigma in (2, 4)
    )

    def total(band: Doubles) -> float:
        contrasts = np.abs([correlate(each, narrow) / correlate(each, wide) - 1 for each in band])
        squares = contrasts * contrasts
        masked = contrasts * squares / (squares + 0.0001)
        sources, fused = masked[:FUSED], masked[FUSED]
        kept = np.minimum(sources, fused) / np.maximum(sources, fused)
        return np.sum(np.sum(sources**2 * kept, axis=0) / np.sum(sources**2, axis=0))

    return float(sum_over_bands(total, seen, 31, request.n_threads)) / (height * width)


def _q_cv(request: Request, cycles: Doubles) -> float:
    """Chen and Varshney (2007)."""
    radius = 0.144 * cycles / 4
    response = 2.6 * (0.0192 + radius) * np.exp(-(radius**1.1))
    weighted = total = np.float64(0)
    for source, padded in zip(
        request.images, pad(request.images[:FUSED], 1, "constant"), strict=False
    ):
        loss = _filtered(source - request.images[FUSED].astype(float), response, request.n_threads)
        for top in range(0, len(source), _BLOCK):
            across, down = sobel(padded[top : top + _BLOCK + 2].astype(np.float64))
            squares = across * across + down * down
            saliencies = _block_sums(squares * squares * np.sqrt(squares))
            weighted += np.sum(saliencies * _block_sums(loss[top : top + _BLOCK] ** 2)) / _BLOCK**2
            total += saliencies.sum()
    return float(weighted / total)


def _filtered(image: Doubles, response: Doubles, n_threads: int) -> Doubles:
    spectrum = fft.rfft2(image, workers=n_threads)
    spectrum *= response
    return fft.irfft2(spectrum, image.shape, workers=n_threads, overwrite_x=True)


def _block_sums(rows: Doubles) -> Doubles:
    return np.add.reduceat(rows.sum(axis=0), np.arange(0, rows.shape[1], _BLOCK))
