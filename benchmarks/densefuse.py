"""DenseFuse inference beside the plain eager float32 network, and its memory."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from _common import best_times, enlarged, grey, heading, row, run, save_enlarged_pair, source_paths

import sparsefuse as sf
from sparsefuse import deep
from tests.naive_deep import densefuse

PAIR = [grey(path) for path in source_paths("tno/03")]


def against_plain(method, height, width, n_threads):
    torch.set_num_threads(n_threads)
    pair, network, results = (
        [enlarged(each, height, width) for each in PAIR],
        deep.load_densefuse(),
        {},
    )
    ours, plain = best_times(
        lambda: results.update(ours=sf.fuse(pair, method, n_threads=n_threads)),
        lambda: results.update(plain=densefuse(network, pair, method)),
        repeats=2,
    )
    error = np.abs(results["ours"] - results["plain"]).max()
    row(f"`{method}`", f"{width}x{height}", n_threads, ours, plain, plain / ours, error)


if __name__ == "__main__":
    heading("Method", "Size", "Threads", "s", "Plain, s", "Speed-up", "Largest difference")
    against_plain("refined-densefuse", 512, 512, 1)
    against_plain("refined-densefuse", 512, 512, 2)
    against_plain("refined-densefuse", 768, 1024, 2)
    against_plain("densefuse-add", 512, 512, 2)
    against_plain("densefuse-l1", 512, 512, 2)
    heading("12-megapixel grey pair, two cores", "s", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        paths, output = save_enlarged_pair("tno/03", folder, 3000, 4000), Path(folder, "f.png")
        row("`refined-densefuse`", *run("fuse", *paths, "-o", output, "-m", "refined-densefuse"))
