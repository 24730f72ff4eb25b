"""RAW, HEIC and AVIF."""

import io
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps

import sparsefuse as sf
from tests.files import save, save_dng
from tests.images import focus_stack, photograph, psnr

COLOUR = photograph(colour=True)[:128, :144]
PATCHES = np.array([[[0.18] * 3, [0.8] * 3], [[0.4, 0.1, 0.05], [0.02, 0.1, 0.3]]])
CHART = PATCHES.repeat(32, axis=0).repeat(48, axis=1)
RAMP = np.linspace(0, 1, 64 * 96).reshape(64, 96, 1).repeat(3, axis=2)
ADOBE_RGB = imagecodecs.cms_profile("adobergb")


def encoded(light):
    """IEC 61966-2-1"""
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def patches(image):
    return image[16::32, 24::48] / 65535


@pytest.fixture
def rawpy():
    return pytest.importorskip("rawpy")


@pytest.fixture
def heif():
    return pytest.importorskip("pillow_heif")


@pytest.mark.parametrize("exposure", [1, 0.25, 1.2])
@pytest.mark.parametrize("name", ["a.dng", "A.NEF", "misnamed.tif"])
def test_raw_is_developed_to_srgb_at_its_own_exposure(tmp_path, rawpy, exposure, name):
    save_dng(tmp_path / name, CHART, exposure=exposure)
    image = sf.read_image(tmp_path / name)
    assert image.dtype == np.uint16
    assert_allclose(patches(image), encoded(PATCHES * exposure), atol=1 / 255)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_raw_is_turned_upright_once(tmp_path, rawpy, orientation, turns):
    save_dng(tmp_path / "a.dng", CHART, orientation=orientation)
    image = np.rot90(sf.read_image(tmp_path / "a.dng"), -turns)
    assert_allclose(patches(image), encoded(PATCHES), atol=1 / 255)


@pytest.mark.parametrize(("model", "is_shared"), [("Box", True), ("Another", False)])
def test_one_cameras_frames_share_a_white_balance(cli, rawpy, model, is_shared):
    # The same counts, of which the camera judged the second frame's light to be redder.
    save_dng("stack/1.dng", CHART / 2)
    save_dng("stack/2.dng", CHART / 2 * [0.625, 1, 1], neutral=(0.8, 1, 0.8), model=model)
    cli("fuse", "stack", "-o", "f.tif", "-m", "average", "--task", "focus", "--no-align")
    error = np.abs(patches(tifffile.imread("f.tif")) - encoded(PATCHES / 2)).max()
    assert error < 1 / 255 if is_shared else error > 4 / 255


def test_a_raw_stack_is_fused_with_its_profile_and_camera(cli, rawpy):
    light = ((COLOUR / 255 + 0.055) / 1.055) ** 2.4
    for index, frame in enumerate(focus_stack(light, 3)):  # Looking down, a camera guesses.
        save_dng(f"stack/{index}.dng", frame, orientation=[1, 6, 8][index])
    save_dng("sharp.dng", light)
    cli("fuse", "stack", "-o", "f.tif")
    assert psnr(tifffile.imread("f.tif") / 257, sf.read_image("sharp.dng") / 257) > 35
    with tifffile.TiffFile("f.tif") as tiff:
        page = tiff.pages.first
        assert (page.dtype, page.tags["Model"].value) == (np.uint16, "Box")
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(page.iccprofile))
    assert b"A. Person" not in Path("f.tif").read_bytes()


def test_a_real_raw_has_the_cameras_white_balance(shared, rawpy):
    path = shared / "data/formats/raw/colorchart.dng"
    with rawpy.imread(str(path)) as raw:
        light = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            gamma=(1, 1),
            output_bps=16,
            adjust_maximum_thr=0,
        )
    assert_allclose(sf.read_image(path) / 65535, encoded(light / 65535), atol=1 / 255)


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5, 0.99])
@pytest.mark.parametrize("bad", ["stack/1.dng", "stack/2.dng"])
def test_a_cut_raw_is_refused_by_name(cli, rawpy, share, bad):
    save_dng("stack/1.dng", CHART), save_dng("stack/2.dng", CHART)
    os.truncate(bad, int(share * os.path.getsize(bad)))
    assert f"cannot read {Path(bad)}" in cli("fuse", "stack", "-o", "f.tif", status=1).stderr


def test_twins_are_told_how_to_pick_one_kind(cli):
    for index, frame in enumerate(focus_stack(COLOUR)):
        save_dng(f"stack/{index}.CR2", frame / 255), save(f"stack/{index}.JPG", frame)
    for sources in ["stack"], sorted(Path("stack").iterdir()):
        error = cli("fuse", *sources, "-o", "f.tif", status=1).stderr
        assert f"{Path('stack/*.CR2')} or {Path('stack/*.JPG')}" in error
    cli("fuse", *Path("stack").glob("*.JPG"), "-o", "f.tif")


