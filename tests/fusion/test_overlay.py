"""The overlay's colours are readings, so they are compared with Matplotlib's own."""

import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

import sparsefuse as sf
from tests.images import largest_difference, luma, photograph

CELSIUS = np.tile(np.linspace(-5.01, 45.02, 160, dtype=np.float32), (120, 1))
GREY = np.full((120, 160, 3), 90, np.uint8)


def overlay(thermal=CELSIUS, visible=GREY, **options):
    return sf.fuse([thermal, visible], "overlay", **{"data_range": [(0, 40), None]} | options)


def colours(celsius, name="inferno"):
    return np.rint(255 * colormaps[name](np.clip(celsius / 40, 0, 1))[..., :3])


@pytest.mark.parametrize("name", ["inferno", "turbo"])
@pytest.mark.parametrize("reference", [0, 1])
def test_colours_are_the_maps_own_however_the_photograph_is_lit(name, reference):
    lit = np.tile(np.linspace(60, 200, 120).astype(np.uint8)[:, None], (1, 160))
    fused = overlay(visible=lit, colormap=name, reference=reference)
    assert fused.dtype == np.uint8
    assert_array_equal(fused, colours(CELSIUS, name))


def test_edges_are_laid_in_where_the_photograph_has_them_and_nowhere_else():
    visible = GREY.copy()
    visible[60:] = 180
    change = luma(overlay(visible=visible)) - luma(colours(CELSIUS))
    assert (change[59, 40:120] < -10).all() and (change[60, 40:120] > 10).all()
    assert not change[:57].any() and not change[63:].any()
    assert_array_equal(overlay(visible=visible, edges=0), colours(CELSIUS))


@pytest.mark.parametrize(
    ("options", "is_shown"),
    [
        ({"above": 30}, CELSIUS > 30),
        ({"below": 0}, CELSIUS < 0),
        ({"above": 10, "below": 30}, abs(CELSIUS - 20) < 10),
        ({"above": 30, "below": 10}, abs(CELSIUS - 20) > 10),
        ({"above": 43}, CELSIUS > 43),  # Past the range's end
    ],
)
def test_outside_the_thresholds_is_the_photograph(options, is_shown):
    visible = photograph(colour=True)[:120].repeat(2, axis=1)[:, :160]
    expected = np.where(is_shown[..., None], colours(CELSIUS), visible)
    assert_array_equal(overlay(visible=visible, edges=0, **options), expected)


def test_enlarging_a_hot_object_invents_no_cold_or_hotter_outline():
    small = np.full((15, 20), 20, np.float32)
    small[5:10, 5:10] = 100
    assert_array_equal(overlay(small, align=False, below=19.9, above=100.1), GREY)


def test_where_one_source_has_no_data_the_other_is_shown_unblended():
    thermal, visible = CELSIUS.copy(), np.ma.array(GREY, mask=False)
    thermal[:, :50], visible[:40, 100:] = np.nan, np.ma.masked
    fused = overlay(thermal, visible)
    assert_array_equal(fused[:, :50], GREY[:, :50])
    assert_array_equal(fused[:, 50:], colours(CELSIUS)[:, 50:])
    assert not overlay(thermal, visible, colorbar=True).mask.any()


def test_the_bar_runs_through_the_range_beside_an_unchanged_picture():
    thermal, visible = CELSIUS.repeat(4, axis=0), GREY.repeat(4, axis=0)
    fused = overlay(thermal, visible, colorbar=True, above=10, colormap="plasma")
    assert_array_equal(fused[:, :160], overlay(thermal, visible, above=10, colormap="plasma"))
    is_coloured = np.ptp(fused[:, 160:], axis=2) > 0
    column = 160 + int(np.median(np.nonzero(is_coloured)[1]))
    bar = fused[is_coloured[:, column - 160], column]
    table = colours(np.linspace(0, 40, 256), "plasma")
    read = np.abs(bar[:, None] - table).sum(axis=2).argmin(axis=1) * 40 / 255
    assert largest_difference(read, np.linspace(40, 10, len(read))) < 2 * 40 / 255


@pytest.mark.parametrize("height", [1, 2, 9])
def test_a_tiny_picture_still_gets_a_bar(height):
    assert overlay(CELSIUS[:height], GREY[:height], colorbar=True).shape[1] > 160


def test_tiles_dask_and_streams_give_the_whole_picture():
    sources = [CELSIUS[::3, ::4] + np.float32(data.camera()[:40, :40] / 9), photograph(colour=True)]
    rig = sf.register(sources, points=[[(0, 0), (20, 9)], [(39, 39), (130, 125)]], task="infrared")
    options = {"transform": rig, "above": 25, "colorbar": True}
    whole = sf.fuse(sources, "overlay", **options)
    assert largest_difference(sf.fuse(sources, "overlay", tile_size=32, **options), whole) <= 1
    stream = sf.StreamFuser("overlay", **options)
    stream.fuse([sources[0][::-1], sources[1]])
    assert_array_equal(stream.fuse(sources)[:, :149], whole[:, :149])
    chunked = [pytest.importorskip("dask.array").from_array(x, chunks=48) for x in sources]
    lazy = sf.fuse(chunked, "overlay", tile_size=48, **options)
    assert largest_difference(lazy.compute(), whole) <= 1


def test_a_first_source_in_colour_is_refused():
    with pytest.raises(ValueError, match="source 0 is already in colour"):
        sf.fuse([photograph(colour=True), photograph()], "overlay")


def test_one_view_at_two_sizes_is_laid_edge_to_edge(caplog):
    """Nothing here can be matched. Pillow's enlargement is the reference."""
    small = CELSIUS[::8, ::8].copy()
    enlarged = np.array(Image.fromarray(small).resize((160, 120), Image.BICUBIC))
    for threshold in 7, 33:
        fused, expected = (overlay(x, above=threshold) for x in (small, enlarged))
        assert_array_equal((fused == GREY).all(axis=2), (expected == GREY).all(axis=2))
    assert "source 0 is stretched over source 1" in caplog.text


def test_other_proportions_that_match_nowhere_are_refused_with_the_command_to_type():
    with pytest.raises(ValueError, match=r"40x40, but .* 160x120.*sparsefuse register.*--point"):
        overlay(CELSIUS[:40, :40])
