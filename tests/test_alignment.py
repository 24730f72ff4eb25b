import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data, transform

import sparsefuse as sf
from sparsefuse.transforms._warp import warp
from tests.images import focus_stack, luma, psnr, read_scene, read_truth
from tests.warps import mean_error, moved, random_warp

TRUTH = data.camera()[60:380, 80:480]


def as_thermal(image):
    return (255 - 2 * np.abs(image.astype(int) - 127).clip(0, 127)).astype(np.uint8)


def test_warp_matches_scikit_images():
    matrix = random_warp(TRUTH.shape, np.random.default_rng(0))
    ours, inside = warp(TRUTH / np.float32(255), matrix, (300, 380))
    theirs = transform.warp(TRUTH / 255, matrix, output_shape=(300, 380), order=3, clip=False)
    assert_allclose(ours[40:-40, 40:-40], theirs[40:-40, 40:-40], atol=1e-5)
    assert 0.8 < inside.mean() < 1


def test_a_misaligned_stack_is_aligned_by_default_without_seams(caplog):
    rng, frames = np.random.default_rng(1), focus_stack(TRUTH, 3)
    stack = [frames[0], *(moved(frame, random_warp(TRUTH.shape, rng)) for frame in frames[1:])]
    fused = sf.fuse(stack)
    assert psnr(fused[40:-40, 40:-40], TRUTH[40:-40, 40:-40]) > 32
    assert psnr(fused, TRUTH) > psnr(frames[0], TRUTH) + 3
    assert psnr(sf.fuse(stack, align=False), TRUTH) < 24


def test_aligned_sources_are_never_resampled():
    stack = focus_stack(TRUTH)
    for align in None, True:
        assert_array_equal(sf.fuse(stack, align=align), sf.fuse(stack, align=False))


def test_a_small_thermal_frame_is_found_inside_a_wide_photograph(cli):
    photograph = data.astronaut()[:384]
    matrix = transform.SimilarityTransform(scale=0.55, rotation=0.02, translation=(-50, -45)).params
    Image.fromarray(moved(as_thermal(luma(photograph)), matrix, (120, 160))).save("ir.png")
    Image.fromarray(photograph).save("rgb.png")
    error = cli("fuse", "ir.png", "rgb.png", "-o", "f.png", status=1).stderr
    assert "ir.png is 160x120, but rgb.png is 512x384; use --align or --transform" in error
    cli("register", "ir.png", "rgb.png", "-o", "rig.json")
    assert mean_error(sf.load_transform("rig.json").matrices[0], matrix, photograph.shape) < 0.5
    cli("fuse", "ir.png", "rgb.png", "-o", "saved.png", "--transform", "rig.json", "-m", "average")
    cli("fuse", "ir.png", "rgb.png", "-o", "found.png", "--align", "-m", "average")
    fused = sf.read_image("found.png")
    assert_array_equal(fused, sf.read_image("saved.png"))
    assert_array_equal(fused[:50], photograph[:50])
    assert psnr(fused[120:260, 130:350], photograph[120:260, 130:350]) < 25
    assert (
        "is for sources of sizes"
        in cli(
            "fuse", "rgb.png", "ir.png", "-o", "f.png", "--transform", "rig.json", status=1
        ).stderr
    )


def test_control_points_give_a_transform_of_format_1(cli):
    Image.fromarray(TRUTH[:100, :120]).save("a.png")
    Image.fromarray(TRUTH).save("b.png")
    points = ["--point=0,0,30,20", "--point=100,0,330,20", "--point=0,80,30,180"]
    cli("register", "a.png", "b.png", "-o", "t.json", "--reference", "a.png", *points)
    assert json.loads(Path("t.json").read_text()) == {
        "format_version": 1,
        "matrices": [np.eye(3).tolist(), [[3, 0, 30], [0, 2, 20], [0, 0, 1]]],
        "sizes": [[120, 100], [400, 320]],
        "reference": 0,
    }
    cli("register", "a.png", "b.png", "-o", "t.json", *points[:2], "--point=50,0,180,20", status=2)


def test_unrelated_images_are_refused():
    with pytest.raises(ValueError, match="no reliable alignment"):
        sf.fuse([data.grass()[:320, :400], TRUTH], align=True)


def test_known_warps_of_real_focus_pairs_are_recovered(shared):
    rng = np.random.default_rng(0)
    for scene in sorted((shared / "data/focus-truth").iterdir()):
        a, b = read_scene(scene)
        matrix = random_warp(a.shape, rng)
        found = sf.register([a, moved(b, matrix)]).matrices[1]
        assert mean_error(found, matrix, read_truth(scene).shape) < 0.3, scene


def test_real_cross_modal_warps_are_recovered_or_refused(shared):
    """The pairs are themselves up to 12 pixels out, so the warp is what changes in the result."""
    rng, errors = np.random.default_rng(0), []
    scenes = [
        scene
        for name in ("tno", "vifb", "medical")
        for scene in sorted((shared / "data" / name).iterdir())
    ]
    for scene in scenes[::3]:
        a, b = read_scene(scene)
        matrix = random_warp(a.shape, rng)
        try:
            before, after = (
                sf.register([x, b], task="infrared", reference=1).matrices[0]
                for x in (a, moved(a, matrix))
            )
        except ValueError:
            continue
        errors.append(mean_error(after, matrix @ before, a.shape))
    assert len(errors) >= 10
    assert max(errors) < 1.5
