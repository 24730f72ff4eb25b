"""The classical methods beside their peers or floors, on one thread."""

import cv2
from _common import best_times, enlarged, grey, heading, row, source_paths
from _peers import PEERS
from threadpoolctl import threadpool_limits

import sparsefuse as sf

PAIR = [grey(path) for path in source_paths("lytro/05")]


def against_peer(method, height, width):
    pair, (name, peer) = [enlarged(each, height, width) for each in PAIR], PEERS[method]
    ours, theirs = best_times(
        lambda: sf.fuse(pair, method, align=False, n_threads=1),
        lambda: peer(pair),
        repeats=9 if "OpenCV" in name else 2,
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
