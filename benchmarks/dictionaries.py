"""K-SVD beside dictlearn and SPAMS, and convolutional coding beside SPORCO, on one thread."""

import time

import numpy as np
from _common import best_times, grey, heading, load_spams, real_patches, row, source_paths
from dictlearn import DictionaryLearning
from scipy import ndimage
from sporco import fft as sporco_fft
from sporco.admm.cbpdn import ConvBPDN
from threadpoolctl import threadpool_limits

import sparsefuse as sf

spams = load_spams()
SEEN, UNSEEN = real_patches("train/bsd200", 100_000), real_patches("train/bsd100", 50_000)


def trial(train):
    """Return the seconds that training takes, and its atoms' residual on unseen patches."""
    start = time.perf_counter()
    atoms = train()
    seconds = time.perf_counter() - start
    return seconds, np.linalg.norm(UNSEEN - sf.omp(UNSEEN, atoms) @ atoms) / np.linalg.norm(UNSEEN)


def ours_to_reach(residual):
    for n_iterations in 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113, 150, 200, 300:
        options = {"method": "ksvd", "n_iterations": n_iterations, "n_threads": 1}
        seconds, reached = trial(lambda options=options: sf.learn_dictionary(SEEN, **options))
        if reached <= residual:
            return seconds
    return np.inf


def train_spams(n_batches, **mode):
    return spams.trainDL(SEEN.T, K=256, iter=n_batches, numThreads=1, verbose=False, **mode).T


def train_dictlearn():
    learner = DictionaryLearning(
        n_components=256, n_nonzero_coefs=8, max_iter=10, fit_algorithm="aksvd", random_state=0
    )
    return learner.fit(SEEN[:20_000].astype(float)).components_


def ksvd():
    sf.learn_dictionary(SEEN[:999], method="ksvd", n_iterations=1)
    peers = {
        "dictlearn AK-SVD, 10 iterations on 20 000": train_dictlearn,
        "SPAMS, l1 penalty 0.1, 200 batches": lambda: train_spams(200, lambda1=0.1),
        "SPAMS, l1 penalty 0.1, 1000 batches": lambda: train_spams(1000, lambda1=0.1),
        "SPAMS, 8-atom OMP, 200 batches": lambda: train_spams(200, lambda1=8, mode=3),
    }
    heading("Peer", "Its residual", "Its s", "K-SVD's s to match it", "Speed-up")
    for name, train in peers.items():
        seconds, residual = trial(train)
        ours = ours_to_reach(residual)
        row(name, f"{residual:.4f}", seconds, ours, seconds / ours)


def convolutional(dtype):
    image = grey(source_paths("lytro/05")[0])[130:386, 130:386].astype(dtype) / 255
    detail, filters = image - ndimage.gaussian_filter(image, 2), sf.load_filters().astype(dtype)
    options = ConvBPDN.Options({"MaxMainIter": 500, "RelStopTol": 1e-3, "FastSolve": True})
    maps = {}

    def ours():
        maps["ours"] = sf.convolutional_encode(detail, filters, 0.01, n_threads=1)

    def theirs():
        solver = ConvBPDN(np.moveaxis(filters, 0, 2), detail, 0.01, options, dimK=0)
        maps["theirs"] = np.moveaxis(solver.solve().squeeze(), 2, 0)

    times = best_times(ours, theirs, repeats=1)
    objectives = [
        np.sum((sf.convolutional_decode(each, filters) - detail) ** 2) / 2
        + 0.01 * np.abs(each).sum()
        for each in maps.values()
    ]
    row(dtype.__name__, *times, times[1] / times[0], f"{objectives[0] / objectives[1]:.5f}")


if __name__ == "__main__":
    sporco_fft.pyfftw_threads = 1
    with threadpool_limits(1):
        ksvd()
        heading("256x256, 32 filters", "sparsefuse, s", "SPORCO, s", "Speed-up", "Objective ratio")
        convolutional(np.float32)
        convolutional(np.float64)
