"""Fusing folders of frames and video files."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from sparsefuse._errors import OptionError
from sparsefuse._progress import hide_progress, track
from sparsefuse._threads import map_blocks
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._stream import Stream
from sparsefuse.image import Image
from sparsefuse.io._clips import Clip, fastest, in_step, open_clips
from sparsefuse.io._files import remove_drafts
from sparsefuse.io._folders import VIDEO_FORMATS, images_among, is_video
from sparsefuse.io._format import Limits, format_to_write, suffix_of
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._fuse import announce_task
from sparsefuse.workflows._outputs import Outputs

_logger = logging.getLogger("sparsefuse")


def fuse_sequences(
    paths: Sequence[Path],
    output: Path,
    options: Options,
    suffix: str,
    fps: float | None,
    overwrite: bool,
) -> int:
    """Write a video, or a folder of frames in the format of `suffix`; return their number."""
    if len(paths) < 2:
        raise OptionError("give a folder, multi-page file or video for each of two or more cameras")
    if output.is_dir() and output.resolve() in {path.resolve() for path in paths}:
        raise OSError(f"will not write into {output}: it holds inputs")
    outputs = Outputs([*paths, *options.files], overwrite)
    rate = Fraction(fps).limit_denominator(1001) if fps else None
    clips = open_clips(paths, rate, Limits(options.max_pixels, Scratch(output.parent)))
    if is_video(output):
        return _to_video(clips, output, options, outputs)
    if suffix_of(output) and not output.is_dir():
        raise OptionError(f"{output} would be one image; name a folder or a video")
    leader, stream = (
        fastest(clips),
        Stream(options, format_to_write(Path(f"NAME{suffix}")).storable_dtype),
    )
    names = leader.names or [f"{index:06}" for index in range(leader.length)]
    for target in (targets := [output / f"{name}{suffix}" for name in names]):
        outputs.check(target, "name another folder", makes_folder=True)
    frames = ((targets[at], image) for at, (_, image) in enumerate(_fused(clips, stream, options)))
    count = len(list(map_blocks(lambda named: outputs.write_image(*named), frames, 2)))
    remove_drafts(output, (each.name for each in targets))
    if (n_others := len(images_among(output.iterdir())) - count) > 0:
        _logger.warning("%s also holds %d images that are not from this run.", output, n_others)
    return count


def _to_video(clips: Sequence[Clip], output: Path, options: Options, outputs: Outputs) -> int:
    from sparsefuse.io._video import video_dtype, video_writer

    if VIDEO_FORMATS[output.suffix.lower()] is None:
        raise OptionError(f"cannot write {output}: name a .mp4, .mov, .avi or .mkv file")
    outputs.check(output)
    stream = Stream(options, functools.partial(video_dtype, output))
    first = next(frames := _fused(clips, stream, options))
    timing = fastest(clips).rate, clips[stream.scene.reference].aspect
    with outputs.open(output) as file, video_writer(file, output, *timing) as add:
        count = len(list(itertools.starmap(add, itertools.chain([first], frames))))
    remove_drafts(output.parent, [output.name])
    return count


def _fused(
    clips: Sequence[Clip], stream: Stream, options: Options
) -> Iterator[tuple[float, Image]]:
    is_announced, image = options.task is not None, None
    for seconds, frames in track(in_step(clips), "Fusing", fastest(clips).length):
        with hide_progress():
            image = stream.fuse(
                [x.replace(path=y.path) for x, y in zip(frames, clips, strict=True)]
            )
        if not is_announced and (is_announced := stream.is_settled):
            announce_task(stream.scene.task)
        yield seconds, image
    if image is None:
        raise ValueError("found no frames to fuse")
