"""What released versions saved still opens, and gives the picture that it gave."""

import hashlib
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.files import save
from tests.images import largest_difference

BATCH = "batch", "a", "b", "-o", "fused", "--task", "focus", "--no-align"


@pytest.fixture(autouse=True)
def copies(cli):
    shutil.copytree(Path(__file__).with_name("format-1"), ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dictionary", "--no-align -m sr -p dictionary=dictionary.npz"),
        ("filters", "--no-align -m csr -p filters=filters.npz"),
        ("weights", "--no-align -m refined-densefuse -p weights=weights.npz"),
        ("rig", "-m average --transform rig.json"),
        ("map", "--no-align --use-map map.png"),
    ],
)
def test_files_of_format_1(cli, name, options):
    if name == "weights":
        pytest.importorskip("torch")
    cli("fuse", "a/0.png", "b/0.png", "--task", "focus", "-o", "out.png", *options.split())
    assert largest_difference(*map(sf.read_image, ("out.png", f"expected/{name}.png"))) <= 1


def test_a_copied_batch_folder_is_redone_but_for_its_edited_result(cli):
    save("fused/1.png", retouched := sf.read_image("fused/1.png") // 2)
    assert cli(*BATCH, status=1).stdout == "1 fused, 0 up to date, 1 failed\n"
    assert_array_equal(sf.read_image("fused/1.png"), retouched)


def test_a_batch_folder_in_place_is_resumed(cli):
    """Copying changed the inputs' times, so each receipt's first line is made as 0.2.0 made it."""
    settings = (
        "['0.2.0', 'auto', [], [('align', False), ('colormap', None), ('denoise', False), "
        "('device', 'cpu'), ('tile_size', None), ('transform', None)], "
        "Reading(task='focus', reference=None, ranges=[], max_pixels=None, n_threads=None), []]"
    )
    for name in "0.png", "1.png":
        infos = (Path(side, name).stat() for side in "ab")
        states = [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in infos]
        receipt = Path("fused/.sparsefuse", name)
        origin = hashlib.sha256(repr((settings, states)).encode()).hexdigest()
        receipt.write_text("\n".join([origin, *receipt.read_text().split()[1:]]))
    for side in "ab":
        shutil.copy(f"{side}/0.png", f"{side}/2.png")
    save("fused/1.png", retouched := sf.read_image("fused/1.png") // 2)
    assert cli(*BATCH).stdout == "1 fused, 2 up to date, 0 failed\n"
    assert_array_equal(sf.read_image("fused/1.png"), retouched)
