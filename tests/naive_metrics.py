"""DenseFuse's seven metrics in plain vectorised NumPy and SciPy, from their definitions."""

from importlib import resources

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, signal

EPS = 2.0**-52


def densefuse_scores(a, b, fused):
    a, b, fused = (image.astype(float) for image in (a, b, fused))
    shares = np.bincount(fused.astype(int).ravel()) / fused.size
    unit = [image / 255 for image in (a, b, fused)]
    return {
        "en": -np.sum(shares[shares > 0] * np.log2(shares[shares > 0])),
        "qabf_li": qabf(*unit),
        "scd": sum(np.corrcoef((fused - y).ravel(), x.ravel())[0, 1] for x, y in ((a, b), (b, a))),
        "fmi_w": fmi(*map(meyer_bands, unit)),
        "fmi_dct": fmi(*(fft.dctn(image, norm="ortho") for image in unit)),
        "ssim_a": (ssim(a, fused) + ssim(b, fused)) / 2,
        "ms_ssim": mef_ssim(a, b, fused),
    }


def qabf(a, b, fused):
    def edges(image):
        x = np.pad(image, 1)
        sx = x[2:, :-2] + 2 * x[1:-1, :-2] + x[:-2, :-2] - x[2:, 2:] - 2 * x[1:-1, 2:] - x[:-2, 2:]
        sy = x[2:, :-2] - x[:-2, :-2] + 2 * x[2:, 1:-1] - 2 * x[:-2, 1:-1] + x[2:, 2:] - x[:-2, 2:]
        return np.sqrt(sx**2 + sy**2), np.where(
            sx == 0, np.pi / 2, np.arctan(sy / (sx + (sx == 0)))
        )

    (gf, af), kept, total = edges(fused), 0, 0
    for g, angle in map(edges, (a, b)):
        ratio = np.where(g == gf, gf, np.minimum(g, gf) / np.maximum(np.maximum(g, gf), 1e-300))
        agreement = 1 - np.abs(angle - af) / (np.pi / 2)
        q = (
            0.9994
            / (1 + np.exp(-15 * (ratio - 0.5)))
            * 0.9879
            / (1 + np.exp(-22 * (agreement - 0.8)))
        )
        kept, total = kept + np.sum(q * g), total + g.sum()
    return kept / total


def gauss(image):
    return ndimage.gaussian_filter(image, 1.5, mode="nearest", radius=5)


def ssim(x, y):
    mx, my = gauss(x), gauss(y)
    spread, covariance = gauss(x * x + y * y) - mx**2 - my**2, gauss(x * y) - mx * my
    c1, c2 = 2.55**2, 7.65**2
    return np.mean(
        (2 * mx * my + c1) * (2 * covariance + c2) / ((mx**2 + my**2 + c1) * (spread + c2))
    )


def mef_ssim(*images):
    def covariances(window, a, b, f):
        ma, mb, mf = map(window, (a, b, f))
        pairs = (
            (a, a, ma, ma),
            (b, b, mb, mb),
            (a, b, ma, mb),
            (a, f, ma, mf),
            (b, f, mb, mf),
            (f, f, mf, mf),
        )
        return ((window(x * y) - mx * my)[5:-5, 5:-5] for x, y, mx, my in pairs)

    score = 1
    for exponent in 0.0448, 0.2856, 0.3001:
        boxed = covariances(lambda image: ndimage.uniform_filter(image, 11), *images)
        aa, bb, ab = (121 * next(boxed) for _ in range(3))
        na, nb = np.sqrt(np.maximum(aa, 0)), np.sqrt(np.maximum(bb, 0))
        consistency = (np.sqrt(np.maximum(aa + bb + 2 * ab, 0)) + EPS) / (na + nb + EPS)
        power = np.minimum(np.tan(np.pi / 2 * np.minimum(consistency, 1 - EPS)), 10)
        wa, wb = ((((n + 0.001) / 11) ** power + EPS) / (n + 0.001) for n in (na, nb))
        length = np.sqrt(np.maximum(wa**2 * aa + wb**2 * bb + 2 * wa * wb * ab, 0))
        gain = (np.maximum(na, nb) + 0.001) / np.where(length > 0, length, np.inf)
        wa, wb = wa * gain, wb * gain
        aa, bb, ab, af, bf, ff = covariances(gauss, *images)
        spread = wa**2 * aa + wb**2 * bb + 2 * wa * wb * ab + ff
        score *= np.mean((2 * (wa * af + wb * bf) + 7.65**2) / (spread + 7.65**2)) ** (
            exponent / 0.6305
        )
        even = [np.pad(x, [(0, side % 2) for side in x.shape], "edge") for x in images]
        images = [(x[::2, ::2] + x[1::2, ::2] + x[::2, 1::2] + x[1::2, 1::2]) / 4 for x in even]
    return score


def meyer_bands(image):
    low = np.loadtxt(resources.files("sparsefuse") / "data/dmey_lowpass.txt")
    high = low[::-1] * (-1) ** np.arange(1, 103)

    def halve(x, taps, axis):
        count = (x.shape[axis] + 101) // 2
        padded = np.pad(x, [(101, 101) if each == axis else (0, 0) for each in (0, 1)], "symmetric")
        return signal.upfirdn(taps, padded, down=2, axis=axis).take(range(51, 51 + count), axis)

    rows = [halve(image, taps, 1) for taps in (low, high)]
    bands = np.block([[halve(x, taps, 0) for taps in (low, high)] for x in rows])
    return (bands - bands.min()) / np.ptp(bands)


def fmi(a, b, fused):
    """For features with no two equal windows and no flat one."""
    scores = []
    for top in range(0, len(a) - 2, 4):  # A few rows at a time stay in cache.
        q = distributions(fused[top : top + 6])
        scores += [window_scores(distributions(x[top : top + 6]), q) for x in (a, b)]
    return np.concatenate(scores).mean()


def distributions(features):
    windows = sliding_window_view(features, (3, 3)).transpose(3, 2, 0, 1).reshape(9, -1)
    windows = windows - windows.min(axis=0) + (np.ptp(windows, axis=0) == 0)
    return windows / windows.sum(axis=0)


def window_scores(p, q):
    def entropy(shares):
        shares = shares.reshape(-1, shares.shape[-1])
        return -np.einsum("ij,ij->j", shares, np.log2(np.abs(shares) + 1e-300))

    k = np.arange(1, 10)
    rho = np.mean((p - 1 / 9) * (q - 1 / 9), axis=0) / (p.std(axis=0) * q.std(axis=0) + 1e-300)
    spreads = np.sqrt(np.abs((k**2 @ p - (k @ p) ** 2) * (k**2 @ q - (k @ q) ** 2)))
    cp, cq = p.cumsum(axis=0)[None], q.cumsum(axis=0)[:, None]
    bound = np.where(rho >= 0, np.minimum(cq, cp), np.maximum(cq + cp - 1, 0))
    phi = (
        rho
        * spreads
        / (bound.sum(axis=(0, 1)) - cq.sum(axis=(0, 1)) * cp.sum(axis=(0, 1)) + 1e-300)
    )
    steps = np.diff(np.diff(bound, axis=0, prepend=0), axis=1, prepend=0)
    marginals = entropy(p) + entropy(q)
    joint = entropy(phi * steps + (1 - phi) * q[:, None] * p[None])
    return 2 * (marginals - joint) / (marginals + 1e-300)
