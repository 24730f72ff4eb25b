"""DenseFuse's seven metrics beside plain NumPy and SciPy."""

from _common import best_times, grey, heading, row, source_paths
from threadpoolctl import threadpool_limits

import sparsefuse as sf
from tests.naive_metrics import densefuse_scores

if __name__ == "__main__":
    a, b = map(grey, source_paths("tno/03"))
    fused = sf.fuse([a, b])
    with threadpool_limits(1):
        ours, plain, singly = best_times(
            lambda: sf.score([a, b], fused, "densefuse", n_threads=1),
            lambda: densefuse_scores(a, b, fused),
            lambda: [sf.score([a, b], fused, name, n_threads=1) for name in list(sf.METRICS)[:-2]],
            repeats=3,
        )
        (together,) = best_times(lambda: sf.score([a, b], fused, "all", n_threads=1))
    heading("510x505, one thread", "s", "Speed-up")
    row("the seven, plain NumPy and SciPy", plain, "")
    row("the seven, sparsefuse", ours, plain / ours)
    row("all 21, one call each", singly, "")
    row("all 21, one call", together, singly / together)
