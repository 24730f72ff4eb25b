"""NIfTI, NRRD and MetaImage, against nibabel and SimpleITK."""

import json
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from tests.scans import CENTRE, OBLIQUE, PATIENT_ID, blobs, landmark_error

nibabel, sitk = map(pytest.importorskip, ("nibabel", "SimpleITK"))
DIRECTIONS = np.column_stack([*OBLIQUE, -np.cross(*OBLIQUE)])
AFFINE = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(DIRECTIONS * (1, 2, 3), (4, 5, 6))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


def volume(voxels, affine=AFFINE):
    axes, roles = ("TZYXS", "RGB") if voxels.ndim == 5 else ("TZYX", "L")
    return sf.Image(voxels, axes, roles, affine=affine)


@pytest.mark.parametrize("suffix", ["nrrd", "nhdr", "mha", "mhd"])
@pytest.mark.parametrize(("samples", "dtype"), [((), np.int16), ((3,), np.uint8)])
def test_reading_what_itk_wrote(suffix, samples, dtype):
    voxels = noise((3, 5, 6, *samples), dtype)
    theirs = sitk.GetImageFromArray(voxels, isVector=bool(samples))
    (
        theirs.SetSpacing((1, 2, 3)),
        theirs.SetOrigin((4, 5, 6)),
        theirs.SetDirection(DIRECTIONS.ravel()),
    )
    theirs.SetMetaData("Patient", PATIENT_ID)
    sitk.WriteImage(theirs, f"in.{suffix}", useCompression=True)
    assert PATIENT_ID.encode() in Path(f"in.{suffix}").read_bytes()
    (ours,) = sf.open_images(f"in.{suffix}")
    assert_array_equal(ours.pixels, voxels[np.newaxis], strict=True)
    assert_allclose(ours.affine, AFFINE, atol=1e-5)
    for name in "out.nrrd", "out.mha", "out.nii":
        sf.write_image(name, ours)
        assert PATIENT_ID.encode() not in Path(name).read_bytes()


@pytest.mark.parametrize("suffix", ["nrrd", "mha", "nii", "nii.gz"])
@pytest.mark.parametrize("n_times", [1, 2])
@pytest.mark.parametrize(("samples", "dtype"), [((), ">i2"), ((), "f4"), ((3,), "u1")])
def test_itk_reads_what_we_wrote(suffix, n_times, samples, dtype):
    image = volume(voxels := noise((n_times, 4, 5, 6, *samples), dtype))
    sf.write_image(
        f"out.{suffix}", image.replace(metadata=image.metadata._replace(seconds_per_frame=2.5))
    )
    theirs = sitk.ReadImage(f"out.{suffix}")
    assert_array_equal(sitk.GetArrayFromImage(theirs), voxels if n_times > 1 else voxels[0])
    place = theirs.TransformIndexToPhysicalPoint((5, 4, 3, 1)[: theirs.GetDimension()])
    assert_allclose(place, [*DIRECTIONS @ (5, 8, 9) + (4, 5, 6), 2.5][: len(place)], atol=1e-4)
    (ours,) = sf.open_images(f"out.{suffix}")
    assert_array_equal(ours.pixels, voxels)
    assert_allclose(ours.affine, AFFINE, atol=1e-4)


