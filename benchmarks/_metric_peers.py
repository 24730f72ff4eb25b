"""Each metric's peer or floor, on grey 8-bit sources `a` and `b` and their fusion `f`."""

import _common  # noqa: F401  (so that the tests can be imported)
import cv2
import numpy as np
from scipy import fft
from skimage import measure, metrics

from tests import naive_metrics as naive


def in_doubles(function):
    return lambda *images: function(*(each.astype(float) for each in images))


def blurs(image, count, size):
    for _ in range(count):
        cv2.GaussianBlur(image, (size, size), size / 5)


def round_trips(images):
    return [fft.irfft2(fft.rfft2(each), each.shape) for each in images]


def ssims(pairs):
    return [metrics.structural_similarity(*each, gaussian_weights=True) for each in pairs]


_GRADIENTS = "NumPy", in_doubles(lambda a, b, f: np.hypot(*np.gradient(f)).mean())
_INFORMATION = (
    "scikit-image",
    lambda a, b, f: [metrics.normalized_mutual_information(each, f, bins=256) for each in (a, b)],
)
_EDGES = "plain NumPy", in_doubles(naive.qabf)
_FEATURES = "plain NumPy, without the features", in_doubles(naive.fmi)
_FIDELITY = "its finest filters alone", in_doubles(lambda a, b, f: blurs(f, 8, 17))

METRIC_PEERS = {
    "en": ("scikit-image", lambda a, b, f: measure.shannon_entropy(f)),
    "sd": ("NumPy", lambda a, b, f: f.std()),
    **dict.fromkeys(["sf", "sf4", "ag"], _GRADIENTS),
    **dict.fromkeys(["mi", "q_mi"], _INFORMATION),
    "scd": (
        "NumPy",
        in_doubles(
            lambda a, b, f: [np.corrcoef((f - x).flat, y.flat) for x, y in ((a, b), (b, a))]
        ),
    ),
    **dict.fromkeys(["qabf", "qabf_li", "nabf"], _EDGES),
    "ssim_a": ("scikit-image", lambda a, b, f: ssims([(a, f), (b, f)])),
    "ms_ssim": ("plain NumPy, finest scale", in_doubles(naive.mef_ssim)),
    **dict.fromkeys(["fmi_pixel", "fmi_w", "fmi_dct"], _FEATURES),
    **dict.fromkeys(["viff", "vifp_sum"], _FIDELITY),
    "q_y": ("scikit-image's SSIM", lambda a, b, f: ssims([(a, f), (b, f), (a, b)])),
    "q_cb": ("its filters alone", in_doubles(lambda *x: (round_trips(x), blurs(x[0], 6, 31)))),
    "q_cv": ("its FFTs alone", in_doubles(lambda a, b, f: round_trips([a, b]))),
}
