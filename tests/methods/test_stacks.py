"""`auto` on focus stacks of any depth."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data

import sparsefuse as sf
from sparsefuse.io._dictionaries import SHIPPED
from sparsefuse.methods.focus._stack import stack_noise
from sparsefuse.sparse.restoration._noise import noise_level
from tests.files import save
from tests.images import largest_difference, luma, photograph, psnr, read_scene, read_truth

IN_PLACE = {"task": "focus", "align": False}


def slope(truth, n_frames, noise=1.0):
    """Return a stack of a plane that tilts away from left to right, and its depth in frames."""
    depths = np.linspace(0, n_frames - 1, truth.shape[1])
    sigmas = np.linspace(0, 4, 17)
    blurs = np.array([ndimage.gaussian_filter(truth * 1.0, x, axes=(0, 1)) for x in sigmas])
    frames = []
    for index in range(n_frames):
        defocus = np.minimum(np.abs(depths - index) * 8 / n_frames, 4)
        shares = np.clip(1 - np.abs(defocus - sigmas[:, None]) / sigmas[1], 0, 1)
        frame = np.einsum("sx,syx...->yx...", shares, blurs)
        frame += np.random.default_rng(index).normal(0, noise, frame.shape)
        frames.append(np.uint8(np.rint(frame).clip(0, 255)))
    return frames, depths


def as_luma(image):
    return np.uint8(np.rint(luma(image)))


@pytest.mark.parametrize("n_frames", [2, 5, 12])
def test_the_kernels_agree_with_the_plain_model(n_frames, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    model = importlib.import_module("_stack_model").Model()
    weights = np.load(SHIPPED / "focus.npz")
    model.load_state_dict(
        {x: torch.tensor(weights[x.replace("layers.", "layer")]) for x in model.state_dict()}
    )
    frames = np.float32(slope(photograph(), n_frames)[0]) / 255
    noise = stack_noise(frames[:, None], map(noise_level, frames[:, None]))
    expected = model(model.evidence(torch.tensor(frames), noise), n_frames)[0][0].detach()
    assert_allclose(sf.fuse(frames, **IN_PLACE), expected, atol=0.25 / 255)


@settings(max_examples=20)
@given(
    st.integers(0, 99), st.integers(2, 12), st.integers(1, 40), st.integers(1, 40), st.booleans()
)
def test_no_pixel_leaves_the_frames_range(seed, n_frames, height, width, has_colour):
    shape = (n_frames, height, width, 3)[: 3 + has_colour]
    frames = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    fused = sf.fuse(list(frames), **IN_PLACE)
    assert ((frames.min(axis=0) <= fused) & (fused <= frames.max(axis=0))).all()


def test_more_frames_give_a_better_picture_in_any_order():
    truth = photograph(colour=True)
    stacks = [slope(truth, count, noise=3)[0] for count in (4, 12, 36)]
    scores = [psnr(sf.fuse(each, **IN_PLACE), truth) for each in stacks]
    assert scores == sorted(scores)
    shuffled = list(np.random.default_rng(0).permutation(stacks[1]))
    assert largest_difference(*(sf.fuse(x, **IN_PLACE) for x in (stacks[1], shuffled))) <= 1


def test_equally_sharp_frames_average_their_noise():
    frames = np.uint8(np.rint(np.random.default_rng(0).normal(100, 5, (16, 128, 128))))
    assert sf.fuse(frames, **IN_PLACE).std() < 5 / 2


def test_a_dark_stack_is_fused_as_a_bright_one():
    frames = np.float32(slope(photograph(), 9)[0]) / 255
    dark, bright = (sf.fuse(frames / x, data_range=1, **IN_PLACE) * x for x in (4, 1))
    assert_allclose(dark, bright, atol=1 / 255)


@pytest.mark.parametrize("n_frames", [3, 9])
def test_exposure_and_white_balance_are_matched(n_frames):
    frames = slope(data.astronaut()[:256, 100:356] * 0.8, n_frames)[0]
    gains = np.random.default_rng(0).uniform(0.93, 1.07, (n_frames, 3))
    uneven = [
        np.uint8(np.rint(x * y)) for x, y in zip(frames, gains / np.median(gains, 0), strict=True)
    ]
    fused, expected = (sf.fuse(each, **IN_PLACE) for each in (uneven, frames))
    assert np.abs(fused - expected.astype(float)).mean() < 1


@pytest.mark.parametrize("n_frames", [2, 3, 12])
def test_light_that_moves_leaves_no_patches(n_frames):
    rng = np.random.default_rng(0)
    tilts = np.linspace(-15, 15, n_frames)[:, None, None] * np.linspace(-1, 1, 256)
    frames = np.uint8(np.rint(120 + tilts + rng.normal(0, 1, (n_frames, 256, 256))))
    fused = sf.fuse(frames, **IN_PLACE).astype(float)
    patches = ndimage.gaussian_filter(fused, 2) - ndimage.gaussian_filter(fused, 8)
    assert np.abs(patches).max() < 1.5


def test_a_glowing_cell_gets_no_cracks():
    y, x = np.ogrid[-64:64, -64:64]
    spheres = [np.hypot(y, x) < np.sqrt(max(50**2 - z**2, 0)) for z in np.linspace(-60, 60, 20)]
    light = 4 + 300 * ndimage.gaussian_filter(np.array(spheres, float), (1, 2, 2))
    fused = sf.fuse(np.uint16(np.random.default_rng(0).poisson(light)), **IN_PLACE)
    calm = ndimage.uniform_filter(fused.astype(float), 3)
    assert (calm / ndimage.grey_closing(calm, 9))[np.hypot(y, x) < 42].min() > 0.8


@pytest.mark.parametrize("n_frames", [3, 9])
def test_tiles_and_dask_give_the_same_picture_and_depths(n_frames):
    frames = slope(data.astronaut()[:300, :333], n_frames)[0]
    moves = [
        [[1 + at / 500, 0, -at], [0, 1 + at / 500, at / 3], [0, 0, 1]] for at in range(n_frames)
    ]
    options = {
        "task": "focus",
        "transform": sf.Transform(np.array(moves), [(333, 300)] * n_frames, 0),
    }
    whole = sf.fuse(frames, **options)
    assert largest_difference(sf.fuse(frames, tile_size=96, **options), whole) <= 1
    lazy = [pytest.importorskip("dask.array").from_array(x, (128, 128, 3)) for x in frames]
    assert largest_difference(sf.fuse(lazy, tile_size=128, **options).compute(), whole) <= 1


def test_a_deep_stack_is_read_once():
    class Counted:
        shape, dtype, ndim, n_read = (1200, 1500), np.dtype("u1"), 2, 0

        def __getitem__(self, region):
            part = np.broadcast_to(np.uint8(99), self.shape)[region]
            self.n_read += part.size
            return part

    frames = [Counted() for _ in range(8)]
    sf.fuse(list(map(sf.Image, frames)), **IN_PLACE)
    assert 1 <= frames[3].n_read / (1200 * 1500) < 1.5  # Tiles overlap.


def shifted_stack():
    """Frame k lies 4 k pixels right of and 2 k below the first, and is brighter to one side."""
    wide = slope(data.astronaut()[:200, :260] // 2 + 60, 5)[0]
    frames = [
        np.uint8(x[2 * k :, 4 * k :][:180, :240] + 4 * k * np.linspace(-1, 1, 180)[:, None, None])
        for k, x in enumerate(wide)
    ]
    moves = np.array([[[1, 0, -4 * k], [0, 1, -2 * k], [0, 0, 1]] for k in range(5)], float)
    return frames, {"task": "focus", "transform": sf.Transform(moves, [(240, 180)] * 5, 0)}


def test_crop_keeps_what_every_frame_covers():
    frames, options = shifted_stack()
    assert_array_equal(sf.fuse(frames, crop=True, **options), sf.fuse(frames, **options)[8:, 16:])
    clear = [np.dstack([x, np.full(x.shape[:2], 255, np.uint8)]) for x in frames]
    clear[1][-7:, :, 3] = clear[2][50, 50, 3] = 0
    assert sf.fuse(clear, "average", crop=True, **IN_PLACE).shape == (173, 240, 3)
    clear[0][:-7, :, 3] = 0
    with pytest.raises(ValueError, match="no area in common"):
        sf.fuse(clear, crop=True, **IN_PLACE)


def test_no_seam_shows_where_a_frame_ends():
    frames, options = shifted_stack()
    flat = [
        np.uint8(np.broadcast_to(120 + 4 * k * np.linspace(-1, 1, 180)[:, None], (180, 240)))
        for k in range(len(frames))
    ]
    fused = sf.fuse(flat, **options).astype(float)
    assert np.abs(np.diff(fused, axis=1)).max() <= 1


def test_depth_is_finer_than_a_frame_and_nan_where_nothing_is_sharp():
    truth = data.grass()[:160, :240].copy()
    truth[100:] = 120
    frames, depths = slope(truth, 12)
    found = sf.depth_map(frames, align=False)
    assert np.median(np.abs(found[:90] - depths)) < 0.25
    assert np.isnan(found[130:]).all()


def test_depth_is_written_in_the_files_units(cli):
    frames, depths = slope(data.grass()[:128, :200], 9)
    layout = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("z.tif", np.array(frames), imagej=True, resolution=(4, 4), metadata=layout)
    cli("fuse", "z.tif", "-o", "out.tif", "--depth", "depth.tif", "--tile-size", 64)
    with tifffile.TiffFile("depth.tif") as file:
        written, resolution = file.asarray(), file.pages[0].resolution
    assert resolution == (4, 4)
    assert np.median(np.abs(written - 2.5 * depths)) < 2.5 / 4
    assert_allclose(sf.depth_map(sf.open_images("z.tif")), written, atol=0.01)
    assert "TIFF" in cli("fuse", "z.tif", "-o", "a.tif", "--depth", "d.png", status=2).stderr
    assert (
        "only auto"
        in cli("fuse", "z.tif", "-o", "a.tif", "--depth", "d.tif", "-m", "gff", status=2).stderr
    )


def test_a_map_gives_the_same_picture_but_where_it_is_painted(cli):
    frames = slope(data.astronaut()[:200, :300], 9)[0]
    for index, frame in enumerate(frames):
        save(f"stack/{index}.png", frame)
    cli("fuse", "stack", "-o", "first.png", "--map", "map.png", "--crop")
    cli("fuse", "stack", "-o", "same.png", "--use-map", "map.png", "--crop")
    assert_array_equal(first := sf.read_image("first.png"), sf.read_image("same.png"))
    painted = sf.read_image("map.png").copy()
    painted[50:80, 20:60] = 255
    save("painted.png", painted)
    cli("fuse", "stack", "-o", "retouched.png", "--use-map", "painted.png")
    first[50:80, 20:60] = frames[-1][50:80, 20:60]
    assert_array_equal(sf.read_image("retouched.png"), first)


@pytest.mark.parametrize(
    ("noise", "flicker", "least"), [(1.5, 0, 35), (6, 0, 32.5), (1.5, 0.08, 34.8)]
)
def test_rendered_stacks_of_30_frames(shared, noise, flicker, least):
    tool, scores = runpy.run_path(shared / "tools/stacks.py"), []
    paths = sorted((shared / "data/train/bsd100").iterdir())[3::25]
    for seed, (scene, path) in enumerate(zip(tool["SCENES"], paths, strict=True)):
        photo = as_luma(sf.read_image(path))[:320, :320]
        frames, truth, depth = tool["render"](scene, photo, 30, seed, noise, flicker)
        scores.append(psnr(sf.fuse(frames, task="focus"), truth))
        if scene == "relief" and noise < 2:
            assert np.nanmedian(np.abs(sf.depth_map(frames) - 29 * depth)) < 0.25
    assert np.mean(scores) > least


@pytest.mark.parametrize("name", ["lightfield-pairs", "lightfield-stacks"])
def test_real_defocus_beats_the_best_frame(shared, name):
    for scene in (shared / "data" / name).iterdir():
        frames, truth = read_scene(scene), read_truth(scene)
        assert psnr(sf.fuse(frames, task="focus"), truth) > max(psnr(x, truth) for x in frames)


def test_pairs_keep_their_lead_and_a_third_frame_does_no_harm(shared):
    scores = []
    for scene in (shared / "data/focus-truth").iterdir():
        pair, truth = list(map(as_luma, read_scene(scene))), as_luma(read_truth(scene))
        stacks = pair, [*pair, ndimage.gaussian_filter(truth, 3)]
        scores.append([min(psnr(sf.fuse(x, **IN_PLACE), truth), 52) for x in stacks])
    two, three = np.mean(scores, axis=0)
    assert two > 47.8
    assert three > two - 1
    pairs = [list(map(as_luma, read_scene(x))) for x in (shared / "data/lytro").iterdir()]
    assert np.mean([sf.score(x, sf.fuse(x), "qabf")["qabf"] for x in pairs]) > 0.771 - 0.002
