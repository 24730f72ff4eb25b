"""What is promised for every method."""

import importlib.util

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import sparsefuse as sf
from tests.images import (
    focus_stack,
    largest_difference,
    luma,
    photograph,
    read_scene,
    thermal_pair,
)

METHODS = sf.describe_methods()
without_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
every_method = pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=[without_torch] * ("densefuse" in name))
        for name in METHODS
        if name not in ("u2fusion", "overlay")  # One has no weights, and the other draws a scale.
    ],
)


def fuse(images, method="itfsae", **options):
    quick = {"n_steps": 10} if "n_steps" in METHODS[method].options else {}
    return sf.fuse(images, method, **quick, **options)


@every_method
@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (7, 5, 3), (33, 21)])
@pytest.mark.parametrize("level", [0, 77, 255])
def test_flat_and_tiny_images_come_back(method, shape, level):
    image = np.full(shape, level, np.uint8)
    is_learned = method == "refined-densefuse"
    assert largest_difference(fuse([image, image], method), image) <= is_learned


@every_method
def test_the_result_does_not_depend_on_threads(method):
    sources = [each / np.float32(255) for each in focus_stack(photograph(colour=True))]
    rounding = 1e-5 if "densefuse" in method else 0  # Torch adds in an order of its own.
    one, three = (fuse(sources, method, n_threads=count) for count in (1, 3))
    assert largest_difference(one, three) <= rounding


@pytest.mark.parametrize("sources", [focus_stack(photograph()), thermal_pair()])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("u2", 257), (">u2", 257), ("f4", 1 / 255), ("f8", 1 / 255)]
)
def test_deeper_copies_fuse_to_the_same_picture(sources, dtype, scale):
    options = {"dictionary": sf.dct_dictionary()}
    fused = fuse([(each * float(scale)).astype(dtype) for each in sources], **options)
    assert fused.dtype == np.dtype(dtype).newbyteorder("=")
    assert np.mean(np.abs(fused / scale - fuse(sources, **options))) < 0.3


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_one_sensors_values_are_kept(dtype):
    image = (photograph().astype(int) * 11 + (3000 if dtype == "u2" else -1000)).astype(dtype)
    assert largest_difference(fuse([image, image]), image) < 0.01


def test_raw_thermal_counts_show_their_full_contrast():
    infrared, visible = thermal_pair()
    fused = fuse([infrared.astype(np.uint16) + 7000, visible])
    assert fused.dtype == np.uint8
    assert fused[80:104, 48:80].mean() > 245


def test_data_range_sets_black_and_white():
    infrared, visible = thermal_pair()
    options = {"dictionary": sf.dct_dictionary()}
    expected = fuse([infrared, visible], **options)
    raw = infrared.astype(np.uint16) + 7000
    assert_array_equal(fuse([raw, visible], data_range=[(7000, 7255), None], **options), expected)
    floats = fuse([infrared * 1.0, visible * 1.0], data_range=255, **options)
    assert largest_difference(floats, expected) < 0.51


def test_a_grey_source_beside_a_colour_one_keeps_its_hue():
    infrared, visible = thermal_pair()
    tinted = np.rint(visible[..., None] * [1.0, 0.8, 0.5]).astype(np.uint8)
    options = {"task": "infrared", "dictionary": sf.dct_dictionary()}
    fused = fuse([infrared, tinted], **options).astype(float)
    grey = fuse([infrared / 255, luma(tinted) / 255], **options) * 255
    assert largest_difference(luma(fused), grey) < 1
    red, green, blue = fused[fused.max(axis=2) - fused.min(axis=2) > 20].T
    assert np.abs((green - blue) / (red - blue) - 0.6).max() < 0.08


