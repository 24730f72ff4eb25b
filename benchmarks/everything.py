"""Every method, metric and solver beside its peer or floor, small to large, on one thread.

Writes everything.csv and everything.png. The images are scikit-image's, on which nothing was tuned.
A run is left out if the one before suggests that it would pass the budget.
"""

import argparse
import csv
import ctypes
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import tifffile
import torch
from _common import DATA, centred, enlarged, heading, load_spams, row, run, spams_omp
from _metric_peers import METRIC_PEERS
from _peers import PEERS, coding_on_sporco, detail_of
from matplotlib.figure import Figure
from skimage import data
from sklearn.feature_extraction.image import extract_patches_2d
from threadpoolctl import threadpool_limits

import sparsefuse as sf
from sparsefuse.io._dictionaries import SHIPPED


class Case(NamedTuple):
    height: int
    width: int
    is_colour: bool = False
    bits: int = 8
    n_sources: int = 2

    def __str__(self):
        kind = f"{'RGB' if self.is_colour else 'grey'} {self.bits}-bit"
        return f"{self.n_sources} of {self.width}x{self.height} {kind}"

    @property
    def load(self):
        return self.height * self.width * self.n_sources


SMALL, TEN_TIMES = Case(487, 643), Case(1541, 2033)
CASES = [
    Case(64, 64),
    Case(203, 301, True, 16),
    SMALL,
    Case(487, 643, True, 8, 10),
    TEN_TIMES,
    Case(4001, 5999, True, 16),
]
COPY = "import sys, tifffile as t; t.imwrite(sys.argv[1], [*map(t.imread, sys.argv[2:])][0])"


