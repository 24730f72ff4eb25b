"""Reading radiometric JPEGs, against Planck's law, exiftool and flyr."""

import io
import json
import shutil
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import sparsefuse as sf
from tests.images import photograph, psnr
from tests.radiometric import counts_of, dji_jpeg, encoded, flir_jpeg, flir_records, save_flir

CELSIUS = np.add.outer(np.linspace(-10, 40, 24), np.linspace(0, 50, 32))
COUNTS = counts_of(CELSIUS)
ROUNDING = 0.01  # Half a count, at the coldest
REAL = "FLIR", "FLIR_AX8", "FLIR_B60", "FLIR_T640", "DJI_XT2"
pytestmark = pytest.mark.filterwarnings("ignore:Overlapping tag data")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shot.jpg"


@pytest.mark.parametrize("storage", ["swapped", "png", "bare"])
@pytest.mark.parametrize("orders", ["<>", "<<", ">>"])
def test_a_black_body_reads_as_its_temperature(path, storage, orders):
    records = flir_records(COUNTS, storage=storage, order=orders[0])
    path.write_bytes(flir_jpeg(records, orders[1], segment=1000))
    assert_allclose(sf.read_temperatures(path), CELSIUS, atol=ROUNDING)


def test_what_a_shiny_surface_reflects_is_taken_away(path):
    mixed = np.uint16(np.rint(0.6 * COUNTS + 0.4 * counts_of(35.0)))
    path.write_bytes(flir_jpeg(flir_records(mixed)))
    corrected = sf.read_temperatures(path, emissivity=0.6, reflected_temperature=35)
    assert_allclose(corrected, CELSIUS, atol=0.05)
    with pytest.raises(ValueError, match="emissivity must be at most 1"):
        sf.read_temperatures(path, emissivity=95)
    impossible = sf.read_temperatures(path, emissivity=0.1, reflected_temperature=40)
    assert np.isnan(impossible[0, 0]) and impossible[-1, -1] > 90


@pytest.mark.parametrize("humidity", [0.8, 80])
def test_air_and_a_window_are_allowed_for_as_flyr_does(path, humidity):
    flyr = pytest.importorskip("flyr")
    settings = {"emissivity": 0.9, "distance": 60, "window": 0.85}
    save_flir(path, CELSIUS, humidity=0.8, **settings)
    expected = flyr.unpack(str(path)).celsius
    save_flir(path, CELSIUS, humidity=humidity, **settings)
    assert np.abs(expected - CELSIUS).max() > 10
    assert_allclose(sf.read_temperatures(path), expected, atol=0.1)


@pytest.mark.parametrize("name", REAL[:4])  # flyr cannot read the last.
def test_real_files_agree_with_flyr(shared, name):
    path = shared / f"data/radiometric/{name}.jpg"
    expected = pytest.importorskip("flyr").unpack(str(path)).celsius
    assert_allclose(sf.read_temperatures(path), expected, atol=0.1)


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
@pytest.mark.parametrize("name", REAL)
def test_real_temperatures_give_back_the_counts_that_exiftool_finds(shared, name):
    path = shared / f"data/radiometric/{name}.jpg"
    (tags,) = json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-FLIR:all", path]))
    stored = subprocess.check_output(["exiftool", "-b", "-RawThermalImage", path])
    counts = np.array(Image.open(io.BytesIO(stored)))
    r1, r2, b, f, o = (float(tags[f"Planck{x}"]) for x in ("R1", "R2", "B", "F", "O"))

    def signal(celsius):
        return r1 / (r2 * (np.exp(b / (celsius + 273.15)) - f)) - o

    names = "AtmosphericTemperature", "Emissivity", "AtmosphericTransX"
    air, share, x = (float(tags[name]) for name in names)
    water = tags["RelativeHumidity"] * np.exp(
        1.5587 + 0.06939 * air - 0.00027816 * air**2 + 0.00000068455 * air**3
    )
    loss = [
        float(tags[f"AtmosphericTransAlpha{n}"])
        + float(tags[f"AtmosphericTransBeta{n}"]) * water**0.5
        for n in (1, 2)
    ]
    passed = np.dot([x, 1 - x], np.exp(-np.sqrt(tags["ObjectDistance"] / 2) * np.array(loss))) ** 2
    leaving = share * signal(sf.read_temperatures(path).astype(float))
    leaving += (1 - share) * signal(tags["ReflectedApparentTemperature"])
    expected = counts.byteswap() if tags["RawThermalImageType"] == "PNG" else counts
    assert_allclose(passed * leaving + (1 - passed) * signal(air), expected, atol=0.5)


def test_the_file_gives_both_sensors_and_read_image_its_preview(path):
    save_flir(path, CELSIUS, photograph(colour=True))
    thermal, visible = sf.open_images(path)
    assert (thermal.shape, thermal.metadata.thermal_unit) == (CELSIUS.shape, "°C")
    assert_array_equal(
        visible.to_array(), Image.open(io.BytesIO(encoded(photograph(True), "JPEG", quality=98)))
    )
    assert_array_equal(sf.read_image(path), Image.open(path))


def test_a_photograph_stored_as_png_is_ycbcr(path):
    planes = np.array(Image.fromarray(photograph(colour=True)).convert("YCbCr"))
    path.write_bytes(flir_jpeg(flir_records(COUNTS) | {0x0E: bytes(32) + encoded(planes, "PNG")}))
    assert psnr(sf.open_images(path)[1].to_array(), photograph(colour=True)) > 40


