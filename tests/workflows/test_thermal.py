"""The commands on radiometric files."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps
from skimage import data

import sparsefuse as sf
from sparsefuse.io import _scratch
from tests.files import save
from tests.images import largest_difference
from tests.radiometric import SERIAL, counts_of, dji_jpeg, save_flir

GREY = np.full((120, 160, 3), 128, np.uint8)
WHOLE = 1, 0, 0
RAMP = np.tile(np.linspace(0, 10, 40), (30, 1))


def readings(path, low, high):
    """Read temperatures back from a picture's colours."""
    table = 255 * colormaps["inferno"](np.arange(256))[:, :3]
    steps = np.abs(sf.read_image(path)[..., None, :] - table).sum(axis=-1).argmin(axis=-1)
    return low + (steps + 0.5) * (high - low) / 256


def coloured(path):
    return np.ptp(sf.read_image(path), axis=2) > 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heat_lies_where_the_camera_recorded(cli, orientation):
    save_flir("shot.jpg", 20 + RAMP, GREY, (2, 14, -6), orientation)
    cli("fuse", "shot.jpg", "-o", "out.png", "-m", "overlay", "--no-align")
    footprint = Image.new("1", (160, 120))
    footprint.paste(1, (40 + 14, 30 - 6, 120 + 14, 90 - 6))
    footprint.getexif()[274] = orientation
    assert_array_equal(coloured("out.png"), ImageOps.exif_transpose(footprint))


def test_digital_zoom_does_not_shrink_the_heat(cli):
    save_flir("shot.jpg", 20 + RAMP, GREY, (4, 0, 0), zoom=2)
    cli("fuse", "shot.jpg", "-o", "out.png", "-m", "overlay", "--crop")
    assert sf.read_image("out.png").shape == (60, 80, 3)


@pytest.mark.parametrize("is_embedded", [True, False])
def test_the_content_corrects_a_rough_or_missing_record(cli, is_embedded):
    visible = data.astronaut()[:384]
    seen = np.array(Image.fromarray(visible[60:300, 110:430]).convert("L").reduce(2))
    save_flir("shot.jpg", 40 - seen / 12, visible if is_embedded else None, (1.65, 4, -4))
    save("photo.png", visible)
    cli("fuse", "shot.jpg", *["photo.png"] * (not is_embedded), "-o", "out.png", "-m", "overlay")
    shown = sf.open_images("shot.jpg")[1].to_array() if is_embedded else visible
    rows, columns = np.nonzero((sf.read_image("out.png") != shown).any(axis=2))
    assert_allclose(
        [rows.min(), rows.max(), columns.min(), columns.max()], [60, 299, 110, 429], atol=3
    )


@pytest.mark.parametrize("given", ["-5:15", "shot.jpg=-5:15"])
def test_the_range_is_in_celsius(cli, given):
    save_flir("shot.jpg", RAMP, GREY[:30, :40], WHOLE)
    cli("fuse", "shot.jpg", "-o", "out.png", "-m", "overlay", "--range", given)
    assert_allclose(readings("out.png", -5, 15), RAMP, atol=20 / 256)


def test_a_scene_outside_a_range_in_celsius_is_drawn_with_a_warning(cli):
    save_flir("shot.jpg", RAMP, GREY, WHOLE)
    notes = cli("fuse", "shot.jpg", "-o", "out.png", "-m", "overlay", "--range", "20:40").stderr
    assert "wholly outside" in notes and readings("out.png", 20, 40).max() < 20.1


@pytest.mark.parametrize(
    ("celsius", "expected"),
    [(RAMP / 10, "0.0:1.0"), (np.where(RAMP < 3, RAMP - 60, 5 * RAMP - 40), "-20.0:10.0")],
    ids=["like a picture's values", "a sky colder than the calibration"],
)
def test_the_default_range_is_that_of_what_was_measured(cli, celsius, expected):
    save_flir("shot.jpg", celsius.repeat(4, axis=1).repeat(4, axis=0), GREY, WHOLE)
    assert f"Range: {expected} °C" in cli("fuse", "shot.jpg", "-o", "out.png").stderr


@pytest.mark.parametrize(("option", "celsius"), [("--above=30", 120), ("--below=10", -15)])
def test_a_lone_pixel_on_an_even_wall_is_a_finding(cli, option, celsius):
    wall = np.random.default_rng(0).normal(20, 0.05, GREY.shape[:2])
    wall[50, 70] = celsius
    save_flir("shot.jpg", wall, GREY, WHOLE)
    cli("fuse", "shot.jpg", "-o", "out.png", option, "--no-align")
    assert np.argwhere(coloured("out.png")).tolist() == [[50, 70]]