@pytest.mark.parametrize(
    ("name", "start", "extra"),
    [
        ("a.nef", b"II*\0", "raw"),
        ("a.heic", b"\0\0\0\x18ftypheic", "heic"),
        ("a.czi", b"ZISRAWFILE", "czi"),
    ],
)
def test_a_missing_extra_is_one_line(cli, monkeypatch, name, start, extra):
    monkeypatch.setattr("sparsefuse._extras.importlib.util.find_spec", lambda module: None)
    Path(name).write_bytes(start)
    (line,) = cli("fuse", name, name, "-o", "f.tif", status=1).stderr.splitlines()
    assert f'pip install ".[{extra}]"' in line


@pytest.mark.parametrize("n_bits", [10, 12])
@pytest.mark.parametrize("samples", [0, slice(3)])
def test_avif_keeps_its_depth(tmp_path, n_bits, samples):
    codes = np.uint16(np.rint(RAMP[..., samples] * (2**n_bits - 1)))
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(codes, 100, bitspersample=n_bits))
    assert_allclose(sf.read_image(tmp_path / "a.avif"), codes / codes.max() * 65535, atol=0.5)


@pytest.mark.parametrize("n_bits", [10, 12])
@pytest.mark.parametrize("mode", ["RGB", "I"])
def test_heic_keeps_its_depth(tmp_path, heif, n_bits, mode):
    codes = np.uint16(np.rint((RAMP if mode == "RGB" else RAMP[..., 0]) * (2**n_bits - 1)))
    lossless = {"quality": -1} | (
        {"chroma": 444, "matrix_coefficients": 0} if mode == "RGB" else {}
    )
    heif.from_bytes(f"{mode};{n_bits}", (96, 64), codes.tobytes()).save(
        tmp_path / "a.heic", **lossless
    )
    assert_allclose(sf.read_image(tmp_path / "a.heic"), codes / codes.max() * 65535, atol=0.5)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_orientation_profile_and_camera_are_kept(tmp_path, suffix, orientation):
    picture, path = Image.fromarray(photograph(colour=True)), tmp_path / f"a.{suffix}"
    (exif := picture.getexif()).update({274: orientation, 272: "Box"})
    options = {"quality": 90, "exif": exif.tobytes(), "icc_profile": ADOBE_RGB}
    if suffix == "heic":
        heif = pytest.importorskip("pillow_heif")
        heif.encode("RGB", picture.size, picture.tobytes(), path, **options)
    else:
        picture.save(path, speed=10, **options)
    (image,) = sf.open_images(path)
    assert psnr(image.to_array(), np.asarray(ImageOps.exif_transpose(picture))) > 30
    assert (image.metadata.icc_profile, image.metadata.camera) == (ADOBE_RGB, "Box")


def test_coded_primaries_become_a_profile(cli):
    # sRGB's red in Display P3, by CSS Color 4
    red = np.full((32, 32, 3), np.rint(np.array([0.9175, 0.2003, 0.1386]) * 255), np.uint8)
    Path("a.avif").write_bytes(imagecodecs.avif_encode(red, 100, primaries=12, transfer=13))
    cli("fuse", "a.avif", "a.avif", "-o", "f.bmp", "--task", "focus")
    assert_allclose(sf.read_image("f.bmp")[9, 9], [255, 0, 0], atol=4)


def test_a_folder_of_hdr_frames_is_fused_with_one_warning(cli):
    Path("stack").mkdir()
    frames = focus_stack(COLOUR * np.uint16(4), 3)
    for index, frame in enumerate(frames):
        content = imagecodecs.avif_encode(frame, 100, speed=10, bitspersample=10, transfer=16)
        Path(f"stack/{index}.avif").write_bytes(content)
    assert cli("fuse", "stack", "-o", "f.png").stderr.count("HDR (PQ)") == 1
    assert psnr(sf.read_image("f.png") / 65535 * 1023 / 4, COLOUR) > 35


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_a_misnamed_file_is_read_and_a_cut_one_refused(tmp_path, suffix):
    path = tmp_path / "a.jpg"
    if suffix == "heic":
        pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(COLOUR)).save(path)
    else:
        path.write_bytes(imagecodecs.avif_encode(COLOUR, speed=10))
    assert_array_equal(sf.read_image(path).shape, COLOUR.shape)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(ValueError, match=r"cannot read .*a\.jpg"):
        sf.read_image(path)
