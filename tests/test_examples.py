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
