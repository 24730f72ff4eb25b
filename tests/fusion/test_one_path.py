"""Every way in gives one result, and properties that hold of the whole path."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.images import focus_stack, largest_difference, photograph, scene, thermal_pair


def misaligned_stack():
    first, second = focus_stack(scene("infrared", (330, 340))[0])
    return [first[:320, :330], second[10:, 10:]]


def transparent_stack():
    alphas = np.full((2, 131, 149), 255, np.uint8)
    alphas[:, :30, :50], alphas[1, 30:50, :20] = 0, 0
    return list(map(np.dstack, zip(focus_stack(photograph(colour=True)), alphas, strict=True)))


def thermal_with_a_gap():
    infrared, visible = thermal_pair()
    return [np.where(np.arange(128) > 99, np.nan, infrared * np.float32(0.1) + 15), visible]


SCENES = {
    "raw thermal": ("infrared", lambda: [thermal_pair()[0] + np.uint16(7000), thermal_pair()[1]]),
    "thermal with a gap": ("infrared", thermal_with_a_gap),
    "12-bit stack": ("focus", lambda: focus_stack(photograph() * np.uint16(16))),
    "misaligned stack": ("focus", misaligned_stack),
    "transparent stack": ("focus", transparent_stack),
}


@pytest.mark.parametrize("method", ["auto", "laplacian"])
@pytest.mark.parametrize("name", SCENES)
def test_every_driver_gives_one_result(cli, name, method):
    task, sources = SCENES[name][0], SCENES[name][1]()
    results = {
        "tiles": sf.fuse(sources, method, tile_size=48),
        "iterator": sf.fuse(iter(sources), method),
        "stream": sf.StreamFuser(method).fuse(sources),
    }
    if importlib.util.find_spec("dask"):
        import dask.array as da

        lazy = sf.fuse([da.from_array(each, chunks=50) for each in sources], method, tile_size=64)
        results["dask"] = lazy.compute()
    for side, image in zip(("ir", "vi"), sources, strict=True):
        Path("data", side).mkdir(parents=True)
        tifffile.imwrite(f"data/{side}/x.tif", image)
    options = "-m", method, "--suffix", ".tif"
    cli("fuse", "data/ir/x.tif", "data/vi/x.tif", "-o", "file.tif", "-m", method)
    cli("batch", "data/ir", "data/vi", "-o", "batch", *options)
    cli("sequence", "data/ir", "data/vi", "-o", "sequence", *options)
    results |= {x: tifffile.imread(x) for x in ("file.tif", "batch/x.tif", "sequence/x.tif")}
    expected = sf.fuse(sources, method)
    if name != "thermal with a gap":  # Scoring needs to be told the white of such floats.
        is_misaligned = name == "misaligned stack"
        report = sf.compare("data", "report", [method], metrics="qabf", align=is_misaligned)
        results["compare"] = sf.read_image(next(Path("report/fused", method).iterdir()))
        scores = report.scenes[0].results[method].scores
        assert is_misaligned or scores == sf.score(sources, expected, "qabf")
    if importlib.util.find_spec("nibabel") and name not in (
        "misaligned stack",
        "transparent stack",
    ):
        import nibabel

        for side, image in zip("ab", sources, strict=True):
            nibabel.Nifti1Image(np.stack([image] * 2).T, np.eye(4)).to_filename(f"{side}.nii")
        cli("fuse", "a.nii", "b.nii", "-o", "volume.nii", "-m", method, "--task", task)
        results["volume"] = np.asarray(nibabel.load("volume.nii").dataobj).T[1]
    shutil.rmtree("data")
    level = max(np.ptp(expected) / 255, 1)
    for driver, result in results.items():
        assert result.dtype == expected.dtype, driver
        assert largest_difference(result, expected) <= level, driver


@st.composite
def scenes(draw):
    """Return 8-bit sources of any size, number and colour, and a task."""
    height, width = draw(st.integers(1, 90)), draw(st.integers(1, 90))
    sources = []
    for _ in range(draw(st.integers(2, 4))):
        top, left = draw(st.integers(0, 40)), draw(st.integers(0, 40))
        sources.append(photograph(draw(st.booleans()))[top : top + height, left : left + width])
    return sources, draw(st.sampled_from(["focus", "infrared", "medical"]))


def fuse(sources, task, method="auto", **options):
    return sf.fuse(sources, method, task=task, align=False, **options)


methods = st.sampled_from(["auto", "laplacian", "gff", "average"])
quickly = settings(max_examples=25)


@quickly
@given(scenes(), st.sampled_from(["auto", "average"]), st.randoms(use_true_random=False))
def test_the_order_of_sources_changes_nothing(case, method, random):
    sources, task = case
    shuffled = random.sample(sources, len(sources))
    assert largest_difference(fuse(shuffled, task, method), fuse(sources, task, method)) <= 1


@quickly
@given(scenes(), st.sampled_from([("u2", 257), (">u2", 257), ("f4", 1 / 255), ("f8", 1 / 255)]))
def test_the_dtype_changes_nothing(case, kind):
    (sources, task), (dtype, scale) = case, kind
    deep = fuse([(each * float(scale)).astype(dtype) for each in sources], task)
    assert largest_difference(deep / scale, fuse(sources, task)) <= 1


@quickly
@given(scenes(), methods, st.integers(1, 60))
def test_tiles_change_nothing(case, method, size):
    assert largest_difference(fuse(*case, method, tile_size=size), fuse(*case, method)) <= 1


@quickly
@given(scenes(), methods, st.integers(2, 5))
def test_threads_change_nothing(case, method, count):
    one, many = (fuse(*case, method, tile_size=32, n_threads=each) for each in (1, count))
    assert_array_equal(one, many)


@quickly
@given(scenes(), methods, st.integers(15, 100))
def test_dask_changes_nothing(case, method, chunks):
    da, (sources, task) = pytest.importorskip("dask.array"), case
    lazy = fuse([da.from_array(each, chunks) for each in sources], task, method, tile_size=40)
    assert_array_equal(lazy.compute(), fuse(sources, task, method, tile_size=40))


@quickly
@given(scenes(), methods, st.sampled_from(["u1", "u2", "i2", "i4", "f4"]), st.integers(1, 100))
def test_an_image_with_itself_comes_back(case, method, dtype, gain):
    (image, *others), task = case
    image = image.astype(dtype) * np.dtype(dtype).type(1 if dtype == "u1" else gain)
    fused = fuse([image] * (len(others) + 1), task, method)
    assert fused.dtype == image.dtype
    assert largest_difference(fused, image) <= 1e-5 * image.max()
