import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageOps

import sparsefuse as sf
from sparsefuse.io._images import write_image
from tests.images import focus_stack, photograph, psnr, thermal_pair


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_exif_orientation_is_applied_as_pillow_does(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"photo{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(photograph(colour=True)).save(path, exif=exif)
    assert_array_equal(sf.read_image(path), ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_16_bits_survive_the_command(cli, suffix, shape):
    image = np.random.default_rng(0).integers(2**16, size=shape, dtype=np.uint16)
    write, read = (
        (imagecodecs.imwrite, imagecodecs.imread)
        if suffix == ".png"
        else (tifffile.imwrite, tifffile.imread)
    )
    write(f"in{suffix}", image)
    cli("fuse", f"in{suffix}", f"in{suffix}", "-o", f"out{suffix}")
    assert_array_equal(read(f"out{suffix}"), image, strict=True)


def test_deep_data_is_scaled_into_a_jpeg(cli):
    tifffile.imwrite("in.tif", photograph().astype(np.uint16) * 257)
    assert "cannot hold uint16" in cli("fuse", "in.tif", "in.tif", "-o", "out.JPG").stderr
    assert psnr(sf.read_image("out.JPG"), photograph()) > 38


def fuse_with_itself(cli, path, output="out.tif", *options):
    cli("fuse", path, path, "-o", output, *options)
    return output


GREY, COLOUR = photograph()[:40, :52], photograph(colour=True)[:40, :52]
DEEP = (COLOUR * np.uint16(250) + 7).astype(np.uint16)
RAMP = np.tile(np.arange(52, dtype=np.uint8) * 5, (40, 1))
INK = np.dstack([255 - COLOUR, 0 * GREY])


def by_pillow(image, mode=None, **options):
    return lambda path: Image.fromarray(image).convert(mode).save(path, **options)


def by_tifffile(image, **options):
    return lambda path: tifffile.imwrite(path, image, **options)


def palette_of(image):
    return np.asarray(Image.fromarray(image).convert("P").convert("RGB"))


KINDS = {
    "grey.BMP": (by_pillow(GREY), GREY),
    "colour é 猫 [1].webp": (by_pillow(COLOUR, lossless=True), COLOUR),
    "palette.gif": (by_pillow(COLOUR, "P"), palette_of(COLOUR)),
    "grey-palette.png": (by_pillow(GREY, "P"), GREY),
    "palette.tif": (by_pillow(COLOUR, "P"), palette_of(COLOUR)),
    "bilevel.pbm": (by_pillow(GREY > 99), np.uint8(255) * (GREY > 99)),
    "deep.ppm": (
        lambda path: Path(path).write_bytes(b"P6 52 40 65535\n" + DEEP.astype(">u2").tobytes()),
        DEEP,
    ),
    "deep.pgm": (by_pillow(DEEP[..., 0]), DEEP[..., 0]),
    "opaque.png": (by_pillow(COLOUR, "RGBA"), COLOUR),
    "translucent.png": (by_pillow(np.dstack([COLOUR, RAMP | 1])), np.dstack([COLOUR, RAMP | 1])),
    "cmyk.tif": (by_tifffile(INK, photometric="separated"), COLOUR),
    "white.tif": (by_tifffile(255 - GREY, photometric="miniswhite"), GREY),
    "planar.tif": (
        by_tifffile(np.moveaxis(DEEP, 2, 0), photometric="rgb", planarconfig="separate"),
        DEEP,
    ),
    "tiled.TIFF": (
        by_tifffile(DEEP, tile=(16, 16), byteorder=">", compression="zlib", bigtiff=True),
        DEEP,
    ),
    "signed.tif": (by_tifffile(GREY * np.int16(9) - 999), GREY * np.int16(9) - 999),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_file_with_itself_gives_its_picture_back(cli, name):
    write, expected = KINDS[name]
    write(name)
    assert_array_equal(tifffile.imread(fuse_with_itself(cli, name)), expected, strict=True)


@pytest.mark.parametrize("suffix", ["bmp", "webp", "pnm"])
def test_lossless_outputs(cli, suffix):
    by_pillow(COLOUR)("in.png")
    assert_array_equal(Image.open(fuse_with_itself(cli, "in.png", f"out.{suffix}")), COLOUR)


def test_every_real_image_format_comes_back(cli, shared):
    for kind in "png", "tiff", "jpeg", "exif", "thermal":
        for path in sorted((shared / "data/formats" / kind).iterdir()):
            fused = sf.read_image(fuse_with_itself(cli, path, "out.tif", "-m", "laplacian"))
            if path.name != "multipage.tiff":
                source = sf.read_image(path)
                seen = source[..., -1] > 0 if source.shape[2:] in ((2,), (4,)) else ...
                assert fused.dtype == source.dtype, path
                assert np.abs(fused[seen].astype(float) - source[seen]).max() < 1e-5, path


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_the_references_metadata_carries_over(cli, suffix, dtype):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "Rig"})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (52.0, 1.0, 30.0)}
    by_pillow(np.rot90(COLOUR), exif=exif, icc_profile=profile, dpi=(300, 300))("photo.png")
    if dtype == np.uint16:
        (image,) = sf.open_images("photo.png")
        write_image("photo.png", image.replace(pixels=image.pixels * np.uint16(257)))
    by_pillow(COLOUR)("plain.png")
    cli(
        "fuse",
        "plain.png",
        "photo.png",
        "-o",
        f"out.{suffix}",
        "--reference",
        "photo.png",
        "--keep-location",
    )
    with Image.open(f"out.{suffix}") as result:
        assert psnr(np.asarray(result), COLOUR) > 38
        assert result.info["icc_profile"] == profile
        assert result.info["dpi"] == pytest.approx((300, 300), abs=0.1)
        assert result.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert result.getexif().get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (
            52,
            1,
            30,
        )


