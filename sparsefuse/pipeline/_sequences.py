"""Fusing folders of frames and video files."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._progress import hide_progress, track
from sparsefuse._threads import map_blocks
from sparsefuse.io._clips import fastest, in_step, open_clips
from sparsefuse.io._files import check_output, remove_drafts, writing
from sparsefuse.io._folders import IMAGE_FORMATS, RECORDS, VIDEO_FORMATS, images_among, is_video
from sparsefuse.io._rasters import Scratch
from sparsefuse.io._write import image_suffix, storable_dtype, write_image
from sparsefuse.pipeline._files import announce_task
from sparsefuse.pipeline._orders import Order
from sparsefuse.pipeline._stream import Stream

_logger = logging.getLogger("sparsefuse")


def fuse_sequences(
    paths: Sequence[Path], output: Path, order: Order, suffix: str, fps: float | None
) -> int:
    """Write a video, or a folder of frames in the format of `suffix`; return their number."""
    if len(paths) < 2:
        raise OptionError("give a folder, multi-page file or video for each of two or more cameras")
    if is_video(output):
        from sparsefuse.io._video import video_dtype, video_writer

        if VIDEO_FORMATS[output.suffix.lower()] is None:
            raise OptionError(f"cannot write {output}: name a .mp4, .mov, .avi or .mkv file")
        check_output(output, [*paths, *order.files()])
        storable = functools.partial(video_dtype, output)
    else:
        if output.suffix.lower() in IMAGE_FORMATS and not output.is_dir():
            raise OptionError(f"{output} would be one image; name a folder or a video")
        if output.resolve() in {path.resolve() for path in paths}:
            raise OSError(f"will not write into {output}: it holds inputs")
        suffix = image_suffix(suffix)
        if not (output / RECORDS).is_dir() and any(output.glob(f"*{suffix}")):
            raise OSError(f"will not write among the images in {output}; name a new folder")
        storable = functools.partial(storable_dtype, f"frame{suffix}")
    reading, rate = order.reading, Fraction(fps).limit_denominator(1001) if fps else None
    stream = Stream(order.recipe(), list(map(str, paths)), storable, **reading.settings(paths))
    clips = open_clips(paths, rate, reading.max_pixels, Scratch(output.parent))
    leader, count = fastest(clips), 0

    def fused() -> Iterator[tuple[float, NDArray[Any]]]:
        nonlocal count
        is_announced = reading.task is not None
        for seconds, frames in track(in_step(clips), "Fusing", leader.length):
            with hide_progress():
                image = stream.fuse(frames)
            if not is_announced and (is_announced := stream.is_settled):
                announce_task(stream.task)
            count += 1
            yield seconds, image
        if not count:
            raise ValueError("found no frames to fuse")

    if is_video(output):
        first = next(frames := fused())
        with video_writer(output, leader.rate, clips[stream.reference].aspect) as add:
            for seconds, image in itertools.chain([first], frames):
                add(seconds, image)
        remove_drafts(output.parent, [output.name])
        return count

    def write(named: tuple[tuple[float, NDArray[Any]], str]) -> None:
        (_, image), name = named
        with writing(output):
            (output / RECORDS).mkdir(parents=True, exist_ok=True)
        check_output(path := output / f"{name}{suffix}", paths)
        write_image(path, image)

    names = leader.names or (f"{index:06}" for index in itertools.count())
    for _ in map_blocks(write, zip(fused(), names, strict=False), 2):
        pass
    if (n_others := len(images_among(output.iterdir())) - count) > 0:
        _logger.warning("%s also holds %d images that are not from this run.", output, n_others)
    return count
