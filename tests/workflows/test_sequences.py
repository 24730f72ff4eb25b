"""Live streams, folders of frames and video files."""

import importlib.util
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.files import save
from tests.images import largest_difference, psnr, scene

needs_video = pytest.mark.skipif(not importlib.util.find_spec("av"), reason="needs the video extra")
THERMAL, VISIBLE = scene("infrared", (160, 200))
RAW = THERMAL + np.uint16(7000)


def with_hot_object(width, raw=RAW):
    frame = raw.copy()
    frame[60:110, :width] = 12_000
    return frame


def largest_step(frames):
    return np.abs(np.diff(np.array(frames, float), axis=0)).max()


@pytest.mark.parametrize("method", ["auto", "itfsae", "laplacian", "average"])
def test_a_hot_object_does_not_move_the_background(method):
    options = {"n_steps": 10, "stride": 4} if method == "itfsae" else {}
    stream = sf.StreamFuser(method, **options)
    widths = 0, 0, 10, 20, 30, 40, 40, 40, 0, 0
    frames = [[with_hot_object(width), VISIBLE[..., 1]] for width in widths]
    fused = np.array([stream.fuse(each) for each in frames])
    background = np.ones(RAW.shape, bool)
    background[52:118, :48] = False
    assert largest_step(fused[:, background]) <= 1
    assert fused[5, 70:100, 10:30].mean() > fused[0, 70:100, 10:30].mean() + 10
    one_by_one = [sf.fuse(each, method, **options)[background] for each in frames[1:3]]
    assert largest_step(one_by_one) > 20


def test_sensor_noise_does_not_let_the_background_move():
    rng, stream, patches = np.random.default_rng(0), sf.StreamFuser(), []
    for width in 0, 0, 15, 30, 45, 45, 0:
        raw = np.uint16(np.rint(RAW + rng.normal(0, 1.5, RAW.shape)))
        fused = stream.fuse([with_hot_object(width, raw), VISIBLE])
        patches.append(fused[:, 80:].reshape(8, 20, 6, 20, 3).mean(axis=(1, 3, 4)))
    assert largest_step(patches) <= 1


def test_a_moving_scene_leaves_no_trail():
    thermal, visible = scene("infrared", (200, 400))
    stream = sf.StreamFuser(task="infrared")
    for left in range(0, 60, 4):
        frames = [each[:, left : left + 300] for each in (thermal, visible)]
        fused = stream.fuse(frames)
    assert psnr(fused, sf.fuse(frames, task="infrared")) > 40


