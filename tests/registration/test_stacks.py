"""Deep stacks are followed without drift, and left alone if they are in place."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data, measure, transform

import sparsefuse as sf
from sparsefuse.image import Window, as_image
from sparsefuse.registration._binning import binned
from tests.images import focus_stack, read_scene
from tests.warps import breathing, mean_error, moved

TRUTH = data.camera()[60:380, 80:400]


def sweep(n_frames):
    """A tilted picture, sharp along one row in each frame. Blur mixes light, not tones."""
    radii, rows = np.linspace(0, 8, 17), np.linspace(0, 1, len(TRUTH))
    blurs = np.array([ndimage.gaussian_filter((TRUTH / 255) ** 2.2, each) for each in radii])
    for focus in np.linspace(0, 1, n_frames):
        shares = (1 - 2 * abs(8 * abs(rows - focus) - radii[:, None])).clip(0)
        yield 255 * np.einsum("ry,ryx->yx", shares, blurs) ** (1 / 2.2)


def with_noise_and_flicker(frames):
    rng = np.random.default_rng(0)
    noisy = (each * rng.uniform(0.96, 1.04) + rng.normal(0, 6, each.shape) for each in frames)
    return [np.uint8(each.clip(0, 255)) for each in noisy]


def is_left_alone(frames):
    fused = (sf.fuse(frames, "average", task="focus", align=each) for each in (None, False))
    return np.array_equal(*fused)


@pytest.mark.parametrize("n_frames", [8, 100])
def test_a_stack_that_only_blurs_is_left_alone(n_frames):
    assert is_left_alone(with_noise_and_flicker(sweep(n_frames)))


@pytest.mark.parametrize("n_frames", [8, 100])
def test_breathing_is_noticed_and_followed_without_drift(n_frames):
    matrices = breathing(TRUTH.shape, n_frames)
    frames = with_noise_and_flicker(map(moved, sweep(n_frames), matrices, strict=True))
    assert not is_left_alone(frames)
    found = sf.register(frames, task="focus").matrices
    assert max(mean_error(*each, TRUTH.shape) for each in zip(found, matrices, strict=True)) < 0.5


def test_one_jolted_frame_between_the_ends_is_noticed():
    frames = focus_stack(TRUTH, 7)
    frames[2] = np.roll(frames[2], 6, axis=1)
    assert not is_left_alone(frames)


def test_large_frames_are_placed_to_a_part_of_their_own_pixels():
    truth = transform.resize(data.astronaut(), (1301, 1703), preserve_range=True).astype(np.uint8)
    matrices = breathing(truth.shape, 3)
    found = sf.register(list(map(moved, focus_stack(truth, 3), matrices, strict=True))).matrices
    assert max(mean_error(*each, truth.shape) for each in zip(found, matrices, strict=True)) < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.float32])
@pytest.mark.parametrize("shape", [(530, 41), (20, 8300, 3)])
def test_binning_matches_scikit_images(shape, dtype):
    pixels = np.random.default_rng(0).integers(10, 210, shape).astype(dtype)
    luma = pixels @ [0.299, 0.587, 0.114] if pixels.ndim == 3 else pixels
    expected = measure.block_reduce((luma - 10) / 200, 3, np.mean)[:-1, :-1]
    assert_allclose(binned(as_image(pixels), Window(10, 210), 3), expected, atol=1e-5)


def test_light_fields_and_cells_that_lean_through_a_stack_are_left_alone(shared):
    stacks = list(map(read_scene, sorted((shared / "data/lightfield-stacks").iterdir())))
    stacks.append(tifffile.imread(shared / "data/microscope/xyz_8bit__nucleus.tif"))
    stacks.append(tifffile.imread(shared / "data/microscope/xyzc_16bit__dna_conf_wf.tif")[:, 1])
    assert_array_equal([is_left_alone(list(each)) for each in stacks], True)


def test_following_a_stack_needs_no_slow_import(tmp_path):
    frames = map(moved, focus_stack(TRUTH, 4), breathing(TRUTH.shape, 4), strict=True)
    np.save(tmp_path / "stack.npy", list(frames))
    code = (
        "import sys, numpy, sparsefuse;"
        "sparsefuse.register(list(numpy.load(sys.argv[1])), task='focus'); print(*sys.modules)"
    )
    for _ in range(2):  # The first may compile.
        names = subprocess.check_output([sys.executable, "-c", code, tmp_path / "stack.npy"])
    assert not {b"scipy.ndimage", b"scipy.fft", b"scipy.optimize", b"skimage"} & set(names.split())
