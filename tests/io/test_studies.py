"""Picking series from a study, and writing a derived one back into it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from sparsefuse.image import LazyRaster
from tests import scans
from tests.scans import (
    AXIAL,
    CORONAL,
    EVEN,
    OBLIQUE,
    TILTED,
    corners,
    landmark_error,
    phantom,
    run,
    save_series,
)

nibabel, pydicom, sitk = map(pytest.importorskip, ("nibabel", "pydicom", "SimpleITK"))
QUICK = "-m", "average"
PAIR = "--series", "PT", "--series", "2", *QUICK


@pytest.fixture
def study(cli):
    """The series lie as an archive exports them, under the patient's name."""
    inside = Path("study") / scans.PATIENT_ID
    save_series(inside / "A", OBLIQUE, SeriesNumber=2, SeriesDescription="Soft 3.0")
    save_series(inside / "B", SeriesNumber=10, SeriesDescription="Lung 3.0")
    pet = {"Modality": "PT", "Units": "GML", "SeriesNumber": 7, "SeriesDescription": "WB CTAC"}
    save_series(inside / "B", CORONAL, prefix="PT", **pet)
    Path("study/README.TXT").write_text("A viewer's notes")
    return inside


def slices_in(folder):
    return [pydicom.dcmread(each) for each in sorted(Path(folder).iterdir())]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_valid(path):
    report = run("dciodvfy", path)
    assert "SCImage" in report and "Error" not in report, report


def test_a_study_lists_its_series(cli, study):
    said = cli("fuse", "study", "-o", "out.nii", status=1).stderr
    assert [line.split() for line in said.splitlines()[2:]] == [
        ["2", "CT", "44x36x25", "Soft", "3.0"],
        ["7", "PT", "44x36x25", "WB", "CTAC"],
        ["10", "CT", "44x36x25", "Lung", "3.0"],
    ]
    assert "--series" in said and scans.PATIENT_ID not in said


def test_series_are_picked_by_number_modality_or_description(study):
    images = sf.open_images("study", series=[10, "pet", "soft", "Lung 3.0"])
    planes = AXIAL, CORONAL, OBLIQUE, AXIAL
    for image, plane in zip(images, planes, strict=True):
        assert_array_equal(image.pixels[0], phantom(plane, corners(plane)))
    for which, cause in ("CT", "2 series in study match"), ("MR", "no series"), (3, "no series"):
        with pytest.raises(ValueError, match=cause):
            sf.open_images("study", series=which)


@pytest.mark.parametrize("sources", ["study", "study study", "study/DICOMDIR"])
def test_a_pair_from_a_study_is_fused_without_a_trace_of_the_patient(cli, study, sources):
    pytest.importorskip("pydicom.fileset").FileSet().write("study")
    for name in "out.nii", "out.mha":
        said = cli("fuse", *sources.split(), *PAIR, "-o", name).output
        fused = sitk.ReadImage(name)
        assert landmark_error(fused) < 0.5
        assert_allclose(np.reshape(fused.GetDirection(), (3, 3)).T[:2], OBLIQUE, atol=1e-5)
        for secret in "Hidden", scans.PATIENT_ID, scans.STUDY:
            assert secret.encode() not in Path(name).read_bytes() + said.encode()


def test_a_damaged_file_fails_only_its_own_series(study):
    content = (study / "A/IM3").read_bytes()
    (study / "A/IM3").write_bytes(content[: content.index(b"\x28\x00\x02\x00US")])
    assert sf.open_images("study", series=7)[0].length("Z") == len(EVEN)
    with pytest.raises(ValueError, match="IM3 is damaged") as caught:
        sf.open_images("study", series=2)
    assert scans.PATIENT_ID not in str(caught.value)


def test_choices_must_fit_the_studies(cli, study):
    three = "fuse", "study", "study", "--series", "10", *PAIR, "-o", "out.nii"
    assert "for each of the 2 studies" in cli(*three, status=2).stderr
    sf.write_image("a.nii", sf.open_images("study", series=7)[0])
    assert (
        "no source is one" in cli("fuse", "a.nii", "a.nii", *PAIR, "-o", "b.nii", status=2).stderr
    )
    cli("fuse", "a.nii", "study", "--series", "soft", *QUICK, "-o", "b.nii")


def test_a_stack_of_pictures_is_not_taken_for_the_scan_below_it(cli):
    save_series("stack/scan")
    for level in 10, 30:
        sf.write_image(f"stack/{level}.png", np.full((9, 9), level, np.uint8))
    cli("fuse", "stack", "-o", "out.png", "-m", "average", "--task", "focus")
    assert_array_equal(sf.read_image("out.png"), 20)


@pytest.mark.parametrize("suffix", [[], ["--suffix", ".dcm"]])
def test_batch_takes_a_folder_of_studies(cli, study, suffix):
    shutil.copytree("study", "all/one"), shutil.copytree("study", "all/two")
    command = "batch", "all", "-o", "all/out", *PAIR, *suffix
    assert "2 fused" in cli(*command).stdout
    assert "2 up to date" in cli(*command).stdout
    save_series(f"all/two/{scans.PATIENT_ID}/A", AXIAL, SeriesNumber=2)
    assert "1 fused, 1 up to date, 0 failed" in cli(*command).stdout
    assert "2 fused" in cli(*(10 if each == "2" else each for each in command)).stdout


