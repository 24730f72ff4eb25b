"""Each fusion method's peer or floor, on a grey 8-bit pair and one thread."""

import cv2
import numpy as np
from _common import centred, load_spams, spams_omp
from scipy import fft, sparse
from scipy.sparse.linalg import cg

import sparsefuse as sf

load_spams()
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


def laplacian_on_opencv(pair, fuse_bases=lambda bases: (bases[0] + bases[1]) / 2):
    planes, details = [each.astype(np.float32) for each in pair], []
    for _ in range(4):
        bases = [cv2.pyrDown(plane) for plane in planes]
        size = planes[0].shape[::-1]
        a, b = (x - cv2.pyrUp(base, dstsize=size) for x, base in zip(planes, bases, strict=True))
        wins = (cv2.dilate(np.abs(a), SQUARE) > cv2.dilate(np.abs(b), SQUARE)).view(np.uint8)
        details.append(cv2.copyTo(a, cv2.medianBlur(wins, 3), b))
        planes = bases
    fused = np.float32(fuse_bases(planes))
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


def coding_on_spams(pair, n_atoms):
    atoms = sf.load_dictionary()
    for image in pair:
        for top in range(0, len(image) - 7, 64):
            patches = sf.extract_patches(image[top : top + 71] / np.float32(255))
            spams_omp(centred(patches), atoms, n_atoms, 1)


def coding_on_sporco(images):
    from sporco import fft as sporco_fft
    from sporco.admm.cbpdn import ConvBPDN

    sporco_fft.pyfftw_threads = 1
    filters = np.moveaxis(sf.load_filters(), 0, 2).astype(np.float32)
    options = ConvBPDN.Options({"MaxMainIter": 500, "RelStopTol": 1e-3, "FastSolve": True})
    for image in images:
        ConvBPDN(filters, detail_of(image), 0.01, options, dimK=0).solve()


def detail_of(image):
    plane = image / np.float32(255)
    return plane - cv2.GaussianBlur(plane, (0, 0), 2)


def gtf_on_scipy(pair):
    """Five reweighting passes, each solved until its residual is a fifth."""
    height, width = pair[0].shape
    steps = [sparse.diags([np.r_[-np.ones(n - 1), 0], 1], [0, 1], (n, n)) for n in (height, width)]
    down, across = (
        sparse.kron(steps[0], sparse.eye(width)),
        sparse.kron(sparse.eye(height), steps[1]),
    )
    target = u = (pair[0] / 255 - pair[1] / 255).ravel()
    for _ in range(5):
        weights = sparse.diags(np.sqrt(np.maximum(abs(u - target), 1e-3) / 2))
        stiffness = sparse.diags(8 / np.sqrt(np.maximum((down @ u) ** 2 + (across @ u) ** 2, 1e-5)))
        smoothing = down.T @ stiffness @ down + across.T @ stiffness @ across
        matrix = (sparse.eye(len(u)) + weights @ smoothing @ weights).tocsr()
        right, start = target / weights.diagonal(), u / weights.diagonal()
        goal = np.linalg.norm(right - matrix @ start) / 5
        u = weights @ cg(matrix, right, start, rtol=0, atol=goal, maxiter=500)[0]


def eager_densefuse(pair, method):
    from sparsefuse import deep
    from tests.naive_deep import densefuse

    densefuse(deep.load_densefuse(), pair, method)


def eager_u2fusion(pair):
    import torch

    from sparsefuse import deep

    with torch.no_grad():
        deep.U2Fusion()(torch.tensor(np.array([pair]) / np.float32(255)))


PEERS = {
    "auto": ("OpenCV's Mertens fusion", lambda pair: cv2.createMergeMertens(1, 0, 0).process(pair)),
    "itfsae": ("SPAMS, coding alone", lambda pair: coding_on_spams(pair, 4)),
    "itfsae-paper": ("SPAMS, coding alone", lambda pair: coding_on_spams(pair, 8)),
    "sr": ("the same on SPAMS", sr_on_spams),
    "lp-sr": ("the same on OpenCV and SPAMS", lambda pair: laplacian_on_opencv(pair, sr_on_spams)),
    "csr": ("SPORCO, coding alone", coding_on_sporco),
    "nsct": ("its FFTs and DCTs alone", lambda pair: transforms_alone(pair, 36)),
    "nsst": ("its FFTs and DCTs alone", lambda pair: transforms_alone(pair, 48)),
    "laplacian": ("the same on OpenCV", laplacian_on_opencv),
    "ratio": ("`laplacian` on OpenCV", laplacian_on_opencv),
    "gtf": ("the same on SciPy", gtf_on_scipy),
    "gff": ("the same on OpenCV", gff_on_opencv),
    "average": ("NumPy", lambda pair: to_bytes(np.mean(pair, axis=0, dtype=np.float32))),
    **{
        name: ("eager PyTorch", lambda pair, name=name: eager_densefuse(pair, name))
        for name in ("refined-densefuse", "densefuse-add", "densefuse-l1")
    },
    "u2fusion": ("eager PyTorch", eager_u2fusion),
}
