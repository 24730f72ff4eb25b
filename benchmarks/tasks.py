"""Task detection on every research set, in flips, crops, grey and RGB, and on pairs of frames.

The thresholds were set from these same images.
"""

import collections
import itertools

from _common import DATA, heading, row

import sparsefuse as sf
from tests.task_cases import cases, exposed


def photographs():
    images = [sf.read_image(path) for path in sorted((DATA / "train/bsd200").iterdir())]
    for index, (first, second) in enumerate(itertools.pairwise(images)):
        yield f"photographs {index} and {index + 1}", "refused", [first, second]
        stops = [(-2, 0, 2), (-2, 2), (0, 2), (-2, 0)][index % 4]
        yield f"photograph {index} at {stops}", "exposure", [exposed(first, x) for x in stops]


def detected(sources):
    try:
        return sf.detect_task(sources)
    except ValueError:
        return "refused"


if __name__ == "__main__":
    counts = collections.defaultdict(collections.Counter)
    for name, task, sources in itertools.chain(cases(DATA), photographs()):
        counts[task][found := detected(sources)] += 1
        if found != task:
            print(f"{name}: {found}")
    heading("Truth", "Cases", "Right", "Refused", "Wrong")
    for task, found in counts.items():
        unsure = found["refused"] * (task != "refused")
        row(task, found.total(), found[task], unsure, found.total() - found[task] - unsure)