def test_the_range_follows_a_slow_drift_and_a_cut():
    stream, small = sf.StreamFuser("average", task="infrared"), np.s_[::8, ::8]
    first = stream.fuse([RAW[small], VISIBLE[small]])
    for step in range(1, 400):
        fused = stream.fuse([RAW[small] + step // 8, VISIBLE[small]])
    assert largest_difference(fused, first) < 12  # A fixed range would give 25.
    assert largest_difference(stream.fuse([RAW[small] + 3000, VISIBLE[small]]), first) < 12


@pytest.mark.parametrize("start", ["a closed shutter", "another level"])
def test_the_range_is_found_again_at_once(start):
    stream, noise = (
        sf.StreamFuser(task="infrared"),
        np.random.default_rng(0).normal(0, 9, RAW.shape),
    )
    stream.fuse([np.uint16(7140 + noise) if "shutter" in start else RAW - 90, VISIBLE])
    fused = [stream.fuse([RAW, VISIBLE]) for _ in range(5)]
    assert psnr(fused[-1], sf.fuse([RAW, VISIBLE])) > 40


SLOW_SHADING = pytest.mark.xfail(strict=True, reason="the object's shading takes longer to fade")


@pytest.mark.parametrize("n_later", [pytest.param(3, marks=SLOW_SHADING), 10])
def test_a_passing_object_leaves_no_trail(n_later):
    stream = sf.StreamFuser(data_range=(7000, 7255))
    for right in 0, *range(10, 260, 10), *[0] * n_later:
        frame = RAW.copy()
        frame[60:110, max(right - 30, 0) : right] = 12_000
        fused = stream.fuse([frame, VISIBLE])
    alone = sf.fuse([RAW, VISIBLE], data_range=(7000, 7255))
    assert largest_difference(fused[62:108], alone[62:108]) <= 3


def test_an_object_that_lingered_leaves_no_outline():
    settings = {"task": "infrared", "data_range": (7000, 7255)}
    stream, grey = sf.StreamFuser(**settings), VISIBLE[..., 1]
    for width in *[90] * 3, *[0] * 6:
        fused = stream.fuse([with_hot_object(width), grey])
    fading = fused - sf.fuse([RAW, grey], **settings).astype(float)
    rows = fading[:, 20:70].mean(axis=1)
    assert np.abs(rows).max() > 5
    assert np.abs(rows[3:] - rows[:-3]).max() < np.abs(rows).max() / 3


def test_a_given_range_never_moves():
    stream = sf.StreamFuser("average", data_range=(7000, 7255))
    fused = [stream.fuse([with_hot_object(width), VISIBLE]) for width in (0, 20, 20, 20, 20, 20)]
    assert_array_equal(fused[-1][:, 40:], fused[0][:, 40:])


def test_blank_frames_settle_nothing():
    stream = sf.StreamFuser()
    assert not stream.fuse([0 * RAW, 0 * VISIBLE]).any()
    assert_array_equal(stream.fuse([RAW, VISIBLE]), sf.fuse([RAW, VISIBLE]))


@pytest.mark.parametrize("n_dark", [1, 2])
def test_dark_noisy_first_frames_do_not_fix_the_noise_level(n_dark):
    rng, settings = np.random.default_rng(0), {"task": "infrared", "denoise": True}
    frames = [np.uint8(rng.normal(x, 12).clip(0, 255)) for x in (THERMAL, VISIBLE[..., 1])]
    dark = np.uint8(rng.normal(2, 1, (n_dark, *RAW.shape)).clip(0))
    stream = sf.StreamFuser(**settings)
    stream.fuse([*dark, *frames[n_dark:]])
    assert psnr(stream.fuse(frames), sf.fuse(frames, **settings)) > 40


def test_alignment_waits_for_a_frame_that_is_not_blank():
    grey = scene("infrared", (200, 220))[0]
    frames, stream = [255 - grey[6:, 8:], grey], sf.StreamFuser(align=True)
    assert not stream.fuse([0 * each for each in frames]).any()
    assert_array_equal(stream.fuse(frames), sf.fuse(frames, align=True))


def test_one_dictionary_and_one_alignment_serve_all_frames(monkeypatch):
    stream = sf.StreamFuser("itfsae", n_steps=10, stride=4, align=True)
    grey = scene("infrared", (200, 220))[0]
    frames = [255 - grey[6:, 8:], grey[:-6, :-8]]
    first = stream.fuse(frames)
    monkeypatch.delattr("sparsefuse.methods._itfsae.learn_dictionary")
    monkeypatch.delattr("sparsefuse.registration._align.match_edges")
    assert_array_equal(stream.fuse(frames), first)


def test_a_cameras_buffer_may_be_reused():
    buffer, reused, copied = np.empty(RAW.shape, np.float32), sf.StreamFuser(), sf.StreamFuser()
    for shift in range(3):
        buffer[:] = np.roll(THERMAL, 9 * shift, axis=1) / 255
        assert_array_equal(reused.fuse([buffer, VISIBLE]), copied.fuse([buffer.copy(), VISIBLE]))


def test_a_frame_of_another_size_is_refused():
    stream = sf.StreamFuser()
    stream.fuse([RAW, VISIBLE])
    with pytest.raises(ValueError, match=r"these are \(9, 200\) of uint16"):
        stream.fuse([RAW[:9], VISIBLE[:9]])


def moving(count=6, shape=(61, 83)):
    thermal, visible = scene("infrared", (shape[0], shape[1] + 3 * count))
    return [
        [each[:, 3 * index : 3 * index + shape[1]].copy() for each in (thermal, visible)]
        for index in range(count)
    ]


def streamed(moments, **options):
    return list(map(sf.StreamFuser(**options).fuse, moments))


@pytest.mark.parametrize("names", [("{}", "{}"), ("ir_{}", "DSC1{:03}")])
def test_folders_are_matched_by_name_or_order(cli, names):
    moments = moving(11)
    for index, frames in enumerate(moments):
        for folder, name, frame in zip("ab", names, frames, strict=True):
            save(f"{folder}/{name.format(index)}.png", frame)
    cli("sequence", "a", "b", "-o", "out")
    for index, expected in enumerate(streamed(moments)):
        assert_array_equal(sf.read_image(f"out/{names[1].format(index)}.png"), expected)
    Path(f"a/{names[0].format(3)}.png").unlink()
    is_named = names[0] == names[1]
    result = cli("sequence", "a", "b", "-o", "again", status=int(not is_named))
    assert ("Unmatched, and left out: b/3.png" if is_named else "a has 10 frames") in result.stderr
    assert "it holds inputs" in cli("sequence", "a", "b", "-o", "b", status=1).stderr


def test_the_real_sequence_is_as_steady_as_its_sources(cli, shared):
    folders = [shared / "data/formats/sequence" / side for side in "ab"]
    cli("sequence", *folders, "-o", "out")
    *sources, fused = (
        largest_step([sf.read_image(path).mean() for path in sorted(Path(each).glob("*.png"))])
        for each in (*folders, "out")
    )
    assert len(list(Path("out").glob("*.png"))) == len(list(folders[0].iterdir()))
    assert fused <= max(*sources, 0.5)


def write_video(path, frames, rate=25, layout=None, codec="ffv1", rotation=0):
    import av

    with av.open(path, "w") as output:
        stream = output.add_stream(codec, rate)
        given = "rgb24" if frames[0].ndim == 3 else "gray" + "16le" * (frames[0].itemsize > 1)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = layout or given.replace("rgb24", "bgr0")
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, given)))
        output.mux(stream.encode())


def read_video(path, layout="rgb24"):
    import av

    with av.open(path) as video:
        frames = list(video.decode(video=0))
        return [each.to_ndarray(format=layout) for each in frames], [each.time for each in frames]


