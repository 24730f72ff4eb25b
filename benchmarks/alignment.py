"""Known warps of the real pairs, recovered or refused; and mismatched pairs, which must be refused.

Usage: python benchmarks/alignment.py [SEED...]
       python benchmarks/alignment.py rigs    (real rigs and small sensors)
"""

import itertools
import sys
import time

import numpy as np
from _common import DATA, heading, row, source_paths

import sparsefuse as sf
from tests.warps import mapped, mean_error, moved, on_sensor, random_warp, rig_points, thermal_error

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
    return {scene: list(map(sf.read_image, source_paths(scene)[:2])) for scene in scenes}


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


def real_rigs():
    return [(a, b, rig_points(scene)) for scene, (a, b) in pairs(["unaligned/*"]).items()]


def cropped_rigs():
    """Narrow one view of each registered pair to between 55 and 90%, and turn it."""
    found = pairs(["people/*-*", "tno/*", "vifb/*"]).values()
    for index, pair in enumerate(found):
        rng, side = np.random.default_rng([17, index]), index % 2
        size = np.array(pair[side].shape[1::-1])
        kept = np.rint(size * rng.uniform(0.55, 0.9))
        matrix = random_warp(pair[side].shape, rng)
        matrix[:2, 2] -= (size - kept) * rng.uniform(0.2, 0.8, 2)
        pair[side] = moved(pair[side], matrix, kept[::-1].astype(int))
        places = kept * list(itertools.product([0.2, 0.5, 0.8], repeat=2))
        points = [mapped(np.linalg.inv(matrix), places)] * 2
        points[side] = places
        yield *pair, np.stack(points, axis=1)


def timed_rig(images, reference):
    start = time.process_time()
    try:
        found = sf.register(images, task="infrared", reference=reference, n_threads=1)
    except ValueError:
        found = None
    return found, time.process_time() - start


def rigs(name, cases, size):
    """Errors are in the thermal pixels of the sensor that is tried."""
    cases = [(*(on_sensor(a, x, size) if size else (a, x)), b) for a, b, x in cases]
    errors, seconds, n_strangers = [], [], 0
    for index, (a, points, b) in enumerate(cases):
        found, elapsed = timed_rig([a, b], reference=index % 2)
        errors.append(thermal_error(found, points) if found else np.nan), seconds.append(elapsed)
        n_strangers += bool(timed_rig([a, cases[index - len(cases) // 2][2]], index % 2)[0])
    errors, sensor = np.array(errors), "{}x{}".format(*size) if size else "As given"
    counts = map(np.sum, (errors <= 3, (errors > 3) & (errors <= 8), errors > 8, np.isnan(errors)))
    median = np.median(errors[np.isfinite(errors)]) if np.isfinite(errors).any() else "-"
    row(name, sensor, len(cases), *counts, median, n_strangers, np.median(seconds), max(seconds))


def report_rigs():
    real, cropped = real_rigs(), list(cropped_rigs())
    timed_rig(real[0][:2], 0)  # Loads the kernels
    heading(
        *("Pairs", "Sensor", "Count", "Within 3", "3 to 8", "Over 8", "Refused", "Median error"),
        *("Accepted with another scene", "Median CPU seconds", "Most"),
    )
    groups = {
        "Real, for fitting": real[::2],
        "Real, others": real[1::2],
        "Cropped, scenes for fitting": cropped,
    }
    for (name, cases), size in itertools.product(groups.items(), [None, (160, 120), (80, 60)]):
        rigs(name, cases, size)


def report_warps(seeds):
    heading(
        *("Pairs", "Limit", "Warps", "Recovered", "Refused", "Over the limit", "Unchecked"),
        *("Within it of the warp alone", "Median from the warp alone", "Worst"),
    )
    for name in GROUPS:
        recover(name, seeds)
    heading("Sources from two scenes", "Pairs", "Accepted")
    for name in list(GROUPS)[2:]:
        mismatch(name)


if __name__ == "__main__":
    if sys.argv[1:] == ["rigs"]:
        report_rigs()
    else:
        report_warps(list(map(int, sys.argv[1:])) or [201, 202, 203])
