"""Tiles, scratch files and lazily read TIFFs give what the whole image in memory does."""

import importlib.util
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

import sparsefuse as sf
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one
from sparsefuse.io._scratch import Scratch
from tests.images import TILEABLE, focus_stack, largest_difference, photograph, scene

PYRAMID_SIDE = 1500  # More than a coarse tile and its halos


@pytest.mark.parametrize("task", ["focus", "infrared"])
@pytest.mark.parametrize("method", TILEABLE)
def test_tiles_match_the_whole(method, task):
    if "densefuse" in method and not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    shape = (101, 113) if "densefuse" in method else (301, 413)
    sources, options = scene(task, shape), {"task": task, **TILEABLE[method]}
    tiled = sf.fuse(sources, method, tile_size=shape[0] // 3, **options)
    assert largest_difference(tiled, sf.fuse(sources, method, **options)) <= 1


@pytest.mark.parametrize("task", ["focus", "infrared", "medical"])
def test_the_coarse_level_is_tiled_too(task):
    sources = [each / np.float32(255) for each in scene(task, (801, PYRAMID_SIDE + 3))]
    tiled, whole = (sf.fuse(sources, task=task, tile_size=size) for size in (64, 2000))
    assert largest_difference(tiled, whole) < 1e-4


@settings(max_examples=10)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 80), st.booleans())
def test_any_shape_and_tile_size(height, width, size, is_stack):
    task = "focus" if is_stack else "infrared"
    sources = scene(task, (height, width))
    tiled = sf.fuse(sources, task=task, tile_size=size)
    assert largest_difference(tiled, sf.fuse(sources, task=task)) <= 1


@pytest.mark.parametrize("task", ["focus", "infrared"])
def test_noise_is_one_level_for_all_tiles(task):
    rng = np.random.default_rng(0)
    sources = [
        np.uint8(np.clip(each + rng.normal(0, 12, each.shape), 0, 255))
        for each in scene(task, (200, 260))
    ]
    for denoise in False, True:
        tiled, whole = (
            sf.fuse(sources, task=task, denoise=denoise, tile_size=x) for x in (70, None)
        )
        assert largest_difference(tiled, whole) <= 1


def test_raw_ranges_gaps_and_warps_span_the_tiles():
    thermal, visible = scene("infrared", (240, 320))
    thermal = thermal[::2, ::2] * np.linspace(1, 9, 160) + 7000.0
    thermal[20:50, 30:70] = np.nan
    matrix = np.array([[0.56, 0.03, -12], [-0.03, 0.56, 4], [0, 0, 1]])
    rig = sf.Transform(np.array([matrix, np.eye(3)]), [(160, 120), (320, 240)], 1)
    for reference in 0, 1:
        options = {"task": "infrared", "transform": rig, "reference": reference}
        tiled, whole = (sf.fuse([thermal, visible], tile_size=x, **options) for x in (50, None))
        assert largest_difference(tiled, whole) <= np.ptp(whole) / 255


def test_transparency_in_one_tile_gives_all_an_alpha_channel():
    image = np.dstack([photograph(colour=True), np.full((131, 149), 255, np.uint8)])
    image[100:, 120:, 3] = 0
    fused = sf.fuse([image, image], tile_size=40)
    assert_array_equal(fused[..., 3], image[..., 3])
    assert_array_equal(fused[:90], image[:90])


def test_a_map_is_made_and_obeyed_in_tiles(cli):
    stack = focus_stack(photograph(colour=True), 3)
    tifffile.imwrite("stack.tif", np.array(stack))
    cli("fuse", "stack.tif", "-o", "a.png", "--map", "map.png", "--tile-size", 40)
    indices = sf.decision_map(stack)
    assert_array_equal(sf.read_image("map.png"), np.array([0, 128, 255])[indices])
    cli("fuse", "stack.tif", "-o", "b.png", "--use-map", "map.png", "--tile-size", 40)
    assert_array_equal(sf.read_image("b.png"), sf.read_image("a.png"))


def test_a_method_that_cannot_be_tiled_says_what_it_would_need():
    huge = np.broadcast_to(np.uint8(7), (200_000, 200_000))
    with pytest.raises(ValueError, match=r"nsct cannot be tiled, and needs about \d{4}\.\d GB"):
        sf.fuse([huge, huge], "nsct")
    with pytest.raises(ValueError, match="gtf cannot be tiled"):
        sf.fuse([photograph()] * 2, "gtf", tile_size=64)


@pytest.fixture
def tiny_memory(monkeypatch):
    """Treat every image as too large to hold."""
    monkeypatch.setattr("sparsefuse.io._scratch.KEPT_BYTES", 0)
    monkeypatch.setattr("sparsefuse.io._scratch.LARGE_PIXELS", 100)


