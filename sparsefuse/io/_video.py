"""Video files, through FFmpeg. Needs the `video` extra."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata
from sparsefuse.image._image import Location
from sparsefuse.io._files import reading
from sparsefuse.io._folders import VIDEO_FORMATS
from sparsefuse.io._format import Limits

require("av", "video")

import av  # noqa: E402
from av.video.reformatter import VideoReformatter  # noqa: E402

_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,asf,flv"  # Not playlists, which open other addresses
_TICK = Fraction(1, 90_000)
_H264_OPTIONS = {"crf": "17", "preset": "veryfast"}
_BT709, _UNSPECIFIED, _LIMITED_RANGE, _HDR_TRANSFERS = 1, 2, 1, (16, 18)  # FFmpeg's codes
_TO_SRGB = {"dst_color_trc": 13, "dst_color_primaries": _BT709}
_LOCATION_KEYS = "location", "LOCATION", "com.apple.quicktime.location.ISO6709"


def _opened(file: Any) -> Any:
    try:
        container = av.open(file, "r", options={"format_whitelist": _DEMUXERS})
    except av.FFmpegError:
        raise ValueError("it is cut off, or is not a video") from None
    if not container.streams.video:
        raise ValueError("it holds no video")
    return container


def video_facts(path: Path) -> tuple[Fraction, int, Fraction]:
    """Return the mean frames a second, their number, and an upright pixel's width over its height.

    The frames are counted, since a file of variable rate states only its highest.
    """
    with reading(path), open(path, "rb") as file, _opened(file) as container:
        stream, first, ticks = container.streams.video[0], None, []
        for packet in container.demux(stream):
            first = first or next(iter(packet.decode()), None)
            if packet.size and not packet.is_discard:  # An edit list hides what was trimmed.
                ticks.append(packet.dts if packet.pts is None else packet.pts)
        times = [each * stream.time_base for each in ticks if each is not None]
        rate, aspect = stream.guessed_rate, stream.sample_aspect_ratio or Fraction(1)
        if len(set(times)) > 1:
            mean = (len(times) - 1) / (max(times) - min(times))
            rate = rate if rate and abs(mean / rate - 1) < 0.02 else mean.limit_denominator(1001)
        is_turned = first is not None and _orientation(first)[0]
        return rate or Fraction(1), len(ticks), 1 / aspect if is_turned else aspect


def video_frames(path: Path, limits: Limits) -> Iterator[tuple[float, Image]]:
    """Yield each frame upright, as grey or RGB of 8 or 16 bits, with its seconds from the first."""
    with reading(path), open(path, "rb") as file, _opened(file) as container:
        stream, start = container.streams.video[0], None
        codec = stream.codec_context
        limits.check(codec.width * codec.height)
        codec.thread_type = "AUTO"
        converter = VideoReformatter()  # It keeps its tone map, which takes a second to make.
        place = next(filter(None, map(container.metadata.get, _LOCATION_KEYS)), None)
        metadata = Metadata(location=place and Location({}, iso_6709=place))
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise ValueError(f"it is damaged at frame {index}")
            time = index / stream.guessed_rate if frame.time is None else frame.time
            if start is None:  # Some codecs give the matrix with their first frame alone.
                start, (is_turned, down, across) = time, _orientation(frame)
            pixels = _pixels(frame, converter).swapaxes(0, int(is_turned))[::down, ::across]
            axes, roles = ("YX", "L") if frame.format.name.startswith("gray") else ("YXS", "RGB")
            image = Image(pixels, axes, roles, metadata=metadata, path=path, name=str(path))
            yield float(time - start), image


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """Return whether to swap the axes, and then the steps down and across."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # It takes (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    down, across = (b, c) if (is_turned := abs(b) > abs(a)) else (d, a)
    return is_turned, -1 if down < 0 else 1, -1 if across < 0 else 1


def _pixels(frame: Any, converter: Any) -> NDArray[Any]:
    is_deep = frame.format.components[0].bits > 8
    if frame.format.name.startswith("gray"):
        # Raw counts are left as they are, whatever range the file claims.
        return frame.to_ndarray() if is_deep else frame.to_ndarray(format="gray")
    is_hd = frame.width >= 1280 or frame.height > 576
    assumed = "ITU709" if frame.colorspace == _UNSPECIFIED and is_hd else None  # As players do
    shown = _TO_SRGB if frame.color_trc in _HDR_TRANSFERS else {}
    layout = "rgb48le" if is_deep else "rgb24"
    return converter.reformat(frame, format=layout, src_colorspace=assumed, **shown).to_ndarray()


def video_dtype(path: Path, dtype: np.dtype[Any], has_colour: bool) -> np.dtype[Any]:
    """Return the dtype nearest to `dtype` that the file holds."""
    return np.dtype(np.uint16 if _is_lossless(path) and dtype.itemsize > 1 else np.uint8)


def _is_lossless(path: Path) -> bool:
    return VIDEO_FORMATS[path.suffix.lower()] == "matroska"


@contextlib.contextmanager
def video_writer(
    file: IO[bytes], path: Path, rate: Fraction, aspect: Fraction
) -> Iterator[Callable[[float, Image], None]]:
    """Yield a function that adds a frame at a time in seconds. Only Matroska is lossless."""
    is_lossless = _is_lossless(path)
    with contextlib.ExitStack() as stack:
        output = av.open(file, "w", VIDEO_FORMATS[path.suffix.lower()])
        stack.callback(_abandon, output)
        stream: Any = output.add_stream(
            "ffv1" if is_lossless else "libx264", rate, {} if is_lossless else _H264_OPTIONS
        )
        codec = stream.codec_context
        codec.time_base = 1 / rate if path.suffix.lower() == ".avi" else _TICK
        codec.sample_aspect_ratio, last_tick = aspect, -1

        def add(seconds: float, image: Image) -> None:
            nonlocal last_tick
            frame = _lossless_frame(image) if is_lossless else _h264_frame(image)
            if last_tick < 0:
                codec.width, codec.height, codec.pix_fmt = (
                    frame.width,
                    frame.height,
                    frame.format.name,
                )
                if (location := image.metadata.location) and location.iso_6709:
                    output.metadata["location"] = location.iso_6709
                if not is_lossless:
                    codec.colorspace, codec.color_range = _BT709, _LIMITED_RANGE
            last_tick = max(round(seconds / codec.time_base), last_tick + 1)
            frame.pts, frame.time_base = last_tick, codec.time_base
            output.mux(stream.encode(frame))

        yield add
        output.mux(stream.encode())
        output.close()


def _abandon(output: Any) -> None:
    """Closing writes too, and its failure would hide the one that came first."""
    with contextlib.suppress(OSError, av.FFmpegError):
        output.close()


def _frame(pixels: NDArray[Any], has_colour: bool) -> Any:
    layout = [["gray", "gray16le"], ["rgb24", "rgb48le"]][has_colour][pixels.dtype != np.uint8]
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)


def _lossless_frame(image: Image) -> Any:
    frame = _frame(image.read().pixels, image.has_colour)
    return frame.reformat(format={"rgb24": "bgr0", "rgb48le": "gbrp16le"}.get(frame.format.name))


def _h264_frame(image: Image) -> Any:
    """Players want halved chroma, and so even sides."""
    rgb = image.read().pixels if image.has_colour else np.dstack([image.read().pixels] * 3)
    padded = np.pad(rgb, [(0, len(rgb) % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
    return _frame(padded, True).reformat(
        format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
    )
