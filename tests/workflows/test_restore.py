"""The `denoise` and `inpaint` commands."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base

import sparsefuse as sf
from tests.files import contents, save
from tests.images import photograph

PHOTO = photograph(colour=True)[:40, :56]
MASK = np.pad(np.ones((8, 24), bool), 16)
COMMANDS = [["denoise"], ["inpaint", "--mask", "mask.png"]]


@pytest.fixture(autouse=True)
def files(cli):
    save("in.png", PHOTO), save("mask.png", MASK)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_commands_give_the_library_s_results_at_full_depth(cli, suffix):
    image = np.dstack([PHOTO, PHOTO[..., 0]]) * np.uint16(257)
    sf.write_image(path := f"deep.{suffix}", image)
    cli("denoise", path, "-o", f"clean.{suffix}", "--sigma", 2000)
    assert_array_equal(sf.read_image(f"clean.{suffix}"), sf.denoise(image, 2000), strict=True)
    cli("inpaint", path, "-o", f"whole.{suffix}", "--mask", "mask.png")
    assert_array_equal(sf.read_image(f"whole.{suffix}"), sf.inpaint(image, MASK), strict=True)


def test_a_shallower_format_gets_scaled_values_and_alpha(cli):
    image = np.dstack([PHOTO, PHOTO[..., 0]])
    sf.write_image("float.tif", image / np.float32(255))
    assert "Writing uint16" in cli("denoise", "float.tif", "-o", "out.png", "--sigma", 0).stderr
    assert_allclose(sf.read_image("out.png") / 257, image, atol=0.01)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_metadata_follows_the_rules_of_fuse(cli, command, keep):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif, position = Image.Exif(), {GPS.GPSLatitudeRef: "N"}
    exif.update({Base.Model: "Z 7", Base.Artist: "SECRET", Base.Orientation: 6})
    exif[IFD.GPSInfo] = position
    save("in.jpg", np.rot90(PHOTO), exif=exif, icc_profile=profile)
    cli(*command, "in.jpg", "-o", "out.jpg", *["--keep-location"] * keep)
    with Image.open("out.jpg") as image:
        assert (image.size, image.info["icc_profile"]) == ((56, 40), profile)
        assert image.getexif()[Base.Model] == "Z 7"
        assert image.getexif().get(Base.Orientation, 1) == 1
        assert image.getexif().get_ifd(IFD.GPSInfo) == (position if keep else {})
    assert b"SECRET" not in Path("out.jpg").read_bytes()


@pytest.mark.parametrize("command", COMMANDS)
def test_outputs_follow_the_one_rule(cli, command):
    save("mine.png", PHOTO[::-1])
    before = contents()
    assert "--overwrite" in cli(*command, "in.png", "-o", "mine.png", status=1).stderr
    for path in "in.png", *command[2:]:
        assert "is an input" in cli(*command, "in.png", "-o", path, "--overwrite", status=1).stderr
    assert contents() == before
    cli(*command, "in.png", "-o", "mine.png", "--overwrite")
    cli(*command, "in.png", "-o", "mine.png")


def test_masks_may_be_coloured_compressed_or_painted_on_a_clear_layer(cli):
    layer = MASK[..., np.newaxis]
    save("red.png", layer * np.uint8([255, 0, 0])), save("ones.png", np.uint8(MASK))
    save("clear.png", layer * np.uint8([0, 0, 0, 255])), save("lossy.jpg", MASK * np.uint8(255))
    for mask in "red.png", "ones.png", "clear.png", "lossy.jpg":
        cli("inpaint", "in.png", "--mask", mask, "-o", "out.png")
        assert_array_equal(sf.read_image("out.png"), sf.inpaint(PHOTO, MASK))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("denoise in.png --sigma -1", 2, "--sigma must be a finite number"),
        ("denoise in.png --sigma nan", 2, "--sigma must be a finite number"),
        ("denoise nan.tif", 1, "inpaint them first"),
        ("denoise stack.tif", 1, "stack.tif holds 5 images"),
        ("denoise channels.tif", 1, "channels.tif holds 5 measured channels"),
        ("inpaint in.png --mask small.png", 1, "small.png is 56x39, but the image is 56x40"),
        ("inpaint in.png --mask white.png", 1, "every pixel is missing"),
        ("inpaint in.png --mask nan.tif", 1, "nan.tif has NaN"),
        ("inpaint in.png --mask absent.png", 1, "absent.png"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, status, message):
    save("small.png", MASK[1:]), save("white.png", np.ones_like(MASK))
    tifffile.imwrite("nan.tif", np.where(MASK, np.nan, 0.5))
    for name, axes in ("stack", "ZYX"), ("channels", "CYX"):
        planes = np.stack([PHOTO[..., 0]] * 5)
        tifffile.imwrite(f"{name}.tif", planes, imagej=True, metadata={"axes": axes})
    (line,) = cli(*arguments.split(), "-o", "out.png", status=status).stderr.splitlines()
    assert message in line
    assert not Path("out.png").exists()
