"""ITFSAE through the library and the command line."""

import tempfile
from pathlib import Path

import numpy as np
from _common import (
    best_times,
    centred,
    grey,
    heading,
    load_spams,
    real_patches,
    row,
    run,
    save_enlarged_pair,
    source_paths,
    spams_omp,
)
from threadpoolctl import threadpool_limits

import sparsefuse as sf

PAIR = source_paths("lytro/05")


def against_spams(images, dictionary, n_atoms, n_threads):
    patches = centred(np.vstack([sf.extract_patches(each / np.float32(255)) for each in images]))
    options = {"dictionary": dictionary, "n_nonzero_coefs": n_atoms, "n_threads": n_threads}
    ours, theirs = best_times(
        lambda: sf.fuse(images, "itfsae", **options),
        lambda: spams_omp(patches, dictionary, n_atoms, n_threads),
        repeats=3,
    )
    row(n_atoms, n_threads, ours, theirs, theirs / ours)


def commands(folder):
    fuse = "fuse", "-m", "itfsae", "-o", folder / "fused.png"
    heading("Command", "s", "Peak MB")
    row("first `fuse`, compiling", *run(*fuse, *PAIR, NUMBA_CACHE_DIR=str(folder / "cache")))
    row("`fuse`, 520x520 colour, training included", *min(run(*fuse, *PAIR) for _ in range(8)))
    row("`--help`", *min(run("--help") for _ in range(8)))
    large = save_enlarged_pair("lytro/05", folder, 3000, 4000)
    row("`fuse`, 12-megapixel grey", *run(*fuse, *large))


if __name__ == "__main__":
    load_spams()
    dictionary = sf.learn_dictionary(real_patches("train/t91", 100_000), method="sae")
    heading("Atoms", "Threads", "Whole fusion, s", "SPAMS coding alone, s", "Ratio")
    with threadpool_limits(1):
        for n_atoms, n_threads in (4, 1), (4, 2), (8, 1), (8, 2):
            against_spams([grey(path) for path in PAIR], dictionary, n_atoms, n_threads)
    with tempfile.TemporaryDirectory() as folder:
        commands(Path(folder))