COLOUR = data.astronaut()[:150, :170]
DEEP = COLOUR * np.uint16(250) + 7
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
LAYOUTS = {
    "plain": (DEEP, {}),
    "big-endian": (DEEP, {"byteorder": ">"}),
    "tiles": (DEEP, {"tile": (32, 48), "bigtiff": True}),
    "predicted tiles": (DEEP[..., 0], {"tile": (64, 64), "compression": "lzw", "predictor": True}),
    "JPEG tiles": (COLOUR, {"tile": (64, 64), "compression": "jpeg"}),
    "planar": (np.moveaxis(DEEP, 2, 0), PLANAR),
    "planar tiles": (np.moveaxis(DEEP, 2, 0), {"tile": (32, 32), **PLANAR}),
    "strips": (DEEP / np.float32(65535), {"rowsperstrip": 7, "compression": "zlib"}),
    "white": (COLOUR[..., 0], {"photometric": "miniswhite", "tile": (16, 16)}),
    "bilevel": (COLOUR[..., 0] > 99, {"rowsperstrip": 16}),
    "opaque": (np.dstack([COLOUR, 255 + 0 * COLOUR[..., 0]]), {"tile": (32, 32)}),
    "turned": (COLOUR, {"extratags": [(274, "H", 1, 6)]}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiffs_are_read_and_written_in_pieces(cli, tiny_memory, layout):
    image, options = LAYOUTS[layout]
    tifffile.imwrite("in.tif", image, **options)
    assert not isinstance(read_one(Path("in.tif"), Limits(None, Scratch())).pixels, np.ndarray)
    cli("fuse", "in.tif", "in.tif", "-o", "out.tif", "--tile-size", 50, "-m", "average")
    with tifffile.TiffFile("out.tif") as result:
        assert result.pages[0].is_tiled
        assert largest_difference(result.asarray(), sf.read_image("in.tif")) < 1e-6


def test_a_cut_off_tiff_is_refused_before_any_work(cli, tiny_memory):
    tifffile.imwrite("in.tif", DEEP, tile=(32, 32))
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:-5000])
    assert (
        "in.tif: it is truncated" in cli("fuse", "in.tif", "in.tif", "-o", "f.tif", status=1).stderr
    )


@pytest.mark.parametrize("memory", [None, "tiny_memory"])
def test_imagej_stacks_past_4_gb_describe_only_their_first_page(cli, request, memory):
    if memory:
        request.getfixturevalue(memory)
    stack = focus_stack(photograph(), 3)
    tifffile.imwrite(
        "in.tif", np.array(stack), imagej=True, truncate=True, metadata={"axes": "ZYX"}
    )
    cli("fuse", "in.tif", "-o", "out.png")
    assert_array_equal(sf.read_image("out.png"), sf.fuse(stack))


def test_a_stack_goes_through_scratch_and_leaves_none(cli, tiny_memory):
    stack = focus_stack(photograph(colour=True), 4)
    Path("stack").mkdir()
    for index, frame in enumerate(stack):
        Image.fromarray(frame).save(f"stack/{index}.png")
    cli("fuse", "stack", "-o", "out.png", "--tile-size", 48)
    assert largest_difference(sf.read_image("out.png"), sf.fuse(stack)) <= 1
    assert sorted(path.name for path in Path().iterdir()) == [".sparsefuse", "out.png", "stack"]


def test_memory_does_not_grow_with_the_frames(tiny_memory, monkeypatch):
    monkeypatch.setattr("sparsefuse.fusion._tiling._TILE_LOADS", {"cpu": 2**17})
    monkeypatch.setattr("sparsefuse.fusion._tiling._MIN_SIDE", 32)
    frames = focus_stack(np.tile(data.camera(), (3, 2)), 2)

    def peak(count):
        tracemalloc.start()
        stack = (frames[index % 2].copy() for index in range(count))
        sf.fuse(stack, "average", task="focus", align=False, n_threads=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)  # Loads the kernels.
    assert peak(24) < 1.15 * peak(6)


def test_a_format_that_cannot_be_written_in_pieces_is_refused(cli):
    tifffile.imwrite("long.tif", np.zeros((2, 70_000), np.uint8))
    result = cli("fuse", "long.tif", "long.tif", "-o", "out.jpg", status=2)
    assert "too large for JPEG; name a .tif output" in result.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_scratch_disk_is_one_clear_error(cli, tiny_memory, monkeypatch):
    Image.fromarray(photograph()).save("in.png")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: open("/dev/full", "r+b"))  # noqa: SIM115
    result = cli("fuse", "in.png", "in.png", "-o", "out.png", status=1)
    assert result.stderr.startswith("Error: cannot write a scratch file in .: the disk is full")
    assert [path.name for path in Path().iterdir()] == ["in.png"]
