"""Checking that files which their names pair are of the same shot.

Counters slip when a shot is missing. Only evidence for another partner counts against a pair.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse._progress import hide_progress, track
from sparsefuse._regions import whole
from sparsefuse._tasks import Task
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import prepare
from sparsefuse.image._luma import luma
from sparsefuse.io._datasets import SceneFiles
from sparsefuse.io._exif import capture_time
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one
from sparsefuse.registration._likeness import SAME_VIEW, edge_spectrum, likeness

_SECONDS_APART = 2  # Each clock is rounded to a second.
_N_SAMPLED, _NEAR, _FAR = 12, 2, 24  # Scenes
_MAX_PIXELS = 2**26

Slip = tuple[int, int, int]
"""A scene, a side, and the scene whose file on that side suits its first file better."""


def require_true_pairs(scenes: Sequence[SceneFiles], options: Options) -> None:
    checks = {
        "was taken with": _slips_in_time(scenes),
        "looks like": _slips_in_view(scenes, options),
    }
    for evidence, slips in checks.items():
        for scene, side, other in slips:
            own, better = scenes[scene].sources, scenes[other].sources[side]
            raise ValueError(
                f"{own[0]} {evidence} {better}, but the names pair it with {own[side]}; check for "
                "a missing shot and name the files alike, or give --trust-names"
            )


def _slips_in_time(scenes: Sequence[SceneFiles]) -> Iterator[Slip]:
    """The cameras' clocks may differ by any amount."""
    firsts = np.array([capture_time(each.sources[0]) for each in scenes])
    for side in range(1, len(scenes[0].sources) if np.isfinite(firsts).any() else 0):
        seconds = np.array([capture_time(each.sources[side]) for each in scenes])
        if len(known := np.flatnonzero(np.isfinite(delays := seconds - firsts))) < 3:
            continue
        usual = np.quantile(delays[known], 0.5, method="lower")
        for scene, expected in zip(known.tolist(), firsts[known] + usual, strict=True):
            if abs(seconds[scene] - expected) > _SECONDS_APART:
                gaps = np.abs(seconds - expected)
                if 2 * np.nanmin(gaps) + _SECONDS_APART < gaps[scene]:
                    yield scene, side, int(np.nanargmin(gaps))
        # If every pair has slipped, no delay is usual; but a shift makes the delays agree.
        for shift in [x for x in range(-_FAR, _FAR + 1) if x and len(scenes) - abs(x) >= 3]:
            places = np.arange(max(-shift, 0), len(scenes) - max(shift, 0))
            if _agree(seconds[places + shift] - firsts[places]) and not _agree(delays[places]):
                yield (first := int(places[0])), side, first + shift


def _agree(delays: Any) -> bool:
    return bool(np.ptp(delays) <= _SECONDS_APART)


def _slips_in_view(scenes: Sequence[SceneFiles], options: Options) -> Iterator[Slip]:
    """A slip lasts, so a sample of scenes shows it. Alignment makes its own check."""
    if options.align or len(scenes) < 2:
        return
    # This task makes the fewest demands of the sources.
    plain = Options("average", task=Task.MEDICAL, transform=options.rig, n_threads=1)
    views = functools.cache(lambda at: _views(scenes[at].sources, plain))
    sampled = sorted({round(x) for x in np.linspace(0, len(scenes) - 1, _N_SAMPLED)})
    list(
        track(map_blocks(views, sampled, thread_count(options.n_threads)), "Pairing", len(sampled))
    )

    def alike(first: int, second: int, side: int) -> float:
        both = views(first), views(second)
        return likeness(both[0][0], both[1][side]) if all(both) else math.nan

    for side in range(1, len(scenes[0].sources)):
        doubtful = {at: own for at in sampled if (own := alike(at, at, side)) < SAME_VIEW}
        far = list(doubtful)[len(doubtful) // 2 :][:2] * (2 * len(doubtful) > len(sampled))
        for at, own in doubtful.items():
            reach = _FAR if at in far else _NEAR
            for other in sorted(
                {*range(len(scenes))[max(at - reach, 0) : at + reach + 1], *sampled}
            ):
                for first, second in (at, other), (other, at):
                    rivals = own, alike(other, other, side), SAME_VIEW / 1.5
                    if alike(first, second, side) > 2 * np.max(rivals):
                        yield first, side, second


def _views(paths: Sequence[Path], options: Options) -> list[Any]:
    """Describe each file as it lies on the result. The run itself reports a bad one."""
    try:
        with hide_progress():
            images = [read_one(path, Limits(_MAX_PIXELS)) for path in paths]
            scene = prepare(images, options)
            layers = (scene.layer(at, whole(scene.shape)).pixels for at in range(len(paths)))
            return list(map(edge_spectrum, map(luma, layers, scene.windows)))
    except (ValueError, OSError):
        return []
