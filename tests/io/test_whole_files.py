"""No part of a file is ignored."""

import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

import sparsefuse as sf
from tests.files import save
from tests.images import focus_stack, largest_difference, photograph, psnr

COLOUR = photograph(colour=True)
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
LAYOUTS = [{}, {"compression": "zlib"}, {"tile": (32, 32)}, {"imagej": True}, {"bigtiff": True}]


def save_geotiff(path, pixels, east=0, north=0, metres=2, system=32633, **options):
    keys = [1, 1, 0, 1, 3072, 0, 1, system]
    tags = [
        (33550, "d", 3, (metres, metres, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000 + east, 4_000_000 + north, 0)),
        (34735, "H", len(keys), keys),
    ]
    tifffile.imwrite(path, pixels, extratags=tags, **options)


@given(st.sampled_from(LAYOUTS), st.integers(1, 3), st.floats(0.01, 0.999))
def test_a_cut_tiff_is_whole_or_refused(tmp_path_factory, layout, n_pages, share):
    path, pages = tmp_path_factory.mktemp("cut") / "a.tif", np.stack([photograph()] * n_pages)
    tifffile.imwrite(path, pages, photometric="minisblack", metadata={"axes": "ZYX"}, **layout)
    os.truncate(path, int(share * path.stat().st_size))
    try:
        read = [each.to_array() for each in sf.open_images(path)]
    except ValueError as error:
        assert "a.tif" in str(error)
    else:
        assert_array_equal(read, pages)


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(("n_bands", "kind"), [(4, "minisblack"), (5, "minisblack"), (4, "rgb")])
def test_every_band_is_fused(cli, n_bands, kind, planar):
    truth = np.stack([np.roll(photograph(), 20 * at, 0) for at in range(n_bands)], axis=2)
    layout = {"photometric": kind, "planarconfig": planar}
    extras = [0] * (n_bands - (3 if kind == "rgb" else 1))
    for name, frame in zip("ab", focus_stack(truth), strict=True):
        pixels = np.moveaxis(frame, 2, 0) if planar == "separate" else frame
        save_geotiff(f"{name}.tif", pixels, extrasamples=extras, **layout)
    cli("fuse", "a.tif", "b.tif", "-o", "f.tif")
    assert psnr(np.moveaxis(tifffile.imread("f.tif"), 0, 2), truth) > 35
    assert "measured channels" in cli("fuse", "a.tif", "b.tif", "-o", "f.png", status=1).stderr


def test_geotiffs_are_placed_by_their_coordinates(cli):
    first, second = focus_stack(photograph())
    save_geotiff("a.tif", first[:120, :130])
    save_geotiff("b.tif", second[6:126, 10:140], east=20, north=-12)
    cli("fuse", "a.tif", "b.tif", "-o", "f.tif", "--no-align")
    assert psnr(tifffile.imread("f.tif")[12:], photograph()[12:120, :130]) > 35
    with tifffile.TiffFile("f.tif") as tiff:
        assert tiff.geotiff_metadata["ModelTiepoint"][3:5] == [500_000, 4_000_000]


@pytest.mark.parametrize(
    ("place", "cause"), [({"east": 9000}, "other ground"), ({"system": 32634}, "coordinate")]
)
def test_geotiffs_of_other_places_are_refused(cli, place, cause):
    save_geotiff("a.tif", photograph())
    save_geotiff("b.tif", photograph(), **place)
    assert cause in cli("fuse", "a.tif", "b.tif", "-o", "f.tif", status=1).stderr


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_other_profiles_are_converted_to_the_references(cli, suffix):
    first, second = focus_stack(COLOUR)
    spaces = ImageCms.createProfile("sRGB"), io.BytesIO(ADOBE_RGB)
    wide = np.asarray(ImageCms.profileToProfile(Image.fromarray(second), *spaces))
    save(f"a.{suffix}", first)
    save(f"b.{suffix}", wide, icc_profile=ADOBE_RGB)
    cli("fuse", f"a.{suffix}", f"b.{suffix}", "-o", "f.png")
    expected = sf.fuse([first, second])
    assert psnr(sf.read_image("f.png"), expected) > 45 > psnr(sf.fuse([first, wide]), expected)


