"""`auto` keeps the warm plain, the sky clean and colours strong."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import sparsefuse as sf
from sparsefuse.methods._blending import SETTINGS
from tests.images import luma, thermal_pair

FIGURE, AROUND = np.s_[110:160, 112:128], np.s_[100:170, [*range(100, 108), *range(132, 140)]]


def view(ground, figure, place=FIGURE, seed=0):
    image = np.full((240, 240), ground, float)
    image[place] = figure
    noise = np.random.default_rng(seed).normal(0, 1, image.shape)
    return np.uint8(np.rint(ndimage.gaussian_filter(image, 1) + noise).clip(0, 255))


def contrast(image):
    return image[116:154, 116:124].mean() - image[AROUND].mean()


def test_the_kernels_agree_with_the_plain_model(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    model, settings = importlib.import_module("_thermal_model"), SETTINGS["infrared"]
    levels = [
        (x.hardness * (1 - x.edges), x.hardness * x.edges, x.contrast, x.context / 8, x.light / 10)
        for x in settings.levels
    ]
    ends = settings.brightest_share, settings.yielding / 2
    planes = np.float32(thermal_pair()) / 255
    expected = model.fused(*(torch.tensor(np.float32(x)) for x in (planes, levels, ends)))
    assert_allclose(sf.fuse(planes, task="infrared", sparse=False), expected, atol=0.5 / 255)


@pytest.mark.parametrize("clothes", [-20, -35, -45, -55, -70, -100])
def test_a_warm_figure_in_dark_clothes_does_not_cancel(clothes):
    sources = view(90, 135), view(130, 130 + clothes, seed=1)
    best = max(abs(contrast(each)) for each in sources)
    assert abs(contrast(sf.fuse(sources, task="infrared"))) > best / 2


@pytest.mark.parametrize("scene", ["smoke", "headlight"])
def test_a_figure_that_light_hides_stays_plain(scene):
    y, x = np.ogrid[:240, :240]
    glare = np.clip(40 + 400 * np.exp(-((y - 135) ** 2 + (x - 150) ** 2) / 2500), 0, 255)
    infrared = view(70, 170)
    visible = view(170, 170, seed=1) if scene == "smoke" else np.uint8(glare)
    assert contrast(sf.fuse([infrared, visible], task="infrared")) > contrast(infrared) / 2


@pytest.mark.parametrize("width", [4, 40])
def test_the_sky_gets_no_dark_halo(width):
    pole = np.s_[60:, 120 - width : 120]
    sources = view(25, 170, pole), view(215, 70, pole, seed=1)
    sky = sf.fuse(sources, task="infrared")[100:200, 124:].mean(axis=0)
    assert sky[-20:].mean() - sky.min() < 4


def test_a_hot_red_car_stays_red():
    visible = np.dstack([view(120, each, np.s_[90:150, 60:180]) for each in (190, 25, 30)])
    car = sf.fuse([view(80, 220, np.s_[90:150, 60:180]), visible], task="infrared")[100:140, 70:170]
    red, green, blue = car.mean(axis=(0, 1))
    assert 1 - max(green, blue) / red > 0.7  # Pink has under half.
    assert luma(car).mean() > luma(visible[100:140, 70:170]).mean()


def test_a_figure_under_a_red_lamp_stays_plain():
    visible = np.dstack([view(each, each, seed=1) for each in (200, 40, 20)])
    infrared = view(110, 220)
    assert contrast(luma(sf.fuse([infrared, visible], task="infrared"))) > contrast(infrared) / 2


def test_real_people_stay_visible(shared):
    tool, scores = runpy.run_path(shared / "tools/people.py"), []

    def fuse(scene, *sources):
        fused = sf.fuse(sources)
        scores.append(sf.score(sources, fused, "qabf")["qabf"])
        return fused

    figures = tool["measure"](sorted((shared / "data/people").iterdir()), fuse)
    assert figures["lost"] <= 0.03
    assert figures["visibility"] >= 0.95
    assert figures["clipped"] <= 0.001
    assert np.mean(scores) >= 0.63
