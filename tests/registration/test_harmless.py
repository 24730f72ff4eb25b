"""Alignment, ours or an earlier program's, does no harm."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage
from skimage import data

import sparsefuse as sf
from tests.images import focus_stack, luma, psnr, read_scene


@settings(max_examples=25)
@example(6, 0, True, 4)  # Blur leaves neighbours almost nothing in common.
@example(8, 90, True, 4)
@example(15, 45, False, 3)  # Coarse levels show only where the focus lies.
@given(st.integers(6, 30), st.sampled_from([0, 30, 45, 90]), st.booleans(), st.integers(2, 4))
def test_an_aligned_periodic_stack_is_left_in_place(period, degrees, is_grid, n_frames):
    y, x = np.indices((400, 400)) * 2 * np.pi / period
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    wave = np.sin(cos * x + sin * y) * (np.sin(cos * y - sin * x) if is_grid else 1)
    frames = focus_stack(np.uint8(128 + 90 * wave), n_frames)
    assert_array_equal(sf.fuse(frames, task="focus"), sf.fuse(frames, task="focus", align=False))


def test_square_stripes_of_period_ten_come_out_sharp():
    stripes = np.tile(np.uint8(np.where(np.arange(400) % 10 < 5, 40, 210)), (400, 1))
    assert psnr(sf.fuse(focus_stack(stripes)), stripes) > 35


@pytest.mark.parametrize("method", ["auto", "laplacian"])
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize(("shift", "degrees"), [((12, -20), 0), ((0, 0), 3), ((0, 3), 0)])
def test_the_borders_of_an_earlier_registration_are_no_data(shift, degrees, level, method):
    frames = focus_stack(truth := data.chelsea())
    covered = ndimage.shift(np.ones(truth.shape[:2]), shift, order=0)
    covered = ndimage.rotate(covered, degrees, reshape=False, order=0) > 0
    masked = np.ma.array(frames[1], mask=np.dstack([~covered] * 3))
    fused = sf.fuse([frames[0], masked.filled(level)], method)
    assert abs(np.mean(fused[~covered] - frames[0][~covered].astype(float))) < 0.5
    # Interpolation dims the two pixels next to a border, so those are given up too.
    masked[~ndimage.minimum_filter(covered, 5)] = np.ma.masked
    assert psnr(fused, truth) > psnr(sf.fuse([frames[0], masked], method).data, truth) - 1


def test_a_black_background_is_not_a_border():
    truth = np.pad(data.coins(), 40)
    fused = sf.fuse(focus_stack(truth))
    assert fused[:25].max() == 0
    assert psnr(fused, truth) > 38


def test_the_white_frame_of_a_turned_thermal_image_is_left_out(shared):
    infrared, visible = read_scene(shared / "data/vifb/labMan")
    regions, _ = ndimage.label(luma(infrared) > 240)
    frame = regions == regions[0, 0]
    assert frame.mean() > 0.1
    assert np.mean(np.abs(luma(sf.fuse([infrared, visible])) - luma(visible))[frame] > 20) < 0.002


def test_a_stray_photograph_in_a_stack_is_refused():
    frames = [*focus_stack(data.chelsea(), 4), data.coffee()[:300, :451]]
    with pytest.raises(ValueError, match="source 4 shows another view"):
        sf.fuse(frames, task="focus")
