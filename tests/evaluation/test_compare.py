import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparsefuse as sf
from tests.files import save, save_pairs
from tests.images import focus_stack, photograph, thermal_pair

QUICK = "-m", "quick=itfsae:n_steps=5:stride=4"


def rows():
    with open("out/scores.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def first_source(scene):
    return sf.read_image(f"out/views/source-1/{scene}.png")


def test_scenes_are_fused_scored_and_recorded(cli):
    for name in "s10", "s2":
        for stem, image in zip(
            ("a", "b", "truth"), [*focus_stack(photograph()), photograph()], strict=True
        ):
            save(f"set/{name}/{stem}.png", image)
    cli("compare", "set", "-o", "out", *QUICK, "--metrics", "qabf")
    sources = focus_stack(photograph())
    fused = sf.fuse(sources, "itfsae", n_steps=5, stride=4)
    assert np.array_equal(sf.read_image("out/fused/quick/s2.png"), fused)
    assert [(row["scene"], row["method"]) for row in rows()] == [("s2", "quick"), ("s10", "quick")]
    expected = sf.score(sources, fused, "qabf", truth=photograph())
    assert {name: float(rows()[0][name]) for name in expected} == expected
    assert float(rows()[0]["seconds"]) > 0
    record = json.loads(Path("out/run.json").read_text())
    assert record["versions"]["numpy"] == np.__version__
    assert record["task"] == "focus"
    assert record["methods"]["quick"].items() >= {"stride": 4, "n_atoms": 256}.items()


@pytest.mark.parametrize(
    ("infrared", "visible"),
    [("ir", "vi"), ("Thermal", "RGB"), ("testIR", "camera"), ("PET", "MRI")],
)
def test_sibling_folders_pair_by_stem_with_infrared_first(cli, infrared, visible):
    save_pairs(f"set/{infrared}/{{}}.png", f"set/{visible}/{{}}.TIF", ["00", "01", "Road"])
    Path(f"set/{visible}/Road.TIF").rename(f"set/{visible}/ROAD.TIF")
    save(f"set/{visible}/lonely.png", photograph())
    Path(f"set/{infrared}/._00.png").write_text("a resource fork")
    assert "lonely.png" in cli("compare", "set", "-o", "out", *QUICK, "--exclude", "01").stderr
    assert [row["scene"] for row in rows()] == ["00", "Road"]
    assert np.array_equal(first_source("00"), thermal_pair()[0])


def test_unknown_folder_names_need_the_user(cli):
    save_pairs("set/right/{}.png", "set/left/{}.png", ["x"])
    assert "--first left or --first right" in cli("compare", "set", "-o", "out", status=2).stderr
    cli("compare", "set", "-o", "out", *QUICK, "--first", "right")
    assert np.array_equal(first_source("x"), thermal_pair()[0])


@pytest.mark.parametrize(
    ("names", "dataset", "scene"),
    [
        ("ab", ["set"], "set"),
        (["thermal", "rgb"], ["set"], "set"),
        ("yx", ["set/y.png", "set/x.png"], "y"),
    ],
)
def test_a_single_pair(cli, names, dataset, scene):
    save_pairs("set/" + names[0] + ".png", "set/" + names[1] + ".png", [""])
    cli("compare", *dataset, "-o", "out", *QUICK)
    assert np.array_equal(first_source(scene), thermal_pair()[0])


def test_numbered_frames_are_stacks(cli):
    for name in "coin", "moss":
        for index, frame in enumerate(focus_stack(photograph(), 3)):
            save(f"set/{name}/{index:02}.png", frame)
    assert "--first" in cli("compare", "set", "-o", "out", *QUICK).stderr
    assert [row["scene"] for row in rows()] == ["coin", "moss"]


def test_only_complete_results_are_ranked_and_gaps_are_visible(cli):
    save_pairs("set/{}/a.png", "set/{}/b.png", ["x", "y"])
    for scene in "xy":
        a, b = (sf.read_image(f"set/{scene}/{stem}.png") for stem in "ab")
        save(f"mean/{scene}.png", a // 2 + b // 2)
        save(f"dim/{scene.upper()}.png", a // 4 + b // 4)
        save(f"copy/{scene}.png", a if scene == "x" else a // 8 + b // 8)
    save("part/x.png", np.random.default_rng(0).integers(256, size=a.shape, dtype=np.uint8))
    externals = [f"--external={name}={name}" for name in ("dim", "mean", "copy", "part")]
    result = cli("compare", "set", "-o", "out", "--metrics", "en,scd", *externals)
    assert "part is not ranked, as it lacks: y" in result.stderr
    lines = Path("out/summary.md").read_text(encoding="utf-8").splitlines()[2:6]
    dim, mean, copy, part = ([cell.strip() for cell in line.split("|")[2:5]] for line in lines)
    entropy = np.mean([float(row["en"]) for row in rows() if row["method"] == "mean"])
    assert mean[:2] == ["2/2", f"**{entropy:.4f}**"]
    assert re.fullmatch(r"\*[\d.]+\*", dim[1])
    assert part[0] == "1/2"
    assert float(part[1]) > entropy
    assert re.fullmatch(r"-?[\d.]+ \(n=1\)", copy[2])
    assert next(row["scd"] for row in rows() if row["method"] == "copy") == ""
    assert rf"\textbf{{{entropy:.4f}}}" in Path("out/summary.tex").read_text()


def test_a_bad_file_is_reported_and_the_rest_is_scored(cli):
    save_pairs("set/{}/a.png", "set/{}/b.png", ["x", "y"])
    Path("set/x/b.png").write_text("damaged")
    save("theirs/y.png", photograph())
    stderr = cli("compare", "set", "-o", "out", *QUICK, "--external", "t=theirs", status=1).stderr
    assert "cannot read set/x/b.png" in stderr
    assert "theirs/y.png is 149x131" in stderr
    assert [(row["scene"], row["method"]) for row in rows()] == [("y", "quick")]


def test_names_stay_text(cli):
    save_pairs("set/{}/a.png", "set/{}/b.png", ["=1+1"])
    label = r"@x|../\input{y}_50%"
    cli("compare", "set", "-o", "out", "-m", f"{label}=itfsae:n_steps=5")
    assert (rows()[0]["scene"], rows()[0]["method"]) == ("'=1+1", "'" + label)
    assert (
        r"@x\textbar{}../\textbackslash{}input\{y\}\_50\% &" in Path("out/summary.tex").read_text()
    )
    assert r"| @x\|../\\input{y}\_50% |" in Path("out/summary.md").read_text(encoding="utf-8")
    assert len(list(Path("out/fused").glob("*/=1+1.png"))) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("nowhere -o out", 1, "there is no nowhere"),
        ("empty -o out", 1, "found no scenes in empty"),
        ("set -o set", 1, "it holds the input"),
        ("set -o out --exclude z", 2, "no scene 'z'"),
        ("set -o out --external t=empty", 1, "no image in empty is named as a scene"),
        ("set -o out --external t", 2, "LABEL=DIR"),
        ("set -o out -m x=itfsae,x=itfsae-paper", 2, "used twice"),
        ("set -o out -m itfsae:size=3", 2, "no option 'size'"),
        ("set -o site", 1, "will not replace site/index.html"),
        ("twice -o out", 1, "have the same name"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, arguments, status, message):
    save_pairs("set/{}/a.png", "set/{}/b.png", ["x"])
    shutil.copytree("set", "twice")
    save("twice/x/a.jpg", photograph())
    Path("empty").mkdir()
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert message in cli("compare", *arguments.split(), status=status).stderr
    assert not Path("out").exists()


def test_a_stack_may_lack_a_frame(cli):
    for number, frame in zip((0, 1, 3), focus_stack(photograph(), 3), strict=True):
        save(f"moss/{number:02}.png", frame)
    (scene,) = sf.compare("moss", "out", ["average"], metrics="en").scenes
    assert len(scene.pictures) == 3


def test_floats_may_share_a_border_of_nan(cli):
    for side, image in zip("ab", thermal_pair(), strict=True):
        save(f"x/{side}.tif", np.pad(np.float32(image / 255), 4, constant_values=np.nan))
    assert not sf.compare("x", "out", ["average"], metrics="en").failures
