import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data, transform

import sparsefuse as sf
from sparsefuse.image import Window, as_image
from sparsefuse.registration._align import Aligner
from tests.images import luma, read_scene
from tests.registration.test_alignment import as_thermal
from tests.warps import keystone, mapped, mean_error, moved, on_sensor, rig_points, thermal_error

PHOTO = data.astronaut()[:384]
GRID = np.array([(x, y) for x in (130, 250, 370) for y in (110, 190, 270)], float)


def view(scale, shift=(0, 0), turn=0.02, shape=(120, 160)):
    """Return the matrix from the photograph to a thermal camera that looks near its middle."""
    matrix = transform.SimilarityTransform(scale=scale, rotation=turn).params
    matrix[:2, 2] = np.divide(shape[::-1], 2) + shift - matrix[:2, :2] @ (256, 192)
    return matrix


def thermal(matrix, shape=(120, 160), photo=PHOTO):
    blur = 0.4 / np.hypot(*matrix[0, :2])
    return moved(ndimage.gaussian_filter(as_thermal(luma(photo)), blur), matrix, shape)


def miss(rig, matrix):
    return thermal_error(rig, np.stack([mapped(matrix, GRID), GRID], axis=1))


def register(images, **options):
    return sf.register(images, task="infrared", **options)


@pytest.mark.parametrize(
    ("shape", "scale"), [((60, 80), 0.2), ((120, 160), 0.45), ((120, 160), 0.9), ((256, 320), 0.4)]
)
def test_a_sensor_is_placed_alike_in_any_order_and_from_either_reference(shape, scale):
    matrix = view(scale, (6, -5), shape=shape)
    pair = [thermal(matrix, shape), PHOTO]
    first, second = (register(pair, reference=at) for at in (0, 1))
    assert miss(second, matrix) < 0.5
    assert_array_equal(second.matrices[0, 2], [0, 0, 1])
    assert_allclose(np.linalg.inv(first.matrices[1]), second.matrices[0], atol=1e-9)
    assert_allclose(register(pair[::-1], reference=0).matrices[1], second.matrices[0], atol=1e-9)


def test_a_large_photograph_and_a_third_camera():
    large = np.asarray(Image.fromarray(PHOTO).resize((2560, 1920), Image.Resampling.BICUBIC))
    found = register([thermal(view(0.45)), large, PHOTO], reference=2)
    assert miss(found._replace(matrices=found.matrices[::2]), view(0.45)) < 0.5
    assert_allclose(mapped(found.matrices[1], GRID), 5 * GRID + 2, atol=2.5)


def test_missing_pixels_do_no_harm():
    celsius = thermal(view(0.45)) / np.float32(10)
    celsius[20:30, 40:60] = np.nan
    assert miss(register([celsius, PHOTO]), view(0.45)) < 0.5


@pytest.mark.parametrize("shape", [(60, 80), (120, 160), (256, 320)])
@pytest.mark.parametrize("other", [data.coffee(), data.rocket(), np.zeros((300, 400, 3), np.uint8)])
def test_another_scene_is_refused(shape, other):
    with pytest.raises(ValueError, match="no reliable alignment of source 0 with source 1"):
        register([thermal(view(shape[1] / 400, shape=shape), shape), other])


def test_a_white_border_does_not_pass_for_the_scenes_lines(shared):
    framed, own = read_scene(shared / "data/vifb/labMan")
    for photo in own, read_scene(shared / "data/tno/04")[1]:
        try:
            found = register([framed, photo[:, :-9]], reference=1)
        except ValueError:
            continue
        assert photo is own and mean_error(found.matrices[0], np.eye(3), own.shape) < 8


def test_a_pattern_that_fits_in_many_places_is_refused():
    tiled = np.tile(PHOTO[100:148, 180:228], (8, 11, 1))
    with pytest.raises(ValueError, match="no reliable alignment"):
        register([thermal(view(0.6), photo=tiled), tiled])


def test_perspective_is_found_unless_it_is_refused():
    matrix = view(0.7, shape=(256, 320)) @ keystone(PHOTO.shape, 0.06)
    pair = [thermal(matrix, (256, 320)), PHOTO]
    assert miss(register(pair), matrix) < 0.5
    assert_array_equal(register(pair, homography=False).matrices[0, 2], [0, 0, 1])