@pytest.mark.parametrize("has_colour", [False, True])
def test_any_shear_is_taken_out_of_a_nifti(has_colour):
    steps = np.array([[2, 0.6, -0.9], [0.2, -2, 0.8], [0.3, 0.1, 2.5]])
    affine = nibabel.affines.from_matvec(steps, CENTRE - steps @ (24, 20, 16))
    indices = np.moveaxis(np.indices((32, 40, 48))[::-1], 0, -1)
    voxels = blobs(nibabel.affines.apply_affine(affine, indices))[np.newaxis] + 20
    voxels = np.stack([voxels // 5] * 3, axis=4).astype(np.uint8) - 4 if has_colour else voxels
    sf.write_image("out.nii", volume(voxels, np.diag([-1, -1, 1, 1]) @ affine))
    assert landmark_error(sitk.ReadImage("out.nii")) < 0.5


def test_a_large_nifti_is_one_gzip_member_and_is_never_copied():
    image = volume(voxels := noise((1, 100, 256, 256, 3)))
    sf.write_image("out.nii.gz", volume(voxels[:, :1]))  # For the imports
    tracemalloc.start()
    sf.write_image("out.nii.gz", image)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < voxels.nbytes / 2
    first_member = zlib.decompressobj(31).decompress(Path("out.nii.gz").read_bytes())
    assert first_member[352:] == voxels.tobytes()


def save_header(path, name, **fields):
    if path.endswith(("nhdr", "nrrd")):
        fields = {"type": "uint8", "dimension": 3, "sizes": "2 2 2", "encoding": "raw"} | fields
        lines = ["NRRD0004", *(f"{x}: {y}" for x, y in fields.items()), f"Data File: {name}"]
    else:
        lines = [
            "NDims = 3",
            "DimSize = 2 2 2",
            "ElementType = MET_UCHAR",
            f"ElementDataFile = {name}",
        ]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("suffix", ["nrrd", "nhdr", "mha", "mhd"])
def test_a_header_reaches_only_into_its_own_folder(suffix):
    save_header(path := f"in/scan.{suffix}", "own.raw")
    with pytest.raises(ValueError, match="is missing"):
        sf.open_images(path)
    for name in "in/own.raw", "other.raw":
        Path(name).write_bytes(bytes(range(8)))
    assert_array_equal(sf.open_images(path)[0].pixels.ravel(), range(8))
    Path("in/link.raw").symlink_to("../other.raw")
    for name in "../other.raw", Path("other.raw").absolute(), "link.raw", "LIST\n../other.raw":
        save_header(path, name)
        with pytest.raises(ValueError, match=r"outside its own folder|list of files"):
            sf.open_images(path)


def test_a_list_of_volumes_is_time():
    Path("own.raw").write_bytes(bytes(range(24)))
    save_header(
        "in.nhdr", "own.raw", dimension=4, sizes="3 2 2 2", kinds="list domain domain domain"
    )
    assert_array_equal(sf.open_images("in.nhdr")[0].pixels.reshape(3, 8).T.ravel(), range(24))


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_bad_files_are_refused(suffix, is_compressed):
    path = Path(f"in.{suffix}")
    sitk.WriteImage(sitk.GetImageFromArray(noise((9, 20, 20))), path, is_compressed)
    with pytest.raises(ValueError, match="over the limit"):
        sf.open_images(path, max_pixels=3000)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="cut off"):
        sf.open_images(path)
    sitk.WriteImage(sitk.GetImageFromArray(noise((2, 4, 4, 3), np.float32), True), path)
    with pytest.raises(ValueError, match="vectors"):
        sf.open_images(path)


@pytest.mark.parametrize(
    ("sidecar", "expected"),
    [
        ({"Modality": "CT"}, ("CT", "HU")),
        ({"Modality": "PT", "Units": "Bq/mL"}, ("PT", "Bq/ml")),
        ({"TracerName": "FDG", "Units": "kBq/mL"}, ("PT", "kBq/ml")),
        ({"MagneticFieldStrength": 3}, ("MR", None)),
        ({"Modality": ["CT"]}, (None, None)),
        ([1, 2], (None, None)),
    ],
)
def test_a_sidecar_gives_the_modality(sidecar, expected):
    nibabel.Nifti1Image(noise((3, 3, 3)), AFFINE).to_filename("sub-1.x.nii.gz")
    Path("sub-1.x.json").write_text(json.dumps(sidecar))
    known = sf.open_images("sub-1.x.nii.gz")[0].metadata
    assert (known.modality, known.unit) == expected


@pytest.mark.parametrize(
    ("intent", "expected"), [("z score", True), ("label", False), ("none", False)]
)
def test_the_intent_marks_a_statistic(intent, expected):
    theirs = nibabel.Nifti1Image(noise((3, 3, 3)), AFFINE)
    theirs.header.set_intent(intent)
    theirs.to_filename("in.nii")
    assert sf.open_images("in.nii")[0].metadata.is_statistic is expected


def test_spm_marks_its_statistics_in_words(shared):
    maps = [sf.open_images(shared / f"data/volumes/{x}.nii.gz")[0] for x in ("spmMotor", "spm152")]
    assert [each.metadata.is_statistic for each in maps] == [True, False]
