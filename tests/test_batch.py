import os
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.images import focus_stack, photograph
from tests.test_compare import save, save_pairs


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
    cli("batch", "stacks", "-o", "out", "--suffix", "tif")
    assert_array_equal(sf.read_image("out/moss.tif"), sf.fuse(frames))
