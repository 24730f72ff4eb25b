import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import sparsefuse as sf
from sparsefuse.sparse.restoration._noise import noise_level
from tests.images import (
    focus_stack,
    largest_difference,
    luma,
    photograph,
    psnr,
    read_scene,
    read_truth,
    thermal_pair,
)


def noisy(image, sigma=15, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, image.shape)
    return np.rint(image + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("task", ["focus", "infrared", "medical"])
def test_the_order_of_sources_does_not_matter(task):
    sources = (
        focus_stack(photograph(), 3)
        if task == "focus"
        else [*thermal_pair(), photograph()[:128, :128]]
    )
    first, *others = (sf.fuse(order, task=task) for order in itertools.permutations(sources))
    assert max(largest_difference(first, other) for other in others) <= 1


@pytest.mark.parametrize("task", ["focus", "infrared", "medical"])
def test_an_image_with_itself_comes_back(task):
    image = noisy(photograph(colour=True))
    assert_array_equal(sf.fuse([image, image], task=task), image)


@pytest.mark.parametrize("tiling", [1, 9], ids=["small", "in tiles"])
def test_the_map_finds_each_strip_and_its_pixels_come_back(tiling):
    truth = np.pad(
        photograph(colour=True),
        [(0, 131 * (tiling - 1)), (0, 149 * (tiling - 1)), (0, 0)],
        "symmetric",
    )
    stack, expected = focus_stack(truth, 3), np.arange(truth.shape[1]) * 3 // truth.shape[1]
    assert np.mean(sf.decision_map(stack) == expected) > 0.97
    assert np.mean(np.abs(sf.fuse(stack) - truth.astype(int)) <= 1) > 0.9  # Bands are rounded.


def test_an_edited_map_is_obeyed_and_never_overwritten(cli):
    stack = focus_stack(photograph(colour=True), 3)
    names = [f"{index}.png" for index in range(3)]
    for name, frame in zip(names, stack, strict=True):
        Image.fromarray(frame).save(name)
    cli("fuse", *names, "-o", "out.png", "--map", "map.png")
    picture = sf.read_image("map.png")
    assert_array_equal(picture, np.array([0, 128, 255])[sf.decision_map(stack)])
    picture[:50] = 240
    Image.fromarray(picture).convert("RGB").save("map.png")
    edited = Path("map.png").read_bytes()
    assert "--use-map" in cli("fuse", *names, "-o", "out.png", "--map", "map.png", status=1).stderr
    assert Path("map.png").read_bytes() == edited
    cli("fuse", *names, "-o", "out.png", "--use-map", "map.png")
    assert_array_equal(sf.read_image("out.png")[:50], stack[2][:50])
    with pytest.raises(ValueError, match="whole numbers from 0 to 2"):
        sf.fuse(stack, decision_map=np.full(picture.shape, 3))
    with pytest.raises(ValueError, match="gff has no option 'denoise'"):
        sf.fuse(stack, "gff", denoise=True)


@pytest.mark.parametrize("sigma", [5, 15, 25])
def test_noise_is_estimated(sigma):
    plane = noisy(photograph() // 2 + 64, sigma) / np.float32(255)
    assert noise_level(plane[np.newaxis]) * 255 == pytest.approx(sigma, rel=0.12)


def test_the_decision_does_not_follow_a_noisy_frame():
    left, right = focus_stack(photograph())
    sparse, plain = (sf.fuse([noisy(left), right], sparse=each) for each in (True, False))
    assert np.mean(sparse[:, 90:] == right[:, 90:]) > 0.85
    assert np.mean(plain[:, 90:] == right[:, 90:]) < 0.5


def test_denoise_cleans_luma_and_colour():
    truth = photograph(colour=True)
    stack = [noisy(frame, seed=seed) for seed, frame in enumerate(focus_stack(truth))]
    assert psnr(sf.fuse(stack, denoise=True), truth) > psnr(sf.fuse(stack), truth) + 5


def test_hot_targets_stay_bright_and_black_stays_black():
    infrared, visible = thermal_pair()
    fused = sf.fuse([infrared, visible])
    assert fused[80:104, 48:80].mean() > 215
    assert fused[60:, :30].std() > 0.8 * visible[60:, :30].std()
    slices = [np.pad(each, 40) for each in (infrared, visible)]
    assert not sf.fuse(slices)[np.max(slices, axis=0) == 0].any()


def test_real_bone_stays_bright(shared):
    sources = read_scene(shared / "data/medical/ct-16012")
    inside = ndimage.binary_erosion(luma(sources[0]) > 200, iterations=2)
    assert luma(sf.fuse(sources))[inside].mean() > 225


def grey_scenes(folder):
    return {x.name: [np.uint8(np.rint(luma(y))) for y in read_scene(x)] for x in folder.iterdir()}


@pytest.mark.parametrize("name", ["vifb", "tno", "medical", "lytro"])
def test_it_keeps_more_edges_than_the_baselines(shared, name):
    pairs = grey_scenes(shared / "data" / name).values()
    ours, *theirs = (
        np.mean([sf.score(pair, sf.fuse(pair, method), "qabf")["qabf"] for pair in pairs])
        for method in ("auto", "laplacian", "gff")
    )
    assert ours > max(theirs)


@pytest.mark.parametrize("rival", ["CNN", "LP_SR", "SwinFusion"])
def test_it_keeps_more_edges_and_adds_fewer_than_published_results(shared, rival):
    leads = []
    for name, pair in grey_scenes(shared / "data/vifb").items():
        published = sf.read_image(next((shared / "published/vifb" / rival).glob(f"{name}.*")))
        ours, theirs = (sf.score(pair, each, "qabf,nabf") for each in (sf.fuse(pair), published))
        leads.append([ours["qabf"] - theirs["qabf"], theirs["nabf"] - ours["nabf"]])
    assert (np.mean(leads, axis=0) > 0).all()


def test_it_is_nearer_the_truth_than_the_baselines(shared):
    scenes = [(read_scene(x), luma(read_truth(x))) for x in (shared / "data/focus-truth").iterdir()]
    ours, *theirs = (
        np.mean([min(psnr(luma(sf.fuse(pair, method)), truth), 52) for pair, truth in scenes])
        for method in ("auto", "laplacian", "gff")
    )
    assert ours > max(theirs)


@pytest.mark.parametrize("tile_size", [None, 64])
def test_a_missed_flash_is_left_out(tile_size, caplog):
    frames = focus_stack(photograph(), 3)
    noise = np.random.default_rng(0).normal(4, 2, frames[0].shape)
    dark = np.uint8(np.clip(0.02 * frames[1] + noise, 0, 255))
    settings = {"task": "focus", "align": False, "tile_size": tile_size}
    fused = sf.fuse([frames[0], dark, *frames[1:]], **settings)
    assert_array_equal(fused, sf.fuse(frames, **settings))
    assert "Leaving out frame 2 of 4" in caplog.text


def test_a_dim_fluorescent_slice_is_kept():
    slices = np.uint8(np.random.default_rng(0).poisson(4, (3, 80, 80)))
    slices[:2, :30:2] += 200
    slices[2, 60:64, 60:64] += 40
    assert sf.fuse(slices, task="focus", align=False)[60:64, 60:64].mean() > 35
