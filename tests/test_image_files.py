import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

import sparsefuse as sf
from tests.images import photograph, psnr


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
