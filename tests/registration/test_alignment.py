import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data, transform

import sparsefuse as sf
from sparsefuse.registration._false_colour import scale_positions
from sparsefuse.transforms._warp import warp
from tests.images import focus_stack, luma, psnr, read_scene, read_truth
from tests.warps import mean_error, moved, random_warp

TRUTH = data.camera()[60:380, 80:480]


def as_thermal(image):
    return (255 - 2 * np.abs(image.astype(int) - 127).clip(0, 127)).astype(np.uint8)


def in_false_colour(values):
    """Black, blue, yellow, red: luma rises, then falls."""
    colours = np.transpose([(0, 0, 0), (0, 0, 255), (255, 255, 0), (255, 0, 0)])
    channels = [np.interp(values, np.linspace(0, 255, 4), each) for each in colours]
    return np.rint(np.dstack(channels)).astype(np.uint8)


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


def drifting_stack():
    """Each frame has detail in common with its neighbours alone."""
    rng, frames = np.random.default_rng(0), []
    texture = ndimage.gaussian_filter(rng.normal(128, 120, (260, 440)), 1.2).clip(0, 255)
    for index in range(6):
        is_sharp = np.abs(np.arange(440) - 70 - 60 * index) < 55
        frames.append(np.uint8(np.where(is_sharp, texture, 128))[3 * index :][:240])
    return frames


def test_a_stack_whose_numbers_wrapped_is_joined_last_to_first():
    frames = drifting_stack()
    order = [3, 4, 5, 0, 1, 2]
    found = sf.register([frames[at] for at in order], task="focus", reference=3).matrices
    assert_allclose(found[:, :2] @ [220, 120, 1], [(220, 120 - 3 * at) for at in order], atol=1)


@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_dark_frame_is_named_and_the_rest_are_aligned(place, caplog):
    stack = [each[4 * at :][:300] for at, each in enumerate(focus_stack(TRUTH, 4))]
    stack.insert(place, np.zeros_like(stack[0]))
    inner = np.s_[20:-20, 20:-20]
    fused = sf.fuse(stack, task="focus", reference=0)
    assert psnr(fused[inner], TRUTH[:300][inner]) > 30
    assert f"No alignment fits source {place};" in caplog.text
    with pytest.raises(ValueError, match=f"no reliable alignment.*source {place}"):
        sf.fuse(stack, task="focus", reference=0, align=True)


def test_aligned_sources_are_never_resampled():
    stack = focus_stack(TRUTH)
    for align in None, True:
        assert_array_equal(sf.fuse(stack, align=align), sf.fuse(stack, align=False))


def test_a_small_thermal_frame_is_found_inside_a_wide_photograph(cli):
    photograph = data.astronaut()[:384]
    matrix = transform.SimilarityTransform(scale=0.55, rotation=0.02, translation=(-50, -45)).params
    Image.fromarray(moved(as_thermal(luma(photograph)), matrix, (120, 160))).save("ir.png")
    Image.fromarray(photograph).save("rgb.png")
    cli("fuse", "ir.png", "rgb.png", "-o", "unasked.png", "-m", "average")
    cli("register", "ir.png", "rgb.png", "-o", "rig.json")
    assert mean_error(sf.load_transform("rig.json").matrices[0], matrix, photograph.shape) < 0.5
    cli("fuse", "ir.png", "rgb.png", "-o", "saved.png", "--transform", "rig.json", "-m", "average")
    cli("fuse", "ir.png", "rgb.png", "-o", "found.png", "--align", "-m", "average")
    fused = sf.read_image("found.png")
    assert_array_equal(fused, sf.read_image("saved.png"))
    assert_array_equal(fused, sf.read_image("unasked.png"))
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


def test_a_long_strip_is_aligned():
    strip = np.hstack([data.camera()[top : top + 50] for top in range(100, 400, 50)])
    found = sf.register([strip[:, 4:], strip[:, :-4]], task="focus", reference=0).matrices[1]
    assert mean_error(found, np.eye(3) + 4 * np.eye(3, k=2), strip.shape) < 0.3


def test_unrelated_images_are_refused():
    with pytest.raises(ValueError, match="no reliable alignment"):
        sf.fuse([data.grass()[:320, :400], TRUTH], align=True)


def test_a_colour_scale_is_undone_and_a_photograph_has_none():
    values = ndimage.gaussian_filter(TRUTH, 3)
    rgb = in_false_colour(values)
    assert abs(np.corrcoef(scale_positions(rgb).ravel(), values.ravel())[0, 1]) > 0.99
    assert scale_positions(data.astronaut()) is None
    assert scale_positions(np.dstack([TRUTH] * 3)) is None


@pytest.mark.parametrize(
    ("scene", "other"), [("pet-25059", "pet-41063"), ("spect-15013", "spect-4016")]
)
def test_a_scan_without_edges_matches_its_own_mri_and_no_other(shared, scene, other):
    (scan, mri), (_, wrong) = (read_scene(shared / "data/medical" / x) for x in (scene, other))
    matrix = random_warp(scan.shape, np.random.default_rng(0))
    found = sf.register([moved(scan, matrix), mri], task="medical", reference=1).matrices[0]
    # The atlas's own registration is a few pixels from every method's.
    assert mean_error(found, matrix, scan.shape) < 4
    with pytest.raises(ValueError, match="no reliable alignment"):
        sf.register([scan, wrong], task="medical")


def test_one_patients_skull_does_not_pass_for_anothers(shared):
    (ct, _), (_, mri) = (read_scene(shared / "data/medical" / x) for x in ("ct-33015", "ct-20010"))
    with pytest.raises(ValueError, match="no reliable alignment"):
        sf.register([ct, mri], task="medical", reference=1)


def test_a_frames_dark_border_does_not_hide_focus_breathing(shared):
    a, b = read_scene(shared / "data/gray-focus/pepsi")
    matrix = sf.register([a, b], task="focus", reference=1).matrices[0]
    # Matching nine patches one by one shows a scale of 1.5 to 2%.
    assert 1.012 < np.hypot(*matrix[0, :2]) < 1.025


@pytest.mark.parametrize("name", ["pcb", "amber"])
def test_every_frame_of_a_real_stack_is_placed(shared, name):
    (folder,) = (shared / "data/stacks").glob(f"*{name}*")
    scales = [np.hypot(*each[0, :2]) for each in sf.register(read_scene(folder)).matrices]
    assert np.abs(np.diff(scales)).max() < 0.012  # Focus breathing is gradual.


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
    assert len(errors) >= 0.85 * len(scenes[::3])
    assert max(errors) < 1.5