def test_a_folder_or_a_multi_page_file_is_a_stack(cli):
    frames = focus_stack(photograph(), 3)
    Path("stack").mkdir()
    for name, frame in zip(("f2", "f10", "f11"), frames, strict=True):
        by_pillow(frame)(f"stack/{name}.png")
    tifffile.imwrite("pages.tif", np.array(frames), photometric="minisblack")
    assert "among the frames" in cli("fuse", "stack", "-o", "stack/out.png", status=1).stderr
    for stack in "stack", "pages.tif":
        cli("fuse", stack, "-o", "out.png")
        assert_array_equal(sf.read_image("out.png"), sf.fuse(frames))


def test_a_decompression_bomb_is_refused_from_its_header(cli):
    by_pillow(GREY)("bomb.png")
    content = bytearray(Path("bomb.png").read_bytes())
    content[16:24] = struct.pack(">II", 90_000, 90_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("bomb.png").write_bytes(content)
    assert (
        "8,100,000,000 pixels"
        in cli("fuse", "bomb.png", "bomb.png", "-o", "f.png", status=1).stderr
    )
    tifffile.imwrite("small.tif", GREY)
    assert (
        "--max-pixels"
        in cli("fuse", "small.tif", "small.tif", "-o", "f.png", "--max-pixels", 99, status=1).stderr
    )


def test_range_fixes_one_sources_window(cli):
    infrared, visible = thermal_pair()
    tifffile.imwrite("raw.tif", infrared.astype(np.uint16) + 7000)
    by_pillow(visible)("visible.png")
    for window in "7000:7255", "raw.tif=7000:7255":
        cli("fuse", "raw.tif", "visible.png", "-o", "out.png", "--range", window)
        assert_array_equal(sf.read_image("out.png"), sf.fuse([infrared, visible]))


def test_gdals_no_data_value_is_no_data(tmp_path):
    values = np.where(GREY > 99, np.float32(-9999), GREY)
    tifffile.imwrite(tmp_path / "ortho.tif", values, extratags=[(42113, "s", 0, "-9999")])
    assert_array_equal(np.isnan(sf.read_image(tmp_path / "ortho.tif")), GREY > 99)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}])
def test_a_jpeg_is_read_as_pillow_reads_it_unless_cut_off(tmp_path, options):
    by_pillow(COLOUR, **options)(path := tmp_path / "photo.jpg")
    expected, content = np.asarray(Image.open(path)), path.read_bytes()
    for trailer in b"", b"a motion photo's video":
        path.write_bytes(content + trailer)
        assert_array_equal(sf.read_image(path), expected)
    path.write_bytes(content[:-200])
    with pytest.raises(ValueError, match="truncated"):
        sf.read_image(path)


@pytest.mark.parametrize("shape", [(1, 1), (300, 200, 2), (300, 200, 4)])
def test_noise_survives_png(tmp_path, shape):
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    write_image(tmp_path / "noise.png", noise)
    assert_array_equal(Image.open(tmp_path / "noise.png"), noise)


def test_georeferencing_carries_over(cli):
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0)),
        (34737, "s", 0, "WGS 84|"),
    ]
    tifffile.imwrite("in.tif", GREY, extratags=[*tags, (271, "s", 0, "Drone")])
    with tifffile.TiffFile(fuse_with_itself(cli, "in.tif")) as result:
        assert [result.pages[0].tags[code].value for code, *_ in tags] == [tag[3] for tag in tags]


def test_a_folder_with_each_frame_twice_is_refused(cli):
    Path("stack").mkdir()
    for name in "1.tif", "1.jpg", "2.tif", "2.jpg":
        by_pillow(GREY)(f"stack/{name}")
    assert "have the same name" in cli("fuse", "stack", "-o", "out.png", status=1).stderr


def test_a_map_of_another_stack_is_refused(cli):
    frames = focus_stack(photograph(colour=True), 4)
    for name, some in ("four.tif", frames), ("three.tif", frames[:3]):
        tifffile.imwrite(name, np.array(some))
    cli("fuse", "four.tif", "-o", "out.png", "--map", "map.png")
    for picture, message in ("map.png", "for 4 frames, not 3"), ("out.png", "in colour"):
        assert (
            message
            in cli("fuse", "three.tif", "-o", "f.png", "--use-map", picture, status=1).stderr
        )