@pytest.mark.parametrize("orientation", range(1, 9))
def test_temperatures_are_upright(path, orientation):
    save_flir(path, CELSIUS, orientation=orientation)
    expected = Image.fromarray(np.float32(CELSIUS))
    expected.getexif()[274] = orientation
    assert_allclose(sf.read_temperatures(path), ImageOps.exif_transpose(expected), atol=ROUNDING)


@pytest.mark.parametrize(
    "content",
    [dji_jpeg(COUNTS), dji_jpeg(COUNTS, enlarged=2), flir_jpeg(flir_records(COUNTS, r1=0))],
    ids=["dji", "enlarged", "flir"],
)
def test_counts_never_pass_for_temperatures(path, content):
    path.write_bytes(content)
    (thermal,) = sf.open_images(path)
    assert_array_equal(thermal.to_array(), COUNTS)
    assert thermal.metadata.thermal_unit == "counts"
    with pytest.raises(ValueError, match="no public calibration"):
        sf.read_temperatures(path)


@pytest.mark.parametrize(
    "content",
    [dji_jpeg(COUNTS, make="Other"), flir_jpeg({0x20: flir_records(COUNTS)[0x20]})],
    ids=["another maker's segments", "no thermal record"],
)
def test_other_jpegs_stay_photographs(path, content):
    path.write_bytes(content)
    assert [each.roles for each in sf.open_images(path)] == ["RGB"]
    with pytest.raises(ValueError, match="not a radiometric JPEG"):
        sf.read_temperatures(path)


def damaged_files():
    records = flir_records(COUNTS, storage="bare")
    whole = flir_jpeg(records, segment=1000)
    second, third = (whole.index(b"FLIR\0\1" + bytes([n])) - 4 for n in (1, 2))
    yield whole[:second] + whole[third:]
    yield whole.replace(COUNTS[5, :4].tobytes(), bytes(8))
    yield flir_jpeg(records | {0x01: records[0x01][:-2]})
    yield flir_jpeg(records | {0x20: records[0x20][:500]})
    yield dji_jpeg(COUNTS, enlarged=3)
    yield from (whole[:length] for length in (2000, len(whole) - 4))


@pytest.mark.parametrize("content", list(damaged_files()), ids=range(7))
def test_damage_is_one_line_that_names_the_file(cli, content):
    Path("shot.jpg").write_bytes(content)
    (line,) = cli("fuse", "shot.jpg", "-o", "out.jpg", status=1).stderr.splitlines()
    assert line.startswith("Error: cannot read shot.jpg: ") and "damaged" in line
    assert not Path("out.jpg").exists()


def test_a_huge_size_is_refused_from_the_header(path):
    records = flir_records(COUNTS)
    huge = struct.pack("<3H", 2, 16_000, 16_000) + records[0x01][6:]
    path.write_bytes(flir_jpeg(records | {0x01: huge}))
    with pytest.raises(ValueError, match="256,000,000 pixels, over the limit"):
        sf.read_temperatures(path)


def fuzz(path, n_cases):
    """Run in a process of its own, which may take only 256 MB more than it has at the start."""
    import resource

    import psutil

    pictures = COUNTS, photograph(colour=True)[:24, :32], (1.2, 1, 1)
    checked = flir_jpeg(flir_records(*pictures), segment=1500)
    seeds = [checked, dji_jpeg(COUNTS)] + [
        flir_jpeg(flir_records(*pictures, storage=x), has_checksums=False) for x in ("png", "bare")
    ]
    path.write_bytes(checked)
    truth, rng, n_refused = sf.read_temperatures(path), np.random.default_rng(0), 0
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
    warnings.simplefilter("error", RuntimeWarning)
    for case in range(n_cases):
        content = bytearray(seed := seeds[case % len(seeds)])
        marks = [seed.find(x) for x in (b"FFF", b"IHDR", b"\xff\xc0")] + [seed.rfind(b"\xff\xc0")]
        for _ in range(rng.integers(1, 4)):  # Sizes and offsets lie near those marks.
            near = rng.choice(marks) + int(rng.exponential(rng.choice([8, 200])))
            at = rng.choice([near, rng.integers(len(seed))])
            new = [rng.bytes(1), rng.bytes(4), bytes(4), b"\x7f\xff\x7f\xff"][rng.integers(4)]
            content[at : at + len(new) * (rng.random() < 0.9)] = new
        path.write_bytes(content[: rng.integers(len(seed))] if case % 11 == 0 else content)
        try:
            first = sf.open_images(path, max_pixels=2**25)[0]
        except ValueError as error:
            assert str(error).startswith(f"cannot read {path}: ") and "\n" not in str(error)
            n_refused += 1
            continue
        if seed is checked and first.metadata.thermal_unit == "°C":
            assert_array_equal(np.sort(first.to_array(), None), np.sort(truth, None))
    assert 0 < n_refused < n_cases


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_fuzzed_files_are_read_or_refused_within_bounded_memory(path):
    code = f"from {__name__} import *; fuzz(Path(sys.argv[1]), 1000)"
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, "-c", code, path], cwd=root, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-2000:]
