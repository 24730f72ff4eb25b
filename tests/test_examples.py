import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import sparsefuse as sf
from tests.images import psnr, thermal_pair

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


def test_recover_atoms(run_example):
    """The paper's means are about 45 of 50, and a little less at 10 dB."""
    recovered = run_example("recover_atoms.py", 2)["recovered"]
    assert min(recovered["ksvd"]) >= 42
    assert min(recovered["online"][1:]) >= 42


def test_denoising_table(run_example, shared):
    results = run_example("denoising_table.py", shared / "data/denoising")
    for name, published in results["PUBLISHED"].items():
        assert min(results["measured"][name]) >= published, name


def test_compare_methods(run_example):
    rows = {row.label: row.means["psnr"] for row in run_example("compare_methods.py")["summary"]}
    assert rows["average"].rank == len(rows)
    assert Path("report/index.html").exists()


def test_maritime(run_example):
    pytest.importorskip("torch")
    for name, image in zip(("ir.png", "vis.png"), thermal_pair(), strict=True):
        Image.fromarray(image).save(name)
    results = run_example("maritime.py", "ir.png", "vis.png")["images"]
    assert (
        results["refined-densefuse"][80:104, 48:80].mean()
        > results["visible"][80:104, 48:80].mean() + 10
    )
    assert sf.read_image("maritime.png").std() > 20


@pytest.mark.slow
def test_densefuse_table(run_example, shared):
    pytest.importorskip("torch")
    results = run_example(
        "densefuse_table.py",
        shared / "data/tno",
        shared / "checkpoints",
        shared / "published/tno/FusionGAN",
    )
    errors = {
        row.label: np.array([mean.value for mean in row.means.values()])
        - results["PUBLISHED"][row.label]
        for row in results["summary"]
    }
    for label in "Low pass", "GTF", "U2Fusion", "DenseFuse addition", "DenseFuse l1":
        assert (np.abs(errors[label]) <= [0.01] + [0.005] * 6).all(), (label, errors[label])
    assert (errors["Refined DenseFuse"][[1, 3, 4]] >= -0.005).all()
    # Our weights miss the paper's SSIM (docs/densefuse.md), but must keep its claim to the best.
    ssims = {row.label: row.means["ssim_a"].value for row in results["summary"]}
    assert max(ssims, key=ssims.get) == "Refined DenseFuse"
