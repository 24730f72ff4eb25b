import errno
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.files import save, save_pairs
from tests.images import focus_stack, photograph, scene


@pytest.fixture
def batch(cli):
    save_pairs("ir/{}.png", "vi/{}.TIF", ["x", "y", "z"])
    return lambda *more, **keywords: cli("batch", "ir", "vi", "-o", "out", *more, **keywords)


def assert_all_are_right(**options):
    for name in "xyz":
        pair = sf.read_image(f"ir/{name}.png"), sf.read_image(f"vi/{name}.TIF")
        assert_array_equal(sf.read_image(f"out/{name}.png"), sf.fuse(pair, **options))


def test_a_second_run_redoes_only_what_is_missing_damaged_or_stale(batch):
    assert batch().stdout == "3 fused, 0 up to date, 0 failed\n"
    assert batch("--threads", 1).stdout == "0 fused, 3 up to date, 0 failed\n"
    os.truncate("out/x.png", 99)
    save("ir/y.png", photograph()[:128, :128])
    assert batch("--task", "infrared").stdout == "2 fused, 1 up to date, 0 failed\n"
    assert_all_are_right(task="infrared")
    assert batch("-m", "average").stdout == "3 fused, 0 up to date, 0 failed\n"
    assert_all_are_right(method="average")


def test_a_retouched_result_is_kept(batch):
    batch()
    save("out/x.png", retouched := sf.read_image("out/x.png") // 2)
    os.utime("out/y.png")
    assert "x.png has changed since" in batch().stderr
    assert batch("-m", "average", status=1).stdout == "2 fused, 0 up to date, 1 failed\n"
    assert_array_equal(sf.read_image("out/x.png"), retouched)


def test_a_folder_names_its_side(batch):
    batch("--range", "ir=0:300")
    assert_all_are_right(data_range=[300, None])
    assert "neither a source's path" in batch("--reference", "rgb", status=2).stderr


def test_counters_pair_only_if_they_start_and_end_together(cli):
    save_pairs("ir/IR{}.png", "vi/VIS{}.png", [1, 2, 3, 4])
    Path("ir/IR3.png").unlink()
    Path("vi/VIS2.png").unlink()
    assert cli("batch", "ir", "vi", "-o", "out").stdout.startswith("2 fused")
    Path("ir/IR4.png").rename("ir/IR5.png")
    assert "name them alike" in cli("batch", "ir", "vi", "-o", "out", status=1).stderr


def test_a_bad_pair_is_reported_and_the_rest_are_fused(batch):
    Path("vi/x.TIF").write_text("damaged")
    result = batch(status=1)
    assert result.stdout == "2 fused, 0 up to date, 1 failed\n"
    assert "Failed: x: cannot read vi/x.TIF" in result.stderr
    assert not Path("out/x.png").exists()


def test_mistakes_are_refused_before_any_work(batch, cli):
    assert "it holds inputs" in batch("-o", "vi", status=1).stderr
    assert "no option 'size'" in batch("-p", "size=3", status=2).stderr
    assert "two sides" in cli("batch", ".", "-o", "out", status=2).stderr


def test_a_folder_of_stacks(cli):
    frames = focus_stack(photograph(), 3)
    for index, frame in enumerate(frames):
        save(f"stacks/moss/IMG_{index}.png", frame)
    command = "batch", "stacks", "-o", "stacks/out", "--suffix", "tif"
    cli(*command)
    assert_array_equal(sf.read_image("stacks/out/moss.tif"), sf.fuse(frames))
    assert cli(*command).stdout == "0 fused, 1 up to date, 0 failed\n"


def save_many(count):
    for index in range(count):
        for side, image in zip(("ir", "vi"), scene("infrared", (200, 240)), strict=True):
            save(f"{side}/{index}.png", np.roll(image, 3 * index, axis=1))


def assert_same_folders(left, right):
    left, right = (
        {path.name: path.read_bytes() for path in Path(each).iterdir() if path.is_file()}
        for each in (left, right)
    )
    assert left == right


def hear_ctrl_c():
    """A shell's background jobs inherit a deaf ear."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_batch_ends_up_as_an_undisturbed_one(cli, stop):
    save_many(40)
    cli("batch", "ir", "vi", "-o", "calm")
    command = "batch", "ir", "vi", "-o", "out"
    with subprocess.Popen(
        [sys.executable, "-m", "sparsefuse", *command], preexec_fn=hear_ctrl_c
    ) as process:
        while process.poll() is None and not (
            len(list(Path("out").glob("*.png"))) >= 3 and any(Path("out").glob(".*.partial"))
        ):
            time.sleep(0.0005)
        process.send_signal(stop)
    assert stop == signal.SIGKILL or not any(Path("out").glob(".*.partial"))
    n_fused, n_kept, n_failed = map(int, re.findall(r"\d+", cli(*command).stdout))
    assert n_fused > 0 and n_kept > 0 and n_failed == 0
    assert_same_folders("out", "calm")


def test_an_input_replaced_with_its_size_and_time_kept_is_noticed(batch):
    batch()
    before = Path("vi/x.TIF").stat()
    save("vi/x.TIF", 255 - sf.read_image("vi/x.TIF"))
    os.utime("vi/x.TIF", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path("vi/x.TIF").stat().st_size == before.st_size
    assert batch().stdout == "1 fused, 2 up to date, 0 failed\n"


def test_a_full_disk_stops_the_batch_and_leaves_no_partial_file(batch, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    error = batch(status=1).stderr.splitlines()[-1]
    assert error.startswith("Error: cannot write out/x.png: the disk is full")
    assert not any(Path("out").iterdir())


@pytest.mark.parametrize(
    ("thermal", "visible", "is_clear"),
    [
        (["IR1", "IR2", "IR10"], ["VIS01", "VIS02", "VIS10"], True),
        (["DJI_1201_0001_T", "DJI_1209_0002_T"], ["DJI_1202_0001_W", "DJI_1209_0002_W"], True),
        (["FLIR0007", "FLIR0009"], ["FLIR0008", "FLIR0010"], True),
        (["IMG_1", "IMG_2", "IMG_3"], ["DSC_2", "DSC_3", "DSC_4"], False),
    ],
)
def test_cameras_names_are_paired_by_number_where_that_is_clear(cli, thermal, visible, is_clear):
    for level, names in enumerate(zip(thermal, visible, strict=True)):
        for side, name in zip(("ir", "vi"), names, strict=True):
            save(f"{side}/{name}.png", np.full((9, 9), 10 * level, np.uint8))
    result = cli("batch", "ir", "vi", "-o", "out", "-m", "average", status=int(not is_clear))
    if is_clear:
        levels = [sf.read_image(f"out/{name}.png")[0, 0] for name in thermal]
        assert levels == [10 * level for level in range(len(thermal))]
    else:
        assert "name them alike" in result.stderr


def test_frames_whose_numbers_are_offset_are_not_guessed_at(cli):
    save_pairs("ir/IR{}.png", "vi/VIS{}.png", [1, 2, 3, 4])
    Path("ir/IR1.png").unlink()
    Path("vi/VIS4.png").unlink()
    assert "numbers overlap" in cli("sequence", "ir", "vi", "-o", "out", status=1).stderr
