"""Videos are read as a player shows them."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import sparsefuse as sf
from tests.images import photograph, psnr

av = pytest.importorskip("av")
PICTURE = photograph(colour=True)[:96, :128]


def save_video(path, frames, matrix=None, first=0, location=None, space="ITU601", **settings):
    with av.open(path, "w") as output:
        output.metadata.update({"location": location} if location else {})
        stream = output.add_stream("libx264", 25, {"crf": "4"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for name, value in ({"pix_fmt": "yuv444p"} | settings).items():
            setattr(stream.codec_context, name, value)
        if matrix:
            a, b, c, d = (each << 16 for each in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for index, pixels in enumerate(frames, first):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format="yuv444p", dst_colorspace=space, dst_color_range="MPEG")
            frame.pts, frame.time_base, frame.colorspace = index, Fraction(1, 25), 2
            output.mux(stream.encode(frame))
        output.mux(stream.encode())


def as_read(cli):
    cli("sequence", "a.mp4", "a.mp4", "-o", "out", "-m", "average", "--task", "focus")
    return [sf.read_image(each) for each in sorted(Path("out").glob("*.png"))]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, -1, 0), lambda x: np.rot90(x, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda x: x.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda x: np.rot90(x, 2).swapaxes(0, 1)),
    ],
)
def test_the_display_matrix_is_obeyed(cli, matrix, shown):
    save_video("a.mp4", [PICTURE] * 2, matrix)
    assert psnr(as_read(cli)[1], shown(PICTURE)) > 38


def test_turning_a_video_turns_its_pixels_shape(cli):
    save_video("a.mp4", [PICTURE] * 2, (0, 1, -1, 0), sample_aspect_ratio=Fraction(4, 3))
    cli("sequence", "a.mp4", "a.mp4", "-o", "f.mp4")
    with av.open("f.mp4") as video:
        assert video.streams.video[0].sample_aspect_ratio == Fraction(3, 4)


@pytest.mark.parametrize(("shape", "space"), [((720, 1280), "ITU709"), ((480, 640), "ITU601")])
def test_untagged_colours_are_taken_as_players_take_them(cli, shape, space):
    green = np.broadcast_to(np.uint8([30, 200, 60]), (*shape, 3))
    save_video("a.mp4", [green], space=space)
    assert np.abs(as_read(cli)[0][9, 9] - green[0, 0].astype(int)).max() <= 2


def test_hdr_is_tone_mapped(cli):
    """BT.2100's PQ signal for a picture whose white is the reference white of 203 nits."""
    to_2020 = [[0.627, 0.329, 0.043], [0.069, 0.920, 0.011], [0.016, 0.088, 0.896]]
    light = ((PICTURE / 255) ** 2.2 @ np.transpose(to_2020) * 203 / 10_000) ** 0.1593
    signal = np.uint8(np.rint(255 * ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.84))
    save_video("a.mp4", [signal], color_trc=16, color_primaries=9, colorspace=6)
    assert psnr(as_read(cli)[0], PICTURE) > psnr(signal, PICTURE) + 10


def test_frames_that_an_edit_list_hides_are_not_counted(cli):
    frames = [np.roll(PICTURE, 5 * at, 1) for at in range(10)]
    save_video("a.mp4", frames, first=-4)
    for at, frame in enumerate(frames[4:]):
        Path("stills").mkdir(exist_ok=True)
        sf.write_image(f"stills/{at}.png", frame)
    from sparsefuse.io._video import video_facts

    assert video_facts(Path("a.mp4"))[:2] == (25, 6)
    cli("sequence", "a.mp4", "stills", "-o", "out", "-m", "average", "--task", "focus")
    assert min(psnr(sf.read_image(f"out/{at}.png"), frames[4 + at]) for at in range(6)) > 38


@pytest.mark.parametrize("keep", [False, True])
def test_a_videos_location_is_kept_only_if_asked(cli, keep):
    save_video("a.mp4", [PICTURE] * 2, location="+52.2000+000.1000/")
    cli("sequence", "a.mp4", "a.mp4", "-o", "f.mp4", *["--keep-location"] * keep)
    with av.open("f.mp4") as video:
        assert video.metadata.get("location", "").startswith("+52.2") == keep