@pytest.mark.parametrize("reference", [0, 1])
def test_a_saved_homography_is_applied_whole_in_tiles_and_by_dask(tmp_path, reference):
    matrix = view(0.7, shape=(256, 320)) @ keystone(PHOTO.shape, 0.1)
    pair = [thermal(matrix, (256, 320)), luma(PHOTO).astype(np.uint8)]
    points = np.stack([mapped(matrix, GRID), GRID], axis=1)
    register(pair, points=points).save(path := tmp_path / "rig.json")
    # Every release resamples by the whole matrix, so none misreads this.
    assert json.loads(path.read_text())["format_version"] == 1
    options = {"task": "infrared", "transform": path, "reference": reference}
    fused, expected = sf.fuse(pair, "average", **options), pair[reference] / 2
    onto = np.linalg.inv(matrix) if reference else matrix
    expected += moved(pair[1 - reference], onto, expected.shape) / 2
    assert_allclose(fused[90:200, 110:280], expected[90:200, 110:280], atol=1.5)
    assert_array_equal(sf.fuse(pair, "average", tile_size=70, **options), fused)
    array = pytest.importorskip("dask.array")
    lazy = [array.from_array(each, chunks=64) for each in pair]
    assert_array_equal(sf.fuse(lazy, "average", tile_size=70, **options), fused)


def test_points_give_a_homography_only_with_evidence_or_on_request():
    pair, rng = [PHOTO, PHOTO], np.random.default_rng(0)
    clicked = np.stack([mapped(view(1, shape=(384, 512)), GRID), GRID], axis=1)
    for _ in range(20):
        found = register(pair, points=clicked + rng.normal(0, 1, clicked.shape))
        assert_array_equal(found.matrices[0, 2], [0, 0, 1])
    matrix = keystone(PHOTO.shape, 0.1)
    points = np.stack([mapped(matrix, GRID), GRID], axis=1)
    corners = points[[0, 2, 6, 8]]
    assert mean_error(register(pair, points=points).matrices[0], matrix, PHOTO.shape) < 1e-3
    assert miss(register(pair, points=corners, homography=True), matrix) < 1e-3
    for found in register(pair, points=corners), register(pair, points=points, homography=False):
        assert_array_equal(found.matrices[0, 2], [0, 0, 1])
    with pytest.raises(ValueError, match="four or more"):
        register(pair, points=corners[:3], homography=True)
    crossed = np.stack([corners[[1, 0, 2, 3], 0], corners[:, 1]], axis=1)
    for bad in crossed, points[:4]:
        with pytest.raises(ValueError, match="no likely homography"):
            register(pair, points=bad, homography=True)


def faint_shots(count):
    """The cameras see mostly different things, so that no shot is enough alone."""
    rng, shots = np.random.default_rng(0), []
    for _ in range(count):
        common, warm, lit = ndimage.gaussian_filter(rng.normal(size=(3, 384, 512)), (0, 3, 3))
        warm, lit = (128 + 250 * (0.55 * common + each) for each in (warm, lit))
        shots.append([moved(255 - warm, view(0.2, shape=(60, 80)), (60, 80)), np.uint8(lit)])
    return shots


def test_shots_that_fail_alone_match_when_pooled():
    shots = faint_shots(16)
    for shot in shots[:3]:
        with pytest.raises(ValueError, match="no reliable alignment"):
            register(shot)
    assert miss(register(iter(shots), pooled=True), view(0.2, shape=(60, 80))) < 0.5
    slipped = [(a, b) for (a, _), (_, b) in itertools.pairwise(shots)]
    with pytest.raises(ValueError, match="no reliable alignment"):
        register(slipped, pooled=True)


@pytest.mark.parametrize(
    ("shots", "message"),
    [
        ([], "no shots"),
        ([PHOTO[..., 0], PHOTO], "list of shots"),
        ([(PHOTO[:99], PHOTO), (PHOTO, PHOTO[:99])], "in shot 1, source 0 is 512x384"),
    ],
)
def test_what_cannot_be_pooled_is_named(shots, message):
    with pytest.raises(ValueError, match=message):
        register(shots, pooled=True)


