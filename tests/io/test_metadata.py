"""A result keeps the camera's settings, and says neither who took it nor, unless asked, where."""

from pathlib import Path

import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tests.files import save
from tests.images import focus_stack, photograph

XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description drone-dji:GimbalYawDegree="+12.5" '
    b'drone-dji:CameraSerialNumber="SECRET"/></x:xmpmeta>'
)
POSITION = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (52.0, 13.0, 7.0)}


@pytest.fixture(autouse=True)
def shots(cli):
    exif = Image.Exif()
    exif.update({Base.Model: "Z 7", Base.Artist: "SECRET", Base.CameraSerialNumber: "SECRET"})
    private = Base.CameraOwnerName, Base.BodySerialNumber, Base.LensSerialNumber, Base.ImageUniqueID
    exif[IFD.Exif] = {Base.FNumber: 8.0, Base.MakerNote: b"SECRET"} | dict.fromkeys(
        private, "SECRET"
    )
    exif[IFD.GPSInfo] = POSITION
    for side, frame in zip("ab", focus_stack(photograph(colour=True)), strict=True):
        save(f"{side}/1.jpg", frame, exif=exif, xmp=XMP)


def assert_described(path, has_location):
    content = Path(path).read_bytes()
    with Image.open(path) as image:
        exif = image.getexif()
        assert (exif[Base.Model], exif.get_ifd(IFD.Exif)[Base.FNumber]) == ("Z 7", 8)
        assert exif.get_ifd(IFD.GPSInfo) == (POSITION if has_location else {})
    assert (b'GimbalYawDegree="+12.5"' in content) == has_location
    assert b"SECRET" not in content


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_every_command_and_format_keeps_the_same(cli, suffix, keep):
    flags = ["--keep-location"] * keep
    cli("fuse", "a/1.jpg", "b/1.jpg", "-o", f"1.{suffix}", *flags)
    for command in "batch", "sequence":
        cli(command, "a", "b", "-o", command, "--suffix", suffix, *flags)
    for folder in ".", "batch", "sequence":
        assert_described(f"{folder}/1.{suffix}", keep)


def test_a_batch_is_redone_when_the_location_is_no_longer_wanted(cli):
    cli("batch", "a", "b", "-o", "out", "--keep-location")
    cli("batch", "a", "b", "-o", "out")
    assert_described("out/1.png", False)


@pytest.mark.parametrize("is_big", [False, True])
def test_a_large_tiff_keeps_its_exif(cli, monkeypatch, is_big):
    monkeypatch.setattr("sparsefuse.io._scratch.LARGE_PIXELS", 1000)
    if is_big:
        monkeypatch.setattr("sparsefuse.io.formats._tiff_writing._MAX_CLASSIC_BYTES", 1000)
    cli("fuse", "a/1.jpg", "b/1.jpg", "-o", "f.tif", "--keep-location")
    cli("fuse", "f.tif", "f.tif", "-o", "g.tif", "--keep-location")
    with tifffile.TiffFile("g.tif") as tiff:
        assert (tiff.pages[0].is_tiled, tiff.is_bigtiff) == (True, is_big)
    assert_described("g.tif", True)


def test_a_geotiff_keeps_its_exif_and_its_grid(cli):
    tags = {33550: (2.0, 2.0, 0.0), 33922: (0.0, 0.0, 0.0, 5.0, 4.0, 0.0)}
    with Image.open("a/1.jpg") as image:
        exif = image.getexif()
        exif.update(tags)
        image.save("a.tif", exif=exif)
    cli("fuse", "a.tif", "b/1.jpg", "-o", "f.tif")
    assert_described("f.tif", False)
    with tifffile.TiffFile("f.tif") as tiff:
        assert {code: tiff.pages[0].tags[code].value for code in tags} == tags
