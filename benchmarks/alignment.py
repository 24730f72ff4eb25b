"""Known warps of the real pairs, recovered or refused; and mismatched pairs, which must be refused.

Usage: python benchmarks/alignment.py [SEED...]
"""

import itertools
import sys

import numpy as np
from _common import DATA, heading, row, source_paths

import sparsefuse as sf
from tests.warps import mean_error, moved, random_warp

GROUPS = {
    "Synthetic focus": ("focus", 0.3, ["focus-truth/*"]),
    "Real focus": ("focus", 0.3, ["lytro/*", "gray-focus/*"]),
    "Infrared and visible": ("infrared", 1.5, ["tno/*", "vifb/*"]),
    "CT or MRI against MRI": ("medical", 1.5, ["medical/ct-*", "medical/mr-*"]),
    "PET against MRI": ("medical", 1.5, ["medical/pet-*"]),
    "SPECT against MRI": ("medical", 1.5, ["medical/spect-*"]),
}


def pairs(patterns):
    scenes = [scene for pattern in patterns for scene in sorted(DATA.glob(pattern))]
    return {scene: list(map(sf.read_image, source_paths(scene))) for scene in scenes}


def match(a, b, task):
    try:
        return sf.register([a, b], task=task, reference=1, n_threads=1).matrices[0]
    except ValueError:
        return None


def recover(name, seeds):
    """Real pairs are themselves some pixels out, so the warp is what changes in the match."""
    task, limit, patterns = GROUPS[name]
    errors, offsets = [], []
    for index, (scene, (a, b)) in enumerate(pairs(patterns).items()):
        before = np.eye(3) if name == "Synthetic focus" else match(a, b, task)
        for seed in seeds:
            warp = random_warp(a.shape, np.random.default_rng([seed, index]))
            if (after := match(moved(a, warp), b, task)) is None:
                errors.append(np.nan)
            else:
                offsets.append(mean_error(after, warp, a.shape))
                errors.append(
                    np.inf if before is None else mean_error(after, warp @ before, a.shape)
                )
            if not errors[-1] <= limit:
                print(f"{scene.name}, seed {seed}: {errors[-1]:.2f}", file=sys.stderr)
    errors, offsets = np.array(errors), np.array(offsets)
    kinds = errors <= limit, np.isnan(errors), np.isfinite(errors) & (errors > limit)
    counts = map(np.sum, (*kinds, np.isinf(errors), offsets <= limit))
    row(name, limit, len(errors), *counts, np.median(offsets), offsets.max())


def mismatch(name, most=60):
    task, _, patterns = GROUPS[name]
    crossed = [
        (first, second, a, b)
        for (first, (a, _)), (second, (_, b)) in itertools.permutations(pairs(patterns).items(), 2)
        if a.shape[:2] == b.shape[:2]
    ]
    crossed, n_accepted = crossed[:: -(-len(crossed) // most)], 0
    for first, second, a, b in crossed:
        if match(a, b, task) is not None:
            n_accepted += 1
            print(f"{first.name} passed for {second.name}", file=sys.stderr)
    row(name, len(crossed), n_accepted)


if __name__ == "__main__":
    heading(
        *("Pairs", "Limit", "Warps", "Recovered", "Refused", "Over the limit", "Unchecked"),
        *("Within it of the warp alone", "Median from the warp alone", "Worst"),
    )
    for name in GROUPS:
        recover(name, list(map(int, sys.argv[1:])) or [201, 202, 203])
    heading("Sources from two scenes", "Pairs", "Accepted")
    for name in list(GROUPS)[2:]:
        mismatch(name)
