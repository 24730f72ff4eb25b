"""The classical methods beside their peers or floors, on one thread, and their memory."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import spams  # noqa: F401  (so that its BLAS is limited too)
from _common import best_times, enlarged, grey, heading, row, run, source_paths, spams_omp
from PIL import Image
from scipy import fft
from threadpoolctl import threadpool_limits

import sparsefuse as sf

PAIR = [grey(path) for path in source_paths("lytro/05")]
SQUARE = np.ones((3, 3), np.uint8)


def to_bytes(plane):
    return np.rint(np.clip(plane, 0, 255)).astype(np.uint8)


def sr_on_spams(pair):
    atoms = sf.load_dictionary()
    patches = np.array([sf.extract_patches(each.astype(np.float32), 8, 2) for each in pair])
    means = patches.mean(axis=2, keepdims=True)
    first, second = (spams_omp(each, atoms, 64, 1, 0.1).T for each in patches - means)
    wins = np.asarray(abs(first).sum(axis=1) >= abs(second).sum(axis=1))
    fused = np.where(wins, first @ atoms + means[0], second @ atoms + means[1])
    return to_bytes(sf.merge_patches(fused, pair[0].shape, 2))


def laplacian_on_opencv(pair):
    planes, details = [each.astype(np.float32) for each in pair], []
    for _ in range(4):
        bases = [cv2.pyrDown(plane) for plane in planes]
        size = planes[0].shape[::-1]
        a, b = (x - cv2.pyrUp(base, dstsize=size) for x, base in zip(planes, bases, strict=True))
        wins = (cv2.dilate(np.abs(a), SQUARE) > cv2.dilate(np.abs(b), SQUARE)).view(np.uint8)
        details.append(cv2.copyTo(a, cv2.medianBlur(wins, 3), b))
        planes = bases
    fused = (planes[0] + planes[1]) / 2
    for detail in reversed(details):
        fused = cv2.pyrUp(fused, dstsize=detail.shape[::-1]) + detail
    return to_bytes(fused)


def gff_on_opencv(pair):
    def guided(guide, image, radius, epsilon):
        def mean(values):
            return cv2.blur(values, (2 * radius + 1,) * 2)

        guide_mean, image_mean = mean(guide), mean(image)
        slope = mean(guide * image) - guide_mean * image_mean
        slope /= mean(guide * guide) - guide_mean * guide_mean + epsilon
        return np.clip(mean(slope) * guide + mean(image_mean - slope * guide_mean), 1e-12, 1)

    planes = [each / np.float32(255) for each in pair]
    a, b = (cv2.GaussianBlur(np.abs(cv2.Laplacian(x, -1)), (11, 11), 5) for x in planes)
    first = (a >= b).astype(np.float32)
    bases = [cv2.blur(plane, (31, 31), borderType=cv2.BORDER_REPLICATE) for plane in planes]
    details, fused = [planes[0] - bases[0], planes[1] - bases[1]], 0
    for layers, settings in (bases, (45, 0.3)), (details, (7, 1e-6)):
        a, b = guided(planes[0], first, *settings), guided(planes[1], 1 - first, *settings)
        fused += (a * layers[0] + b * layers[1]) / (a + b)
    return to_bytes(fused * 255)


def transforms_alone(pair, n_bands):
    """Each band needs two inverse FFTs and a forward one; each level needs FFTs and DCTs."""
    plane = pair[0].astype(np.float32)
    spectrum = fft.rfft2(plane)
    for _ in range(n_bands):
        fft.irfft2(spectrum, plane.shape), fft.irfft2(spectrum, plane.shape), fft.rfft2(plane)
    for _ in range(4):
        fft.rfft2(plane), fft.rfft2(plane), fft.irfft2(spectrum, plane.shape)
    for _ in range(3 * (4 + 2)):
        fft.dctn(plane)


PEERS = {
    "sr": ("the same method on SPAMS", sr_on_spams),
    "laplacian": ("OpenCV", laplacian_on_opencv),
    "gff": ("OpenCV", gff_on_opencv),
    "nsct": ("its FFTs and DCTs alone", lambda pair: transforms_alone(pair, 36)),
    "nsst": ("its FFTs and DCTs alone", lambda pair: transforms_alone(pair, 48)),
}


def against_peer(method, height, width):
    pair, (name, peer) = [enlarged(each, height, width) for each in PAIR], PEERS[method]
    ours, theirs = best_times(
        lambda: sf.fuse(pair, method, align=False, n_threads=1),
        lambda: peer(pair),
        repeats=9 if name == "OpenCV" else 2,
    )
    row(f"`{method}`", f"{width}x{height}", ours, name, theirs, ours / theirs)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    heading("Method", "Size", "s", "Peer", "Its s", "Our time over its")
    with threadpool_limits(1):
        against_peer("sr", 256, 256)
        for method in "laplacian", "gff", "nsct", "nsst":
            against_peer(method, 520, 520)
            against_peer(method, 1080, 1920)
    heading("12-megapixel grey pair, two cores", "s", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.png") for name in "abf"]
        for path, image in zip(paths, PAIR, strict=False):
            Image.fromarray(enlarged(image, 3000, 4000)).save(path)
        for method in "nsct", "nsst":
            row(f"`{method}`", *run("fuse", *paths[:2], "-o", paths[2], "-m", method))