@pytest.mark.parametrize("colour", [[], ["--colormap", "gray"]])
def test_a_derived_series_lies_over_its_reference(cli, study, colour):
    cli("fuse", "study", *PAIR, *colour, "-o", "out.dcm")
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames("out.dcm")
    assert landmark_error(sitk.ReadImage(files)) < 0.5
    run("dcm2niix", "-o", ".", "-f", "theirs", "out.dcm")
    assert landmark_error(sitk.ReadImage("theirs.nii")) < 0.5
    ours, sources = slices_in("out.dcm"), slices_in(study / "A")
    assert len({x.SOPInstanceUID for x in ours + sources}) == 2 * len(sources)
    assert len({x.SeriesInstanceUID for x in ours} - {sources[0].SeriesInstanceUID}) == 1
    for name in "PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID":
        assert {str(x.get(name)) for x in ours} == {str(sources[0].get(name))}
    assert ours[0].ImageType[0] == "DERIVED"
    assert_valid(files[0])


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.float32, np.int32])
def test_derived_slices_keep_their_values_and_a_gantrys_tilt(cli, dtype):
    save_series("ct", TILTED, positions := corners(TILTED, EVEN, (0, 0, 1)))
    (image,) = sf.open_images("ct")
    voxels = np.concatenate([image.pixels / 9, image.pixels / -3000]).astype(int).astype(dtype)
    sf.write_image("out.dcm", image.replace(pixels=voxels))
    ours = slices_in("out.dcm")
    assert_allclose([x.ImagePositionPatient for x in ours], [*positions] * 2, atol=1e-4)
    values = [pydicom.pixels.apply_rescale(x.pixel_array, x) for x in ours]
    assert_allclose(np.reshape(values, voxels.shape), voxels, atol=np.ptp(voxels) / 2**16)
    assert_allclose(sf.open_images("out.dcm")[0].pixels, voxels, atol=np.ptp(voxels) / 2**16)
    assert_valid("out.dcm/000030.dcm")


def test_results_from_real_files_are_valid(cli, shared):
    volumes = shared / "data/volumes"
    folders = [
        *(volumes / "STS_002").iterdir(),
        volumes / "enhanced-4d",
        volumes / "tilted-uneven-ct",
    ]
    for index, path in enumerate([*(shared / "data/formats/dicom").iterdir(), *folders]):
        (image,) = sf.open_images(path)
        sf.write_image(result := Path(f"{index}.dcm"), image)
        assert result.is_dir() == (image.length("Z") > 1)
        assert_valid(first := result / "000001.dcm" if result.is_dir() else result)
        is_placed = path.name not in ("RG3_J2KI.dcm", "SC_rgb.dcm", "emri_small.dcm")
        assert ("ImagePositionPatient" in pydicom.dcmread(first)) == is_placed


def test_dicom_needs_a_dicom_reference(cli, study):
    sf.write_image("a.nii", sf.open_images("study", series=7)[0])
    said = cli("fuse", "a.nii", "a.nii", *QUICK, "-o", "out.dcm", status=2).stderr
    assert "--reference" in said and not Path("out.dcm").exists()


def test_a_series_is_replaced_by_the_rule_for_outputs(cli):
    for name, count in ("long", 25), ("short", 4), ("one", 1):
        save_series(name, AXIAL, corners()[7 : 7 + count] if count < 25 else None)

    def fuse(source, *options, status=0):
        before = contents("out.dcm")
        said = cli("fuse", source, source, *QUICK, "-o", "out.dcm", *options, status=status).stderr
        assert not (status and contents("out.dcm") != before) and not any(Path().glob(".*.partial"))
        return said

    fuse("one"), fuse("long"), fuse("short")
    assert len(slices_in("out.dcm")) == 4
    assert "is an input" in fuse("out.dcm", "--overwrite", status=1)
    with open("out.dcm/000002.dcm", "r+b") as file:
        file.write(b"edited")
    assert "was edited" in fuse("long", status=1)
    Path("out.dcm/notes.txt").write_text("mine")
    assert "holds notes.txt" in fuse("long", "--overwrite", status=1)
    Path("out.dcm/notes.txt").unlink()
    fuse("one", "--overwrite")
    assert len(slices_in("out.dcm")) == 1
    shutil.rmtree("out.dcm"), shutil.copytree("short", "out.dcm")
    assert "will not replace" in fuse("long", status=1)


def test_a_series_inside_the_study_is_safe_only_while_it_is_read(cli, study):
    for _ in range(2):
        cli("fuse", "study", *PAIR, "-o", "study/out.dcm")
    (study / "A").rename(study / "A.dcm")
    before = contents("study")
    said = cli("fuse", "study", *PAIR, "-o", study / "A.dcm", "--overwrite", status=1).stderr
    assert "is an input" in said and contents("study") == before


def test_an_interrupted_series_leaves_the_old_one(cli):
    save_series("ct")
    (image,) = sf.open_images("ct")
    sf.write_image("out.dcm", image)
    before = contents(".")

    def read(index):
        if any(Path().glob(".*.partial/000009.dcm")):
            raise KeyboardInterrupt
        return image.pixels[index]

    with pytest.raises(KeyboardInterrupt):
        sf.write_image(
            "out.dcm", image.replace(pixels=LazyRaster(image.pixels.shape, image.dtype, read))
        )
    assert contents(".") == before