def test_dji_counts_are_fused_with_the_photograph_given(cli):
    Path("dji.jpg").write_bytes(dji_jpeg(counts := counts_of(RAMP)))
    save("photo.png", GREY[:30, :40])
    assert "no photograph" in cli("fuse", "dji.jpg", "-o", "out.png", status=2).stderr
    backwards = cli("fuse", "photo.png", "dji.jpg", "-o", "out.png", "--colorbar", status=2)
    assert "give dji.jpg first" in backwards.stderr
    arguments = "dji.jpg", "photo.png", "-o", "out.png", "-m", "overlay", "--range", "9000:12000"
    assert "using its counts" in cli("fuse", *arguments).stderr
    assert_allclose(readings("out.png", 9000, 12_000), counts, atol=3000 / 256)


def test_a_result_has_no_serial_number_or_raw_data_and_only_if_asked_a_location(cli):
    save_flir("shot.jpg", RAMP, GREY, WHOLE)
    for options in [], ["--keep-location"]:
        cli("fuse", "shot.jpg", "-o", "out.jpg", *options)
        content, exif = Path("out.jpg").read_bytes(), Image.open("out.jpg").getexif()
        assert SERIAL not in content and b"FFF\0" not in content
        assert exif[ExifTags.Base.Make] == "FLIR Systems AB"
        assert bool(exif.get_ifd(ExifTags.IFD.GPSInfo)) == bool(options)


def test_a_batch_shares_one_range_and_survives_bad_files(cli):
    for name, start in ("cold", 0), ("warm", 30):
        save_flir(f"site/{name}.jpg", start + RAMP, GREY[:30, :40], WHOLE)
    Path("site/cut.jpg").write_bytes(Path("site/cold.jpg").read_bytes()[:900])
    Path("site/drone.jpg").write_bytes(dji_jpeg(counts_of(RAMP)))
    save("site/plain.jpg", GREY), save("site/more/0.png", GREY), save("site/more/1.png", GREY)
    arguments = "batch", "site", "-o", "out", "-m", "overlay", "--shared-range"
    result = cli(*arguments, status=1)
    assert result.stdout == "2 fused, 0 up to date, 2 failed\n" and "plain.jpg" in result.stderr
    step = 10 / 39  # The outermost column does not count towards a range.
    for name, start in ("cold", 0), ("warm", 30):
        assert_allclose(readings(f"out/{name}.png", 0, 40), start + RAMP, atol=step + 40 / 256)
    assert cli(*arguments, status=1).stdout.startswith("0 fused, 2 up to date")
    save_flir("site/hot.jpg", 70 + RAMP, GREY, WHOLE)
    assert cli(*arguments, status=1).stdout.startswith("3 fused")


def test_a_folder_of_shots_is_not_taken_for_a_stack(cli):
    for name in "ab":
        save_flir(f"site/{name}.jpg", RAMP, GREY, WHOLE)
    assert "sparsefuse batch" in cli("fuse", "site", "-o", "out.png", status=2).stderr


def test_celsius_and_counts_cannot_share_a_range(cli):
    save_flir("thermal/0.jpg", RAMP)
    Path("thermal/1.jpg").write_bytes(dji_jpeg(counts_of(RAMP)))
    save("rgb/0.png", GREY), save("rgb/1.png", GREY)
    error = cli("batch", "thermal", "rgb", "-o", "out", "--shared-range", status=2).stderr
    assert "0.jpg is in °C, but" in error


def test_a_sequence_reads_temperatures_too(cli):
    for index in range(2):
        save_flir(f"thermal/{index}.jpg", RAMP + 9 * index)
        save(f"rgb/{index}.png", np.roll(GREY[:30, :40] + np.eye(40, 3, dtype="u1"), index))
    cli("sequence", "thermal", "rgb", "-o", "out", "-m", "overlay", "--range", "0:20")
    assert_allclose(readings("out/1.png", 0, 20), RAMP + 9, atol=20 / 256)


def test_a_result_that_is_never_held_whole_gets_its_bar(cli, monkeypatch):
    save_flir("shot.jpg", RAMP, GREY, (1.5, 3, 3))
    cli("fuse", "shot.jpg", "-o", "whole.tif", "--colorbar", "--crop")
    monkeypatch.setattr(_scratch, "LARGE_PIXELS", 100)
    cli("fuse", "shot.jpg", "-o", "tiles.tif", "--colorbar", "--crop", "--tile-size", 32)
    assert largest_difference(sf.read_image("tiles.tif"), sf.read_image("whole.tif")) <= 1


@pytest.mark.filterwarnings("ignore:Overlapping tag data")
@pytest.mark.parametrize("name", ["FLIR", "FLIR_AX8", "FLIR_B60", "FLIR_T640"])
def test_real_records_and_real_content_agree_on_the_place(shared, name):
    """They are independent, and differ by parallax."""
    images = sf.open_images(shared / f"data/radiometric/{name}.jpg")
    noted, found = (
        (sf.fuse(images, "overlay", align=x, edges=0) != images[1].to_array()).any(axis=2)
        for x in (False, None)
    )
    assert 0.8 < np.sum(noted & found) / np.sum(noted | found) < 1
