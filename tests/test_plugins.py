"""Methods, metrics and formats from outside the package."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.files import save_pairs
from tests.images import focus_stack, largest_difference, photograph, psnr, thermal_pair

PLUGIN = Path(__file__).parents[1] / "examples/plugin"


def brightest(planes, gain=1.0):
    return gain * np.max(planes, axis=0)


class Weighted(sf.Method):
    def __init__(self, share=0.5):
        self.share = share

    def fuse(self, planes, job):
        return self.share * planes[0] + (1 - self.share) * planes[1]

    def tiling(self, job):
        return sf.Tiling(halo=0)


def test_a_function_is_a_method():
    pair = thermal_pair()
    assert_array_equal(sf.fuse(pair, brightest), np.maximum(*pair))
    assert largest_difference(sf.fuse(pair, brightest, gain=0.5), np.maximum(*pair) / 2) <= 0.5
    assert_array_equal(sf.StreamFuser(brightest).fuse(pair), np.maximum(*pair))
    with pytest.raises(ValueError, match="brightest has no option 'gian'; its options are gain"):
        sf.fuse(pair, brightest, gian=2)


def test_a_function_may_work_in_place_and_gets_colour_for_free():
    def in_place(planes):
        planes[0] += planes[1]
        planes[0] /= 2
        return planes[0]

    stack = focus_stack(photograph(colour=True))
    assert largest_difference(sf.fuse(stack, in_place), sf.fuse(stack, "average")) <= 1


def test_a_class_or_an_instance_is_a_method():
    pair = thermal_pair()
    for fused in sf.fuse(pair, Weighted(0.25)), sf.fuse(pair, Weighted, share=0.25, tile_size=40):
        assert largest_difference(fused, 0.25 * pair[0] + 0.75 * pair[1]) <= 0.51


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda planes: None, r"numbers of shape \(128, 128\)"),
        (lambda planes: planes[0][1:], r"numbers of shape \(128, 128\)"),
        (lambda planes: planes[0] * np.nan, "NaN"),
        (lambda planes: planes[0] * 255, "from 0 to 1"),
        (lambda planes, weight: planes[0], "needs the option weight"),
    ],
)
def test_a_methods_mistakes_are_named(method, message):
    with pytest.raises(ValueError, match=message):
        sf.fuse(thermal_pair(), method)


def test_a_program_may_add_by_name(cli, monkeypatch):
    monkeypatch.setitem(sf.METHODS, "mine", Weighted)
    monkeypatch.setitem(sf.METRICS, "Top", sf.Metric("top", lambda request: request.fused.max()))
    save_pairs("data/ir/{}.png", "data/vi/{}.png", ["x"])
    rows = sf.compare("data", "report", ["mine", brightest], metrics="Top").summary()
    tops = np.rint(np.mean(thermal_pair(), axis=0)).max(), np.max(thermal_pair())
    assert [row.label for row in rows] == ["mine", "brightest"]
    assert [row.means["Top"].value for row in rows] == pytest.approx(tops, abs=1)


def test_the_example_package_adds_all_three_by_entry_point(tmp_path):
    groups = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["sparsefuse.methods"] |= {"broken": "no_such_module:f", "auto": "no_such_module:f"}
    (info := tmp_path / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {place}\n" for name, place in entries.items())
            for group, entries in groups.items()
        )
    )

    def run(command, status=0):
        paths = os.pathsep.join(map(str, [tmp_path, PLUGIN, Path(sf.__file__).parents[1]]))
        done = subprocess.run(
            [sys.executable, "-m", "sparsefuse", *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    for side, frame in zip("ab", focus_stack(photograph()), strict=True):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "x.npy", frame)
    assert "-p size=9" in run("methods")
    run("batch a b -o out --suffix npy -m sharpest -p size=5 --tile-size 40")
    assert psnr(np.load(tmp_path / "out/x.npy")["L"], photograph()) > 40
    assert "lower  is better" in run("score a/x.npy b/x.npy --fused out/x.npy --metrics clipped")
    run("fuse a/x.npy b/x.npy -o f.png")
    assert "cannot load the plug-in broken" in run("fuse a b -o f.png -m broken", status=1)