def sources_for(case, task):
    """Return the sources, and a grey 8-bit pair of them."""
    photographs = [data.coffee(), data.chelsea()[::-1]] if task == "infrared" else [data.coffee()]
    sources = []
    for index in range(case.n_sources):
        image = enlarged(photographs[index % len(photographs)], case.height, case.width)
        if task == "focus":
            sharp, image = image, cv2.GaussianBlur(image, (0, 0), 2)
            strip = slice(*(at * case.width // case.n_sources for at in (index, index + 1)))
            image[:, strip] = sharp[:, strip]
        sources.append(image)
    greys = [cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in sources]
    sources = sources if case.is_colour else greys
    return [each * np.uint16(251) if case.bits == 16 else each for each in sources], greys[:2]


def measured(function):
    """Return the best seconds of a few runs, and the most MB that memory rose by."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, times = psutil.Process().memory_info().rss, []
    while sum(times) < 0.3 and len(times) < 30:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return min(times), max(peak - before, 0) / 1e6


class Subject(NamedTuple):
    name: str
    peer_name: str
    prepare: object
    """From sources, a grey pair and their files, to our call, the peer's, and a command or None."""
    task: str = "infrared"
    pairs_only: bool = False


def method(name, task):
    options = {"dictionary": str(SHIPPED / "sae.npz")} if name.startswith("itfsae") else {}
    if name == "u2fusion":
        options = {"weights": str(next((DATA.parent / "checkpoints").glob("*2[fF]usion*")))}

    def prepare(sources, pair, paths):
        def peer():
            """A pair's work for each two sources, and OpenCV's conversions of any colour."""
            if sources[0].ndim == 3:
                planes = [cv2.cvtColor(each, cv2.COLOR_RGB2YCrCb) for each in sources]
                cv2.cvtColor(planes[0], cv2.COLOR_YCrCb2RGB)
            for _ in range(len(sources) // 2):
                PEERS[name][1](pair)

        settings = [f"-p{key}={value}" for key, value in options.items()]
        output = paths[0].with_name("fused.tif")
        command = [
            "fuse",
            *paths,
            "-o",
            output,
            "-m",
            name,
            "--task",
            task,
            "--no-align",
            *settings,
        ]
        return (
            lambda: sf.fuse(sources, name, task=task, align=False, n_threads=1, **options),
            peer,
            command,
        )

    label = f"{name}, {task}" if name == "auto" else name
    return Subject(label, PEERS[name][0], prepare, task, name in ("gtf", "u2fusion"))


def metric(name):
    def prepare(sources, pair, paths):
        fused, grey = (sf.fuse(each, "average", task="infrared") for each in (sources, pair))
        tifffile.imwrite(path := paths[0].with_name("average.tif"), fused)
        return (
            lambda: sf.score(sources, fused, name, task="infrared", n_threads=1),
            lambda: METRIC_PEERS[name][1](*pair, grey),
            ["score", *paths, "--fused", path, "--metrics", name, "--task", "infrared"],
        )

    return Subject(name, METRIC_PEERS[name][0], prepare, pairs_only=True)


def solver(name, peer_name, ours, peer, command=None):
    """`ours` and `peer` take a grey pair, and its patches at stride 4."""

    def prepare(sources, pair, paths):
        patches = np.array([centred(sf.extract_patches(x / np.float32(255), 8, 4)) for x in pair])
        output = paths[0].with_name("atoms.npz")
        return (
            lambda: ours(pair, patches),
            lambda: peer(pair, patches),
            command and ["train", *command, paths[0], "-o", output],
        )

    return Subject(name, peer_name, prepare, pairs_only=True)


def solvers():
    from autoencoder import train_in_torch

    spams = load_spams()
    atoms, filters = sf.load_dictionary(), sf.load_filters()

    def spams_somp(_, patches):
        groups = np.arange(0, 2 * patches.shape[1], 2, dtype=np.int32)
        columns = patches.swapaxes(0, 1).reshape(-1, 64).T
        spams.somp(columns, atoms.T, groups, L=8, eps=0.0, numThreads=1)

    def torch_training(_, patches):
        torch.set_flush_denormal(True)
        train_in_torch(torch.from_numpy(patches[0]))
        torch.set_flush_denormal(False)

    def spams_training(_, patches):
        spams.trainDL(patches[0].T, K=256, iter=320, lambda1=8, mode=3, numThreads=1, verbose=False)

    return [
        solver(
            "extract_patches",
            "scikit-learn",
            lambda pair, _: sf.extract_patches(np.float32(pair[0][:256])),
            lambda pair, _: extract_patches_2d(np.float32(pair[0][:256]), (8, 8)),
        ),
        solver(
            "omp",
            "SPAMS",
            lambda _, patches: sf.omp(patches[0], atoms, n_threads=1),
            lambda _, patches: spams_omp(patches[0], atoms, 8, 1),
        ),
        solver(
            "simultaneous_omp",
            "SPAMS",
            lambda _, patches: sf.simultaneous_omp(patches, atoms, n_threads=1),
            spams_somp,
        ),
        solver(
            "sae",
            "PyTorch",
            lambda _, patches: sf.learn_dictionary(patches[0], method="sae", n_threads=1),
            torch_training,
            ["dictionary", "-m", "sae"],
        ),
        solver(
            "ksvd",
            "SPAMS, coding as many signals",
            lambda _, x: sf.learn_dictionary(x[0], method="ksvd", n_iterations=20, n_threads=1),
            spams_training,
            ["dictionary", "-m", "ksvd", "-pn_iterations=20"],
        ),
        solver(
            "convolutional_encode",
            "SPORCO",
            lambda pair, _: sf.convolutional_encode(detail_of(pair[0]), filters, n_threads=1),
            lambda pair, _: coding_on_sporco(pair[:1]),
        ),
    ]


def run_all(subjects, budget, folder):
    """Yield a record for each subject and case. Ratios are our time over the peer's."""
    latest = {}  # Each side's seconds and load in its last run

    def within_budget(key, case):
        seconds, load = latest.get(key, (0, 1))
        return seconds * (case.load / load if key[0] not in ("sae", "ksvd") else 1) <= budget

    for case in CASES:
        for task in "infrared", "focus":
            sources, pair = sources_for(case, task)
            paths = [folder / f"{index}.tif" for index in range(len(sources))]
            for path, image in zip(paths, sources, strict=True):
                tifffile.imwrite(path, image)
            files_alone = min(
                run(folder / "copy.tif", *paths, program=[sys.executable, "-c", COPY])[0]
                for _ in range(2)
            )
            for each in subjects:
                if each.task != task or (each.pairs_only and case.n_sources > 2):
                    continue
                if not within_budget((each.name, "ours"), case):
                    continue
                ours, peer, command = each.prepare(sources, pair, paths)
                record = {"name": each.name, "peer": each.peer_name, "case": str(case)}
                for side, function in ("ours", ours), ("peer", peer):
                    if within_budget((each.name, side), case):
                        if case == CASES[0]:
                            function()  # Imports and compiles.
                        record[f"{side}_s"], record[f"{side}_mb"] = measured(function)
                        latest[each.name, side] = record[f"{side}_s"], case.load
                if command:
                    record["command_s"], record["command_mb"] = run(*command, "--threads", 1)
                if "peer_s" in record:
                    record["ratio"] = record["ours_s"] / record["peer_s"]
                    if command:
                        record["command_ratio"] = record["command_s"] / (
                            files_alone + record["peer_s"]
                        )
                print(*record.values(), file=sys.stderr)
                yield record


def plot(records, names, path):
    figure = Figure(figsize=(11, 1.5 + 0.24 * len(names)), layout="constrained")
    panels = {
        "ratio": "Library, over the peer",
        "command_ratio": "Command, over the peer and its files",
    }
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for case, marker in zip(CASES, ".xo^sD", strict=True):
            some = [each for each in records if each["case"] == str(case) and key in each]
            places = [names.index(each["name"]) for each in some]
            axes.plot([each[key] for each in some], places, marker, markersize=5, label=str(case))
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", title=title, xlabel="our time over theirs; left is better")
        axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names), -1))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def print_table(records, subjects):
    heading("", "Peer or floor", *CASES, "Time at 10x the size")
    for each in subjects:
        own = {record["case"]: record for record in records if record["name"] == each.name}
        small, large = (own.get(str(case), {}).get("ours_s") for case in (SMALL, TEN_TIMES))
        ratios = (own.get(str(case), {}).get("ratio", "") for case in CASES)
        row(each.name, each.peer_name, *ratios, large / small if small and large else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these methods, metrics or solvers")
    parser.add_argument("--budget", type=float, default=10, help="seconds for one run")
    parser.add_argument("-o", "--output", type=Path, default=Path("."), help="a folder")
    arguments = parser.parse_args()
    subjects = [method("auto", "focus")]
    subjects += [method(name, "infrared") for name in PEERS if name != "u2fusion" or DATA.exists()]
    subjects += [*map(metric, METRIC_PEERS), *solvers()]
    subjects = [
        x for x in subjects if x.name.split(",")[0] in arguments.names or not arguments.names
    ]
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        records = list(run_all(subjects, arguments.budget, Path(scratch)))
    with open(arguments.output / "everything.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for each in records for key in each}))
        writer.writeheader()
        writer.writerows(records)
    plot(records, [each.name for each in subjects], arguments.output / "everything.png")
    print_table(records, subjects)
