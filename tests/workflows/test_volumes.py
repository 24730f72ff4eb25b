from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf

nibabel, pydicom = pytest.importorskip("nibabel"), pytest.importorskip("pydicom")

PATIENT = "Hidden^Person"


def ball(shape, affine, centre, radius):
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return np.float32(1) * (np.linalg.norm(places - centre, axis=-1) < radius)


def save_slice(path, pixels, **attributes):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(pixels, attributes.pop("photometric", "MONOCHROME2"), 16)
    dataset.update(
        {
            "SOPClassUID": pydicom.uid.CTImageStorage,
            "PatientName": PATIENT,
            "SeriesInstanceUID": "1.2",
        }
        | attributes
    )
    Path(path).parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def save_series(folder, values, heights):
    """Coronal slices, out of order and without suffixes, each with its own rescale."""
    for name, index in enumerate(np.random.default_rng(0).permutation(len(values))):
        save_slice(
            f"{folder}/IM{name}",
            ((values[index] + 1000) * (index + 1)).astype(np.uint16),
            RescaleSlope=f"{1 / (index + 1):.9f}",
            RescaleIntercept=-1000,
            ImagePositionPatient=[10, heights[index], 30],
            ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
            PixelSpacing=[2, 3],
        )


@pytest.mark.parametrize("colour", [[], ["--colormap", "cool"]])
def test_volumes_on_different_grids_overlay_in_space(cli, colour):
    fine = np.array([[-1.5, 0, 0, 30], [0, 1.5, 0, -30], [0, 0, 2, -20], [0, 0, 0, 1]])
    coarse = np.array([[0, 0, 3.0, -18], [3, 0, 0, -18], [0, 3, 0, -12], [0, 0, 0, 1]])
    nibabel.save(
        nibabel.Nifti1Image(900 * ball((13, 12, 14), coarse, (6, -3, 4), 7), coarse), "pet.nii"
    )
    mri = nibabel.Nifti1Image(50 * ball((40, 42, 21), fine, (0, 0, 0), 26), fine)
    mri.header["descrip"] = PATIENT
    nibabel.save(mri, "mri.nii.gz")
    cli("fuse", "pet.nii", "mri.nii.gz", "-o", "out.nii", "-m", "average", *colour)
    fused = nibabel.load("out.nii")
    assert_allclose(fused.affine, fine)
    assert PATIENT.encode() not in Path("out.nii").read_bytes()
    if colour:
        assert fused.dataobj.dtype.names == ("R", "G", "B")
        return
    middle = ball((40, 42, 21), fine, (2, 0, 3), 12) > 0
    hot = np.argwhere(
        middle & (fused.get_fdata() > 40) & (ball((40, 42, 21), fine, (6, -3, 4), 10) > 0)
    )
    assert_allclose(nibabel.affines.apply_affine(fine, hot.mean(axis=0)), (6, -3, 4), atol=1)


def test_a_dicom_series_keeps_its_values_and_geometry(cli):
    values = np.random.default_rng(0).integers(-1000, 2000, (5, 12, 14))
    save_series("ct", values, 20 + 4 * np.arange(5))
    cli("fuse", "ct", "ct", "-o", "out.nii", "-m", "laplacian")
    fused = nibabel.load("out.nii")
    assert_allclose(fused.get_fdata().T, values, atol=0.01)
    assert_allclose(nibabel.affines.apply_affine(fused.affine, (1, 1, 1)), (-13, -24, 28))
    assert PATIENT.encode() not in Path("out.nii").read_bytes()


def test_uneven_or_mixed_series_are_refused(cli):
    save_series("ct", np.zeros((4, 8, 8)), [0, 4, 8, 16])
    assert "slices are missing" in cli("fuse", "ct", "ct", "-o", "out.nii", status=1).stderr
    save_slice("ct/other", np.zeros((8, 8), np.uint16), SeriesInstanceUID="1.3")
    assert "2 series" in cli("fuse", "ct", "ct", "-o", "out.nii", status=1).stderr


def test_monochrome1_and_ct_window(cli):
    ramp = np.tile(np.arange(0, 2000, 50, dtype=np.uint16), (9, 1))
    save_slice("xray.dcm", ramp, photometric="MONOCHROME1")
    assert_array_equal(sf.read_image("xray.dcm"), ramp[:, ::-1])
    save_slice("ct.dcm", ramp, RescaleIntercept=-1000, RescaleSlope=1)
    save_slice("mr.dcm", ramp * 0)
    cli("fuse", "ct.dcm", "mr.dcm", "-o", "out.png", "--window", "40,400", "-m", "average")
    assert_allclose(
        sf.read_image("out.png") / 65535, np.clip((ramp - 840.0) / 400, 0, 1) / 2, atol=1e-4
    )


def test_every_real_volume_goes_through(cli, shared):
    formats = shared / "data/formats"
    for path in [*(formats / "dicom").iterdir(), *(formats / "nifti").iterdir()]:
        cli("fuse", path, path, "-o", "out.nii", "-m", "laplacian")
        if ".nii" in path.name:
            source = nibabel.load(path).get_fdata()
            assert_allclose(
                nibabel.load("out.nii").get_fdata(), source, atol=1e-3 * np.nanmax(source)
            )
    anatomy, epi = sorted((formats / "nifti").glob("someones_*"))
    cli("fuse", epi, anatomy, "-o", "out.nii.gz")
    assert nibabel.load("out.nii.gz").shape == nibabel.load(anatomy).shape


def test_a_volume_outside_its_range_is_refused(cli):
    voxels = np.random.default_rng(0).uniform(5000, 9000, (9, 9, 3)).astype(np.float32)
    for name in "pet.nii", "mri.nii":
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(name)
    command = "fuse", "pet.nii", "mri.nii", "-o", "out.nii", "--range", "pet.nii=0:8"
    assert "wholly outside its range" in cli(*command, status=2).stderr