@pytest.mark.parametrize("colour", [False, True])
def test_a_linear_png_is_converted_or_stays_labelled(cli, colour):
    first, second = focus_stack(truth := photograph(colour) // 2 + 100)
    (chunks := PngImagePlugin.PngInfo()).add(b"gAMA", (100_000).to_bytes(4))
    save("a.png", first)
    save("b.png", np.uint8(np.rint(255 * ((second / 255 + 0.055) / 1.055) ** 2.4)), pnginfo=chunks)
    cli("fuse", "a.png", "b.png", "-o", "f.png")
    assert psnr(sf.read_image("f.png"), truth) > 38
    cli("fuse", "b.png", "a.png", "-o", "g.png")
    assert Image.open("g.png").info["gamma"] == 1


@pytest.mark.parametrize("colour", [False, True])
def test_a_deep_animated_png_keeps_its_depth(tmp_path, colour):
    frames = np.array(focus_stack(photograph(colour) * np.uint16(255), 3))
    encoded = imagecodecs.apng_encode(frames, photometric="rgb" if colour else "gray")
    (tmp_path / "a.png").write_bytes(encoded)
    assert_array_equal([each.to_array() for each in sf.open_images(tmp_path / "a.png")], frames)


def test_an_orientation_after_the_pixels_is_obeyed(tmp_path):
    save(path := tmp_path / "a.png", COLOUR)
    (exif := Image.Exif())[274] = 6
    body, content = b"eXIf" + exif.tobytes()[6:], path.read_bytes()
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    path.write_bytes(content[:-12] + chunk + content[-12:])
    assert_array_equal(sf.read_image(path), np.rot90(COLOUR, -1))


def test_a_volume_of_64_bit_integers_is_fused_like_any_other(cli):
    nibabel = pytest.importorskip("nibabel")
    results = []
    for dtype in "int64", "int16":
        for name, image in zip("ab", (photograph(), photograph()[::-1]), strict=True):
            voxels = np.dstack([image] * 2).astype(dtype) * 9 - 1000
            nibabel.Nifti1Image(voxels, np.eye(4), dtype=dtype).to_filename(f"{name}.nii")
        cli("fuse", "a.nii", "b.nii", "-o", "f.nii")
        results.append(nibabel.load("f.nii").get_fdata())
    assert largest_difference(*results) <= 1


@pytest.mark.parametrize(
    ("dtype", "text"), [("f4", "-3.4028235e+38"), ("f4", "3.40282e+38"), ("i2", "-9999.0")]
)
def test_gdals_no_data_value_is_obeyed_however_it_is_written(tmp_path, dtype, text):
    pixels = np.zeros((9, 9), dtype)
    pixels[0] = float(text)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, text)])
    assert_array_equal(sf.open_images(tmp_path / "a.tif")[0].read().opacity, pixels == 0)


def test_gdals_mask_is_obeyed(tmp_path):
    shown = photograph() > 99
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(COLOUR, metadata=None)
        tiff.write(shown, subfiletype=4, photometric="mask", metadata=None)
    assert_array_equal(sf.open_images(tmp_path / "a.tif")[0].read().opacity, shown)


def test_a_jpeg_with_a_piece_missing_is_refused_but_padding_is_not(tmp_path):
    save(path := tmp_path / "a.jpg", COLOUR)
    content, expected = path.read_bytes(), sf.read_image(path)
    path.write_bytes(content[:-2] + bytes(12) + content[-2:] + b"a maker's trailer")
    assert_array_equal(sf.read_image(path), expected)
    path.write_bytes(content[:2000] + content[3000:])
    with pytest.raises(ValueError, match="damaged"):
        sf.read_image(path)


def test_a_format_without_profiles_gets_srgb(cli):
    spaces = ImageCms.createProfile("sRGB"), io.BytesIO(ADOBE_RGB)
    ImageCms.profileToProfile(Image.fromarray(COLOUR), *spaces).save("a.png")
    cli("fuse", "a.png", "a.png", "-o", "f.bmp")
    assert psnr(sf.read_image("f.bmp"), COLOUR) > 45