def test_folders_are_pooled_and_the_picture_replaces_nothing(cli):
    for index, shot in enumerate(faint_shots(16)):
        for side, image in zip(("ir", "vi"), shot, strict=True):
            Path(side).mkdir(exist_ok=True)
            Image.fromarray(image).save(f"{side}/{index}.png")
    command = "register", "ir", "vi", "-o", "rig.json", "--task", "infrared", "--picture"
    Path("mine.png").write_bytes(b"mine")
    assert "will not replace mine.png" in cli(*command, "mine.png", status=1).stderr
    assert "is an input" in cli(*command, "ir/0.png", "--overwrite", status=1).stderr
    assert Path("mine.png").read_bytes() == b"mine" and not Path("rig.json").exists()
    assert cli(*command, "fit.png").stdout.split() == ["rig.json", "fit.png"]
    assert miss(sf.load_transform("rig.json"), view(0.2, shape=(60, 80))) < 0.5


@pytest.mark.parametrize("offset", [0, 10])
def test_the_picture_draws_edges_where_the_transform_puts_them(cli, offset):
    photo = np.zeros((400, 400), np.uint8)
    photo[:, 200:] = 200
    Image.fromarray(photo).save("vi.png"), Image.fromarray(255 - photo[:, 20:]).save("ir.png")
    points = [f"--point={x},{x},{x + 20 - offset},{x}" for x in (0, 300)]
    options = "--task", "infrared", "--picture", "fit.png"
    cli("register", "ir.png", "vi.png", "-o", "rig.json", *points, *options)
    drawn = np.split(sf.read_image("fit.png").astype(int), 2, axis=1)[0][100:700]
    edges = np.nonzero(drawn[..., 0] - drawn[..., 2] > 200)[1]
    boundary = np.argmax(np.median(drawn[..., 2], axis=0)[50:] > 128) + 50
    assert abs(np.median(edges) - (boundary - 2 * offset)) <= 2  # It is twice the size.


@pytest.mark.parametrize(("zoom", "shift"), [(1.1, (16, -9)), (0.91, (-12, 12)), (1.6, (0, 0))])
def test_a_cameras_record_is_refined_or_else_kept(zoom, shift):
    sizes, truth = [(160, 120), (512, 384)], view(0.6)
    start = sf.Transform(np.array([view(0.6 * zoom, shift, 0), np.eye(3)]), sizes, 1)

    def refined(photo):
        images = [as_image(thermal(truth)), as_image(photo)]
        return Aligner(images, [Window(0, 255)] * 2, 1, False, 1).refined(start)

    assert miss(refined(PHOTO), truth) < 0.5
    assert refined(data.coffee()[:384, :512]) is start


def test_a_matrix_without_an_inverse_is_not_loaded(tmp_path):
    sf.Transform(np.array([np.eye(3), np.zeros((3, 3))]), [(9, 9)] * 2, 0).save(tmp_path / "t.json")
    with pytest.raises((ValueError, OSError), match="no inverse"):
        sf.load_transform(tmp_path / "t.json")


@functools.cache
def real_errors(shared, size):
    """NaN where a pair is refused."""
    errors = []
    for scene in sorted((shared / "data/unaligned").iterdir()):
        a, b = (sf.read_image(next(scene.glob(f"{side}.*"))) for side in "ab")
        a, points = on_sensor(a, rig_points(scene), size)
        try:
            errors.append(thermal_error(register([a, b]), points))
        except ValueError:
            errors.append(np.nan)
    return np.array(errors)


def test_nine_in_ten_real_rigs_are_accepted_and_none_is_far_out(shared):
    errors = real_errors(shared, (640, 512))
    assert np.isfinite(errors).mean() >= 0.9
    assert np.nanmax(errors) <= 8


def test_a_small_real_sensor_is_placed_or_refused(shared):
    assert np.nanmax(real_errors(shared, (160, 120))) <= 3


@pytest.mark.xfail(strict=True, reason="14 and 15 of the 17 are; see docs/alignment.md")
@pytest.mark.parametrize("size", [(640, 512), (160, 120)])
def test_nine_in_ten_real_rigs_are_within_three_pixels(shared, size):
    assert np.mean(real_errors(shared, size) <= 3) >= 0.9
