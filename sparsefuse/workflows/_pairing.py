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
from sparsefuse.io._folders import images_among
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_thermal_or_one
from sparsefuse.registration._likeness import SAME_VIEW, edge_spectrum, likeness

_SECONDS_APART = 2  # Each clock is rounded to a second.
_N_SAMPLED, _NEAR, _FAR = 12, 2, 24  # Scenes
_UNRELATED = 0.047  # Twice this is beyond any chance likeness.
_MAX_PIXELS = 2**26

Shot = tuple[Path, ...]
Slip = tuple[Path, Path, Path]
"""A file, its partner by name, and a better one."""


def require_true_pairs(scenes: Sequence[SceneFiles], options: Options) -> None:
    checks = {
        "was taken with": _slips_in_time(scenes),
        "looks like": _slips_in_view(scenes, options),
    }
    for evidence, slips in checks.items():
        for first, paired, better in slips:
            raise ValueError(
                f"{first} {evidence} {better}, but the names pair it with {paired}; check for "
                "a missing shot and name the files alike, or give --trust-names"
            )


def _slips_in_time(scenes: Sequence[SceneFiles]) -> Iterator[Slip]:
    """The cameras' clocks may differ by any amount."""

    def slip(scene: int, side: int, other: int) -> Slip:
        return scenes[scene].sources[0], scenes[scene].sources[side], scenes[other].sources[side]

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
                    yield slip(scene, side, int(np.nanargmin(gaps)))
        # If every pair has slipped, no delay is usual; but a shift makes the delays agree.
        for shift in [x for x in range(-_FAR, _FAR + 1) if x and len(scenes) - abs(x) >= 3]:
            places = np.arange(max(-shift, 0), len(scenes) - max(shift, 0))
            if _agree(seconds[places + shift] - firsts[places]) and not _agree(delays[places]):
                yield slip(places[0], side, places[0] + shift)


def _agree(delays: Any) -> bool:
    return bool(np.ptp(delays) <= _SECONDS_APART)


def _slips_in_view(scenes: Sequence[SceneFiles], options: Options) -> Iterator[Slip]:
    """A slip lasts, so a sample of scenes shows it. Alignment makes its own check."""
    if options.align or len(scenes) < 2:
        return
    # This task makes the fewest demands of the sources.
    plain = Options("average", task=Task.MEDICAL, transform=options.rig, n_threads=1)
    shots = [tuple(each.sources) for each in scenes]
    views = functools.cache(functools.partial(_views, options=plain))
    sampled = sorted({round(x) for x in np.linspace(0, len(shots) - 1, _N_SAMPLED)})
    list(map_blocks(views, [shots[at] for at in sampled], thread_count(options.n_threads)))

    def alike(first: Shot, second: Shot, side: int) -> float:
        both = views(first), views(second)
        return likeness(both[0][0], both[1][side]) if all(both) else math.nan

    for side in range(1, len(shots[0])):
        doubtful = {at: x for at in sampled if (x := alike(shots[at], shots[at], side)) < SAME_VIEW}
        far = list(doubtful)[len(doubtful) // 2 :][:2] * (2 * len(doubtful) > len(sampled))
        for at, own in track(doubtful.items(), "Pairing"):
            shot, reach = shots[at], _FAR if at in far else _NEAR
            near = {*range(len(shots))[max(at - reach, 0) : at + reach + 1], *sampled}
            for other in (shots[each] for each in sorted(near)):
                needed = 2 * np.max([own, alike(other, other, side), _UNRELATED])
                for first, second in (shot, other), (other, shot):
                    if alike(first, second, side) > needed:
                        yield first[0], first[side], second[side]
            for changed, kept in (0, side), (side, 0):  # A file that was left over
                for spare in _spares(shots, changed)[-_NEAR:]:
                    other = *shot[:changed], spare, *shot[changed + 1 :]
                    if alike(other, other, side) > 2 * max(own, _UNRELATED):
                        yield shot[kept], shot[changed], spare


def _spares(shots: Sequence[Shot], side: int) -> list[Path]:
    used = {each[side] for each in shots}
    return [each for each in images_among(shots[0][side].parent.iterdir()) if each not in used]


def _views(paths: Sequence[Path], options: Options) -> list[Any]:
    """Describe each file as it lies on the result. The run itself reports a bad one."""
    try:
        with hide_progress():
            images = [read_thermal_or_one(path, Limits(_MAX_PIXELS)) for path in paths]
            if not options.rig and len({each.shape for each in images}) > 1:
                return []  # They are yet to be aligned.
            scene = prepare(images, options)
            layers = (scene.layer(at, whole(scene.shape)).pixels for at in range(len(paths)))
            return list(map(edge_spectrum, map(luma, layers, scene.windows, strict=True)))
    except ValueError, OSError:
        return []