@needs_video
@pytest.mark.parametrize("suffix", ["mkv", "mp4", "MOV", "avi"])
def test_videos_give_a_video(cli, suffix):
    moments = [[thermal + np.uint16(7000), visible] for thermal, visible in moving()]
    for name, frames in zip(("ir.mkv", "vis.mkv"), zip(*moments, strict=True), strict=True):
        write_video(name, frames, Fraction(30000, 1001))
    cli("sequence", "ir.mkv", "vis.mkv", "-o", f"out.{suffix}")
    frames, times = read_video(f"out.{suffix}")
    np.testing.assert_allclose(np.diff(sorted(times)), 1001 / 30000, atol=1e-3)
    for frame, expected in zip(frames, streamed(moments), strict=True):
        assert psnr(frame[:61, :83], expected) > (99 if suffix == "mkv" else 30)
        assert np.abs(np.mean(frame[:61, :83] - expected.astype(float), axis=(0, 1))).max() < 2


@needs_video
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_16_bits_survive_matroska(cli, shape):
    frames = np.random.default_rng(0).integers(2**16, size=(2, *shape), dtype=np.uint16)
    tifffile.imwrite("in.tif", frames, photometric="rgb" if shape[2:] else "minisblack")
    cli("sequence", "in.tif", "in.tif", "-o", "one.mkv", "--fps", 5, "-m", "average")
    cli("sequence", "one.mkv", "one.mkv", "-o", "out", "-m", "average")
    assert read_video("one.mkv")[1] == [0, 0.2]
    assert_array_equal(sf.read_image("out/000001.png"), frames[1], strict=True)


@needs_video
def test_cameras_of_different_rates_are_matched_in_time(cli):
    write_video("slow.mkv", [np.full((16, 16), 60 * index, np.uint8) for index in range(4)], 10)
    write_video("fast.mkv", [np.zeros((16, 16), np.uint8)] * 20, 30)
    result = cli("sequence", "slow.mkv", "fast.mkv", "-o", "out.mkv", "-m", "average")
    levels = [frame[0, 0] for frame in read_video("out.mkv", "gray")[0]]
    assert levels == [0, 0, 30, 30, 30, 60, 60, 60, 90, 90, 90, 90]
    assert "Stopping at 0.40 s, where slow.mkv ends" in result.stderr


@needs_video
def test_a_video_of_variable_rate_does_not_set_the_pace(cli):
    from sparsefuse.io._video import video_writer

    write_video("even.mkv", [THERMAL] * 20)
    path = Path("uneven.mp4")
    with path.open("w+b") as file, video_writer(file, path, Fraction(25), Fraction(4, 3)) as add:
        for seconds in 0, 0.04, 0.08, 0.4, 0.76:
            add(seconds, sf.Image(VISIBLE, "YXS", "RGB"))
    cli("sequence", "even.mkv", "uneven.mp4", "-o", "out.mp4")
    assert len(read_video("out.mp4")[0]) == 20
    with importlib.import_module("av").open("out.mp4") as video:
        assert video.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@needs_video
def test_a_phones_video_is_turned_upright(cli):
    upright = VISIBLE[:48, :64]
    write_video("phone.mp4", [np.rot90(upright).copy()], 25, "yuv444p", "libx264", rotation=-90)
    cli("sequence", "phone.mp4", "phone.mp4", "-o", "out")
    assert psnr(sf.read_image("out/000000.png"), upright) > 28


@needs_video
def test_a_bad_video_is_one_error_and_leaves_nothing(cli):
    write_video("good.mkv", [THERMAL] * 3)
    Path("bad.mp4").write_text("not a video")
    result = cli("sequence", "good.mkv", "bad.mp4", "-o", "out.mp4", status=1)
    assert result.stderr.startswith("Error: cannot read bad.mp4")
    assert "sequence" in cli("fuse", "good.mkv", "good.mkv", "-o", "out.mp4", status=2).stderr
    assert (
        "is an input" in cli("sequence", "good.mkv", "good.mkv", "-o", "good.mkv", status=1).stderr
    )
    assert sorted(path.name for path in Path().iterdir()) == ["bad.mp4", "good.mkv"]


@needs_video
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("output", ["out.tif", "out.png", "out.mkv", "out.mp4"])
def test_a_full_disk_is_one_clear_error(cli, monkeypatch, output):
    tifffile.imwrite("in.tif", np.array([THERMAL] * 2), photometric="minisblack")
    plain_open = Path.open

    def full_open(path, mode="r", *more, **options):
        if mode != "x+b":
            return plain_open(path, mode, *more, **options)
        path.touch()
        return open("/dev/full", "r+b")

    monkeypatch.setattr(Path, "open", full_open)
    command = "fuse" if output[-3:] in ("tif", "png") else "sequence"
    result = cli(command, "in.tif", "in.tif", "-o", output, "--task", "focus", status=1)
    assert result.stderr.splitlines()[-1].startswith(
        f"Error: cannot write {output}: the disk is full"
    )
    assert [path.name for path in Path().iterdir()] == ["in.tif"]
