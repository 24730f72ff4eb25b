"""Sequences of frames, from folders, multi-page files and videos, and keeping them in step."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from sparsefuse._threads import map_blocks
from sparsefuse.image import Image
from sparsefuse.io._datasets import files_by_name, last_number, pair_files
from sparsefuse.io._folders import is_video
from sparsefuse.io._format import Limits
from sparsefuse.io._images import position_of, read_all, read_thermal_or_one, with_outer_axes

_logger = logging.getLogger("sparsefuse")
_DEFAULT_RATE = Fraction(25)

Timed = tuple[float, Image]


class Clip(NamedTuple):
    path: Path
    frames: Iterator[Timed]
    """Each with its seconds from the start."""
    rate: Fraction
    length: int
    aspect: Fraction = Fraction(1)
    """A pixel's width over its height."""
    names: Sequence[str] = ()
    """Of a folder's frames."""


def open_clips(paths: Sequence[Path], rate: Fraction | None, limits: Limits) -> list[Clip]:
    """Still frames come at `rate`, or else at that of the first video."""
    clips = {}
    for path in filter(is_video, paths):
        from sparsefuse.io._video import video_facts, video_frames

        clips[path] = Clip(path, video_frames(path, limits), *video_facts(path))
        rate = rate or clips[path].rate
    rate = rate or _DEFAULT_RATE
    folders = _matched_files([path for path in paths if path.is_dir()])

    def clip(path: Path) -> Clip:
        if path in clips:
            return clips.pop(path)
        if is_video(path):  # Given twice
            return open_clips([path], rate, limits)[0]
        frames: Iterable[Image]
        if files := folders.get(path, []):
            alike = Limits(limits.max_pixels, lead=files[0])
            frames = map_blocks(lambda file: read_thermal_or_one(file, alike), files, 2)
            length = len(files)
        else:
            length = len(frames := [with_outer_axes(x, "") for x in read_all(path, limits)])
            if position_of(frames[-1]):
                raise ValueError(f"{path} holds several positions; save each on its own")
        timed = ((float(index / rate), frame) for index, frame in enumerate(frames))
        return Clip(path, timed, rate, length, names=[file.stem for file in files])

    opened = list(map(clip, paths))
    stills = [each for each in opened if not is_video(each.path)]
    for first, other in itertools.pairwise(stills):
        if first.length != other.length:
            raise ValueError(
                f"{first.path} has {first.length} frames, but {other.path} has {other.length}; "
                "give them as many, or the same names"
            )
    return opened


def _matched_files(folders: Sequence[Path]) -> dict[Path, list[Path]]:
    """Match frames as `batch` would, or failing that by their order."""
    if not folders:
        return {}
    sides = [files_by_name(folder) for folder in folders]
    for folder, side in zip(folders, sides, strict=True):
        if not side:
            raise ValueError(f"there are no images in {folder}")
    if scenes := pair_files(sides):
        columns = zip(*(scene.sources for scene in scenes), strict=True)
        return dict(zip(folders, map(list, columns), strict=True))
    if set.intersection(*(set(map(last_number, side)) for side in sides)) - {None}:
        raise ValueError(
            "the frames' numbers overlap, but start or end apart, so may or may not be in step; "
            "give matching frames the same name"
        )
    _logger.info("The folders have no names in common, so their frames are paired in order.")
    return {folder: list(side.values()) for folder, side in zip(folders, sides, strict=True)}


def fastest(clips: Sequence[Clip]) -> Clip:
    return max(reversed(clips), key=lambda clip: (clip.rate, bool(clip.names)))


def in_step(clips: Sequence[Clip]) -> Iterator[tuple[float, list[Image]]]:
    """Give each frame of the fastest clip the others' nearest in time, until any clip ends."""
    leader = fastest(clips)
    followers = [_Follower(clip) for clip in clips if clip is not leader]
    place = next(index for index, clip in enumerate(clips) if clip is leader)
    for seconds, frame in leader.frames:
        frames = []
        for follower in followers:
            if (nearest := follower.at(seconds)) is None:
                _logger.warning("Stopping at %.2f s, where %s ends.", seconds, follower.clip.path)
                return
            frames.append(nearest)
        yield seconds, [*frames[:place], frame, *frames[place:]]
    if any(each.following and next(each.clip.frames, None) for each in followers):
        _logger.warning("Stopping where %s ends.", leader.path)


class _Follower:
    def __init__(self, clip: Clip) -> None:
        self.clip = clip
        self.current, self.following = next(clip.frames, None), next(clip.frames, None)

    def at(self, seconds: float) -> Image | None:
        while self.current and self.following and 2 * seconds > self.current[0] + self.following[0]:
            self.current, self.following = self.following, next(self.clip.frames, None)
        if not self.current:
            return None
        # The last frame lasts one period, give or take the rounding of times.
        is_over = not self.following and seconds > self.current[0] + 0.95 / self.clip.rate
        return None if is_over else self.current[1]
