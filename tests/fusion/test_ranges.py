"""No few pixels set a range, no range is invented, and no scale depends on the dtype."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sparsefuse as sf
from tests.images import focus_stack, largest_difference, photograph, psnr, scene

THERMAL, VISIBLE = scene("infrared", (240, 320))
RAW = np.uint16(ndimage.gaussian_filter(THERMAL * 2.0, 1) + 7000)
STACK = focus_stack(photograph(colour=True))


def away_from(changed, distance):
    return ~ndimage.maximum_filter(changed, 2 * distance + 1)


@pytest.mark.parametrize("value", [0, 65535])
def test_a_stuck_pixel_changes_nothing(value):
    stuck = RAW.copy()
    stuck[100, 100] = value
    assert largest_difference(sf.fuse([stuck, VISIBLE]), sf.fuse([RAW, VISIBLE])) <= 2


@pytest.mark.parametrize("rows", [np.s_[:1], np.s_[-2:], np.s_[120:121]])
def test_a_row_of_zeros_leaves_the_rest_alone(rows):
    changed = np.zeros(RAW.shape, bool)
    changed[rows] = True
    fused, expected = (sf.fuse([x, VISIBLE]) for x in (RAW * ~changed, RAW))
    assert np.abs(fused - expected.astype(float))[away_from(changed, 8)].mean() < 1


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, RAW.size // 1000), st.sampled_from([0, 65535, None]))
def test_a_thousandth_of_the_pixels_cannot_move_the_rest(seed, count, value):
    rng, damaged = np.random.default_rng(seed), RAW.copy()
    places = rng.integers(RAW.size, size=count)
    damaged.flat[places] = rng.integers(65536, size=count) if value is None else value
    for method, distance in ("average", 0), ("auto", 16):
        fused, expected = (sf.fuse([x, VISIBLE], method) for x in (damaged, RAW))
        rest = away_from(damaged != RAW, distance)
        assert largest_difference(fused[rest], expected[rest]) <= 2


@pytest.mark.parametrize(("dtype", "fill"), [("u2", 0), ("f4", 0), ("f4", -9999)])
@pytest.mark.parametrize("degrees", [0.1, 3])
def test_a_blended_fill_is_no_data(degrees, dtype, fill):
    def turned(image, value):
        return ndimage.rotate(
            image, degrees, reshape=False, order=1, mode="grid-constant", cval=value
        )

    fused = sf.fuse([turned(RAW.astype(dtype), fill), VISIBLE])
    expected = sf.fuse([turned(RAW.astype(float), np.nan), VISIBLE])
    assert np.abs(fused - expected.astype(float)).mean() < 2


@pytest.mark.parametrize(("columns", "value"), [([100], 16383), ([100, 101], 0)])
def test_faulty_columns_do_not_show(columns, value):
    faulty = RAW.copy()
    faulty[:, columns] = value
    errors = sf.fuse([faulty, VISIBLE]) - sf.fuse([RAW, VISIBLE]).astype(float)
    assert np.abs(errors.mean(axis=(0, 2))).max() < 5


def test_a_12_bit_photograph_and_whole_degrees_give_the_usual_picture():
    expected = sf.fuse([RAW, VISIBLE])
    assert psnr(sf.fuse([RAW, VISIBLE * np.uint16(16)]) / 257, expected) > 40
    assert psnr(sf.fuse([(RAW - 7000) // 6 + 150, VISIBLE]), expected) > 30


def test_a_small_hot_object_stays_hot():
    hot = RAW.copy()
    hot[200:204, 100:104] = 12_000
    assert sf.fuse([hot, VISIBLE // 4])[201:203, 101:103].mean() > 200


@pytest.mark.parametrize("deviation", [0.5, 3, 20])
def test_an_empty_thermal_frame_gives_the_photograph(deviation):
    noise = np.uint16(np.random.default_rng(0).normal(7000, deviation, RAW.shape))
    assert psnr(sf.fuse([noise, VISIBLE]), VISIBLE) > 45


@pytest.mark.parametrize("colour", [False, True])
def test_a_dark_deep_stack_stays_dark_as_jpeg(cli, colour):
    frames = focus_stack(photograph(colour) * np.uint16(40))
    for name, frame in zip("ab", frames, strict=True):
        tifffile.imwrite(f"{name}.tif", frame)
    cli("fuse", "a.tif", "b.tif", "-o", "f.jpg")
    assert sf.read_image("f.jpg").mean() == pytest.approx(np.mean(frames) / 257, abs=0.5)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1 / 255, 0.1, 1e3])
def test_floats_keep_their_scale(scale, colour):
    frames = focus_stack(truth := photograph(colour))
    fused = sf.fuse([each * np.float32(scale) for each in frames])
    assert psnr(fused / scale, truth) > psnr(sf.fuse(frames), truth) - 1


def test_highlights_far_over_white_are_kept_and_the_rest_is_sharp():
    truth = photograph(colour=True) / np.float32(255)
    frames = focus_stack(truth)
    for each in truth, *frames:
        each[:4, :4] = 500
    fused = sf.fuse(frames)
    assert_allclose(fused[:3, :3], 500, rtol=1e-3)
    assert psnr(255 * fused[9:], 255 * truth[9:]) > psnr(sf.fuse(STACK), photograph(True)) - 1


def test_a_range_without_a_name_spares_the_photograph():
    sources = [RAW, VISIBLE * np.uint16(257)]
    expected = sf.fuse(sources, data_range=[(7000, 7500), None])
    assert_array_equal(sf.fuse(sources, data_range=(7000, 7500)), expected)


@settings(max_examples=30)
@given(
    st.sampled_from(["int64", "int32", "uint16", "int16", "uint64"]),
    st.sampled_from([1, 2, 8]),
    st.booleans(),
)
def test_scores_do_not_depend_on_the_dtype(dtype, dimming, colour):
    images = [x // dimming for x in (*focus_stack(photograph(colour)), photograph(colour))]
    expected = sf.score(images[:2], images[2], "qabf,sd")
    copies = [x * np.uint16(257) if dtype == "uint16" else x.astype(dtype) for x in images]
    assert sf.score(copies[:2], copies[2], "qabf,sd") == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["int64", "uint16", "float64"])
def test_rgba_in_a_wider_dtype_gives_the_same(dtype):
    frames = [np.dstack([each, np.full(each.shape[:2], 255, np.uint8)]) for each in STACK]
    for each in frames:
        each[:20, :20, 3] = 0
    fused = sf.fuse([each.astype(dtype) for each in frames])
    assert largest_difference(fused, sf.fuse(frames)) <= 1


def test_a_fourth_channel_of_zeros_is_padding():
    assert_array_equal(sf.fuse([np.dstack([x, 0 * x[..., 0]]) for x in STACK]), sf.fuse(STACK))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_masked_arrays_come_back_masked(dtype, is_lazy):
    frames = [np.ma.array(each.astype(dtype)) for each in focus_stack(photograph())]
    frames[0][:20, :30] = frames[1][10:40, :30] = np.ma.masked
    wanted = frames[0].mask & frames[1].mask
    if is_lazy:
        frames = [pytest.importorskip("dask.array").from_array(each, 64) for each in frames]
    fused = sf.fuse(frames).compute() if is_lazy else sf.fuse(frames)
    assert_array_equal(fused.mask, wanted)
    assert psnr(fused.data[50:], photograph()[50:]) > 35


@pytest.mark.parametrize("tile_size", [None, 48])
def test_a_sparse_fluorescent_slice_is_not_taken_for_a_dark_frame(tile_size):
    dense = np.uint16(photograph()) * 12 + 400
    sparse = np.uint16(np.random.default_rng(0).poisson(20, dense.shape))
    sparse[60:63, 20:23] = 4000
    blurred = ndimage.gaussian_filter(dense, 3)
    fused = sf.fuse([blurred, blurred, sparse], task="focus", tile_size=tile_size)
    assert fused[61, 21] > 3500
