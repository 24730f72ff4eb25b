"""Every command replaces a file only if it is empty, or ours and unedited; and never an input."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from sparsefuse.workflows._outputs import Outputs
from tests.files import contents, save, save_pairs
from tests.images import photograph
from tests.workflows.test_batch import save_many

PAIR = "data/ir/x.png data/vi/x.png"
TRAIN = "train dictionary data/ir -o d.npz --atoms 16 --patches 500 -p n_iterations=2"
COMPARE = "compare data -o report -m average --metrics en"
COMMANDS = {
    "out.png": f"fuse {PAIR} -o out.png",
    "map.png": f"fuse {PAIR} -o f.png --task focus --no-align --map map.png",
    "rig.json": f"register {PAIR} -o rig.json --point 0,0,0,0 --point 90,9,90,9",
    "batch/x.png": "batch data/ir data/vi -o batch --task infrared",
    "frames/x.png": "sequence data/ir data/vi -o frames",
    "out.mkv": "sequence data/ir data/vi -o out.mkv",
    "report/summary.tex": COMPARE,
    "report/fused/average/x.png": COMPARE,
    "report/figures/x.png": COMPARE,
    "d.npz": TRAIN,
    "d-atoms.png": TRAIN,
    "demo/fused.png": "demo -o demo",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_rule(cli, name):
    if name.endswith("mkv") and not importlib.util.find_spec("av"):
        pytest.skip("needs the video extra")
    save_pairs("data/ir/{}.png", "data/vi/{}.png", ["x"])
    save("theirs.png", photograph())
    command, path, theirs = COMMANDS[name].split(), Path(name), Path("theirs.png").read_bytes()
    path.parent.mkdir(parents=True, exist_ok=True)

    path.write_bytes(theirs)
    before = contents()
    error = cli(*command, status=1).stderr
    assert f"will not replace {name}" in error and "--overwrite" in error
    assert contents() == before

    path.write_bytes(b"")
    cli(*command)
    assert path.stat().st_size
    cli(*command)

    path.write_bytes(edited := path.read_bytes() + b"a note")
    cli(*command, status=int(command[0] != "batch"))
    assert path.read_bytes() == edited
    cli(*command, "--overwrite")
    assert path.read_bytes() != edited


def test_a_forgotten_name_destroys_no_original(cli):
    for index in range(3):
        save(f"IMG_{index}.jpg", photograph())
    before = contents()
    cli("fuse", "-o", "IMG_0.jpg", "IMG_1.jpg", "IMG_2.jpg", status=1)
    assert contents() == before


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_replaced(cli, link):
    save("a.png", photograph())
    cli("fuse", "a.png", "a.png", "-o", "ours.png")
    output = "ours.png" if link is None else link("ours.png", "link.png") or "link.png"
    error = cli("fuse", "a.png", "ours.png", "-o", output, "--overwrite", status=1).stderr
    assert "it is an input" in error


def test_an_edit_that_keeps_the_size_and_times_is_noticed(cli):
    save("a.png", photograph())
    cli(*(command := ("fuse", "a.png", "a.png", "-o", "out.bmp")))
    times, content = Path("out.bmp").stat(), bytearray(Path("out.bmp").read_bytes())
    content[5000] ^= 1
    Path("out.bmp").write_bytes(content)
    os.utime("out.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "it was edited" in cli(*command, status=1).stderr


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs, path = Outputs([], overwrite=False), tmp_path / "out.txt"
    outputs.check(path)
    with pytest.raises(OSError, match="will not replace"), outputs.open(path) as file:
        file.write(b"ours")
        path.write_text("theirs")
    assert contents(tmp_path) == {path: b"theirs"}


def test_a_sequence_keeps_what_a_batch_would(cli):
    save_pairs("ir/{}.png", "vi/{}.png", ["x", "y"])
    cli("batch", "ir", "vi", "-o", "out")
    save("out/y.png", photograph())
    before = contents()
    assert "out/y.png: it was edited" in cli("sequence", "ir", "vi", "-o", "out", status=1).stderr
    assert contents() == before


def test_an_edit_that_we_cannot_read_is_not_taken_for_damage(cli):
    save_pairs("ir/{}.png", "vi/{}.png", ["x"])
    cli(*(command := ("batch", "ir", "vi", "-o", "out", "--suffix", ".tif")))
    Path("out/x.tif").write_bytes(b"II*\0 layers that only an editor knows")
    before = contents()
    cli(*command, status=1)
    assert contents() == before


def test_a_report_holds_only_its_own_runs_pictures(cli):
    save_pairs("data/ir/{}.png", "data/vi/{}.png", ["x", "y"])
    cli("compare", "data", "-o", "report", "-m", "average,laplacian,ratio", "--metrics", "en")
    save("report/fused/ratio/x.png", photograph())
    save("report/figures/mine.png", photograph())
    cli(*COMPARE.split(), "--exclude", "y")
    pictures = {str(x.relative_to("report")) for x in Path("report").glob("[fv]*/**/*.png")}
    ours = {f"{x}/x.png" for x in ("figures", "fused/average", "views/source-1", "views/source-2")}
    assert pictures == ours | {"fused/ratio/x.png", "figures/mine.png"}
    assert not Path("report/fused/laplacian").exists()


def test_two_batches_into_one_folder_leave_true_receipts(cli):
    save_many(30)
    command = "batch", "ir", "vi", "-o", "out", "--task", "infrared", "-m"
    runs = [
        subprocess.Popen([sys.executable, "-m", "sparsefuse", *command, method])
        for method in ("average", "laplacian", "average")
    ]
    assert [each.wait() for each in runs] == [0, 0, 0]
    assert "changed" not in cli(*command, "laplacian").stderr
    for index in range(30):
        pair = [sf.read_image(f"{side}/{index}.png") for side in ("ir", "vi")]
        expected = sf.fuse(pair, "laplacian", task="infrared")
        assert_array_equal(sf.read_image(f"out/{index}.png"), expected)


def test_a_stack_is_not_mistaken_for_results_by_what_was_written_beside_it(cli):
    save_pairs("stacks/moss/{}0.png", "stacks/moss/{}1.png", ["f"])
    points = "--point=0,0,0,0", "--point=90,9,90,9"
    cli("register", *Path("stacks/moss").iterdir(), "-o", "stacks/moss/rig.json", *points)
    assert cli("batch", "stacks", "-o", "out").stdout.startswith("1 fused")
