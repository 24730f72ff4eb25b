import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import sparsefuse as sf
from tests.files import contents
from tests.images import focus_stack, photograph, psnr

PAIR = "a.png", "b.png"


@pytest.fixture
def sources(cli):
    stack = focus_stack(photograph(colour=True))
    for name, image in zip(PAIR, stack, strict=True):
        Image.fromarray(image).save(name)
    return stack


def test_fuse_writes_what_the_library_returns_and_names_the_task(cli, sources):
    result = cli("fuse", *PAIR, "-o", "out.png")
    assert "Task: focus" in result.stderr
    assert result.stdout == "out.png\n"
    assert_array_equal(np.asarray(Image.open("out.png")), sf.fuse(sources))


def test_options_and_task_reach_the_method(cli, sources):
    settings = "-p", "stride=2", "-p", "keep_residual=False", "-p", "n-steps=9"
    cli("fuse", *PAIR, "-o", "out.tif", "-m", "itfsae", "--task", "medical", *settings)
    expected = sf.fuse(sources, "itfsae", task="medical", stride=2, keep_residual=False, n_steps=9)
    assert_array_equal(np.asarray(Image.open("out.tif")), expected)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.png missing.png -o out.png", 1, "cannot read missing.png: No such file"),
        ("a.png cut.png -o out.png", 1, "cannot read cut.png: it is truncated"),
        ("a.png cut.tif -o out.png", 1, "cannot read cut.tif"),
        ("a.png text.png -o out.png", 1, "cannot read text.png: it is not"),
        ("a.png small.png -o out.png", 1, "a.png is 149x131, but small.png is 20x10"),
        ("a.png b.png -o nowhere/out.png", 1, "there is no folder nowhere"),
        ("a.png b.png -o b.png", 1, "it is an input"),
        ("a.png b.png -o link.png", 1, "it is an input"),
        ("a.png b.png -o out.png -m itfsae -p dictionary=text.png", 1, "cannot read text.png"),
        ("a.png b.png -o out.xyz", 2, "must end in .png"),
        ("a.png -o out.png", 2, "at least two"),
        ("a.png b.png -o out.png -m best", 2, "method must be one of"),
        ("a.png b.png -o out.png -p stride", 2, "NAME=VALUE"),
        ("a.png b.png -o out.png -m itfsae -p stride=fast", 2, "stride must be a whole number"),
        ("a.png b.png -o out.png -m itfsae -p size=3", 2, "its options are dictionary"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, sources, arguments, status, message):
    Image.fromarray(sources[0]).save("cut.tif", compression="tiff_lzw")
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:9000])
    Path("cut.png").write_bytes(Path("b.png").read_bytes()[:9000])
    Path("text.png").write_text("not an image")
    Path("link.png").symlink_to("a.png")
    cli("fuse", *PAIR, "-o", "out.png")
    Image.new("L", (20, 10)).save("small.png")
    before = contents()
    (line,) = cli("fuse", *arguments.split(), status=status).stderr.splitlines()
    assert message in line
    assert contents() == before


def test_a_failed_write_leaves_the_earlier_file(sources):
    resource = pytest.importorskip("resource")
    Path("out.png").write_text("an earlier result")
    before = contents()
    done = subprocess.run(
        [sys.executable, "-m", "sparsefuse", "fuse", *PAIR, "-o", "out.png", "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "Error: cannot write out.png: File too large"
    assert contents() == before


def test_a_trained_dictionary_is_saved_drawn_and_used(cli, sources):
    train = "train", "dictionary", *PAIR, "--atoms", 50, "--patch-size", 6, "-msae", "-pn_steps=230"
    assert "Training: 100%" in cli(*train, "-o", "first.npz").stderr
    cli(*train, "-o", "second.npz")
    dictionary = sf.load_dictionary("first.npz")
    assert dictionary.shape == (50, 36)
    assert_array_equal(sf.load_dictionary("second.npz"), dictionary)
    assert sf.read_image("first-atoms.png").std() > 30
    assert sf.read_image("first-loss.png").std() > 5
    cli("fuse", *PAIR, "-o", "out.png", "-m", "itfsae", "-p", "dictionary=first.npz")
    assert_array_equal(sf.read_image("out.png"), sf.fuse(sources, "itfsae", dictionary=dictionary))


def test_methods_lists_options_with_their_defaults(cli):
    listing = cli("methods").stdout
    assert "itfsae-paper:" in listing
    assert "-p keep_residual=true" in listing
    assert "-p keep_residual=false" in listing


def test_demo_fuses_a_pair_far_closer_to_the_truth(cli):
    cli("demo", "-o", "demo")
    near, far, fused, truth, comparison = (
        sf.read_image(f"demo/{name}.png")
        for name in ("near", "far", "fused", "truth", "comparison")
    )
    assert psnr(fused, truth) > max(psnr(near, truth), psnr(far, truth)) + 10
    assert comparison.shape[1] > 3 * truth.shape[1]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sparsefuse", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_commands_import_only_what_they_need(sources):
    assert not imported_by("--help") & {"numpy", "numba"}
    modules = imported_by("fuse", *PAIR, "-o", "out.png")
    assert "numba" in modules
    assert not modules & {"sklearn", "scipy.signal", "torch", "matplotlib"}


def test_a_range_covers_every_page_of_its_file(cli):
    page = np.uint16(photograph()) * 3 + 1000
    tifffile.imwrite("stack.tif", np.stack([page, page]), photometric="minisblack")
    cli("fuse", "stack.tif", "-o", "out.tif", "--range", "stack.tif=0:4095")
    assert_array_equal(sf.read_image("out.tif"), page)


def test_training_twice_into_the_images_folder_gives_the_same_atoms(cli, sources):
    train = "train", "dictionary", ".", "-o", "atoms.npz", "--atoms", 16, "-p", "n_iterations=2"
    cli(*train)
    first = sf.load_dictionary("atoms.npz")
    cli(*train)
    assert_array_equal(sf.load_dictionary("atoms.npz"), first)