def test_sources_are_left_unchanged():
    sources = [each / np.float32(255) for each in focus_stack(photograph())]
    copies = np.array(sources)
    fuse(sources)
    assert_array_equal(sources, copies)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": [np.ones((9, 9))]}, "at least two"),
        ({"images": [np.ones((9, 8)), np.ones((9, 7))]}, "source 0 is 8x9, but source 1 is 7x9"),
        ({"images": [np.ones((9, 9, 5))] * 2}, r"shape \(H, W\) or \(H, W, 3\)"),
        ({"images": ["a.png", "b.png"]}, "array of numbers"),
        ({"method": "best"}, "method must be one of .*itfsae"),
        ({"task": "radar"}, "task must be one of focus, exposure, infrared, medical"),
        ({"method": "itfsae", "strid": 2}, "no option 'strid'; its options are .*stride"),
        ({"method": "itfsae", "stride": 9}, "stride must be at most"),
        ({"data_range": (5, 5)}, "data_range"),
        ({"images": [np.eye(9)] * 2, "data_range": (7000, 7255)}, "wholly outside its range"),
        (
            {"images": [7000.0 * (np.arange(9999) > 0).reshape(99, -1)] * 2, "data_range": 40},
            "wholly outside",
        ),
        ({"images": np.ones((9, 9, 3))}, "one colour image"),
        ({"reference": 2}, "reference"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.fuse(**{"images": [np.ones((9, 9))] * 2, **arguments})


def test_made_up_tasks_are_detected():
    assert sf.detect_task(focus_stack(photograph(colour=True), 3)) == "focus"
    assert sf.detect_task(thermal_pair()) == "infrared"
    assert sf.detect_task([np.pad(each, 30) for each in thermal_pair()]) == "medical"


@pytest.mark.parametrize(
    ("task", "sets"),
    [
        ("focus", ["lytro", "lytro-triple", "gray-focus", "focus-truth", "stacks"]),
        ("infrared", ["tno", "vifb", "maritime"]),
        ("medical", ["medical"]),
    ],
)
def test_real_tasks_are_detected_in_either_order(shared, task, sets):
    for scene in (scene for name in sets for scene in (shared / "data" / name).iterdir()):
        sources = read_scene(scene)
        assert sf.detect_task(sources) == sf.detect_task(sources[::-1]) == task, scene


@pytest.mark.parametrize("method", ["itfsae", "laplacian"])
@pytest.mark.parametrize("kind", ["NaN", "alpha", "mask"])
def test_no_data_takes_no_part_and_leaves_no_seam(method, kind):
    infrared, visible = np.full((128, 160), 0.8), np.full((128, 160), 0.4)
    gone = np.indices(infrared.shape)[1] >= 60
    gone[30, 20] = True  # A dead pixel
    infrared[gone] = 0.03
    marked = {
        "NaN": np.where(gone, np.nan, infrared),
        "alpha": np.dstack([infrared, ~gone]),
        "mask": np.ma.array(infrared, mask=gone),
    }
    fused = fuse([marked[kind], visible], method, task="infrared")
    assert largest_difference(fused[:, 110:], visible[:, 110:]) < 0.003
    assert fused.min() > 0.3
    assert np.ptp(fused[20:40, 20]) < 0.01


@pytest.mark.parametrize("gap", ["NaN", "out of view"])
def test_a_cold_sky_leaves_no_halo_where_the_thermal_view_ends(gap):
    infrared, visible = np.full((200, 300), 0.05), np.full((200, 300), 0.8)
    everywhere = sf.fuse([infrared, visible], task="infrared").mean()
    infrared[:, 150:] = np.nan
    rig = sf.Transform(np.array([np.eye(3)] * 2), [(150, 200), (300, 200)], 1)
    sources, transform = (
        ([infrared, visible], None) if gap == "NaN" else ([infrared[:, :150], visible], rig)
    )
    fused = sf.fuse(sources, task="infrared", transform=transform)
    assert largest_difference(fused[:, 150:], visible[:, 150:]) < 0.002
    assert np.abs(fused[:, :140] - everywhere).max() < 0.002
    assert np.diff(fused).min() > -0.002


def test_where_no_source_has_data_neither_has_the_result():
    image = photograph() / 255
    image[9:20, 30:70] = np.nan
    np.testing.assert_allclose(fuse([image, image]), image, atol=1e-5)


def test_a_stuck_thermal_pixel_does_not_flatten_the_rest():
    infrared, visible = thermal_pair()
    raw = infrared.astype(np.uint16) + 7000
    raw[3, 3] = 16383
    assert fuse([raw, visible])[80:104, 48:80].mean() > 240


def test_colormap_colours_a_scalar_source():
    hot = fuse(thermal_pair(), "average", colormap="cool")[80:104, 48:80].mean(axis=(0, 1))
    assert hot[0] > hot[1] + 80 < hot[2]  # Magenta
    with pytest.raises(ValueError, match="already in colour"):
        fuse([photograph(colour=True), photograph()], colormap="jet")


@pytest.mark.parametrize(
    "convert", [np.float32, lambda image: np.rint(image * (4095 / 255)).astype("u2")]
)
def test_a_stack_of_mixed_types_shares_one_scale(convert):
    first, second = focus_stack(photograph() // 2 + 60)
    assert largest_difference(sf.fuse([first, convert(second)]), sf.fuse([first, second])) <= 3


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_pillow_images_are_fused_as_they_look(mode):
    image = Image.fromarray(photograph(colour=True)).convert(mode)
    assert_array_equal(sf.fuse([image, image]), image.convert("RGB"))
