import runpy
import sys
from pathlib import Path

import pytest
from skimage import data

import sparsefuse as sf
from tests.images import psnr

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_fuse_pair(run_example):
    run_example("fuse_pair.py")
    assert psnr(sf.read_image("fused.png"), data.camera()) > 40


def test_omp(run_example):
    results = run_example("omp.py")
    assert results["recovered"] > 0.99
    assert results["psnr_after"] > results["psnr_before"] + 5


def test_train_dictionary(run_example):
    residuals = run_example("train_dictionary.py")["residuals"]
    assert max(residuals["sae"], residuals["ksvd"]) < residuals["dct"]
    assert sf.read_image("atoms.png").std() > 20
    assert sf.load_dictionary("ksvd.npz").shape == (256, 64)


def test_compare_methods(run_example):
    rows = {row.label: row.means["psnr"] for row in run_example("compare_methods.py")["summary"]}
    assert rows["average"].rank == len(rows)
    assert Path("report/index.html").exists()
