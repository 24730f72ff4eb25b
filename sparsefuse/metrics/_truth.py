"""Metrics against a known truth, which is the first of the request's two images."""

from skimage import metrics

from sparsefuse.metrics._base import Request


def psnr(request: Request) -> dict[str, float]:
    return {"psnr": metrics.peak_signal_noise_ratio(*request.images, data_range=255)}


def ssim(request: Request) -> dict[str, float]:
    return {"ssim": metrics.structural_similarity(*request.images, data_range=255)}
