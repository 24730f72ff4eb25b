"""DICOM series land where the standard puts them, with the values that it gives them."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sparsefuse as sf
from tests import scans
from tests.scans import (
    AXIAL,
    CORONAL,
    EVEN,
    OBLIQUE,
    TILTED,
    corners,
    decimals,
    item,
    landmark_error,
    phantom,
    run,
    save_dicom,
    save_series,
)

nibabel, pydicom, sitk = map(pytest.importorskip, ("nibabel", "pydicom", "SimpleITK"))
UP = 0, 0, 1
UNEVEN = np.r_[-36:0:2, 0:37:4.0]
RAMP = np.arange(48, dtype=np.uint16).reshape(6, 8)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "sparsefuse")


def opened(path="scan"):
    (image,) = sf.open_images(path)
    return image


def spect(step):
    positions = corners(OBLIQUE, EVEN * np.sign(step))
    detector = item(
        ImagePositionPatient=decimals(positions[0]), ImageOrientationPatient=decimals(OBLIQUE)
    )
    save_dicom(
        "scan/file",
        phantom(OBLIQUE, positions),
        SOPClassUID=pydicom.uid.NuclearMedicineImageStorage,
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"],
        DetectorInformationSequence=[detector],
        SpacingBetweenSlices=step,
        SliceVector=list(range(1, len(EVEN) + 1)),
    )


def dose(plane, depths, are_absolute=False):
    positions = corners(plane, depths)
    save_dicom(
        "scan/file",
        phantom(plane, positions),
        SOPClassUID=pydicom.uid.RTDoseStorage,
        Modality="RTDOSE",
        ImagePositionPatient=decimals(positions[0]),
        ImageOrientationPatient=decimals(plane),
        GridFrameOffsetVector=decimals(positions[:, 2] if are_absolute else depths - depths[0]),
        DoseGridScaling=0.05,
        DoseUnits="GY",
    )


def enhanced(n_times=1):
    """The frames are shuffled, and time point t is t + 1 times as bright."""
    positions = corners(OBLIQUE)
    voxels = phantom(OBLIQUE, positions)
    order = np.random.default_rng(0).permutation(list(np.ndindex(n_times, len(positions))))
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(OBLIQUE))],
        PixelMeasuresSequence=[item(PixelSpacing=list(scans.SPACING))],
    )
    own = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=decimals(positions[z]))],
            FrameContentSequence=[item(TemporalPositionIndex=int(t) + 1)],
            PixelValueTransformationSequence=[item(RescaleSlope=int(t) + 1, RescaleIntercept=0)],
        )
        for t, z in order
    ]
    save_dicom(
        "scan/file",
        voxels[order[:, 1]],
        SOPClassUID=pydicom.uid.EnhancedMRImageStorage,
        Modality="MR",
        PixelSpacing=None,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
    )


def with_localiser(plane, **attributes):
    save_series("scan")
    save_series("scan", plane, corners(plane, [100]), prefix="A", **attributes)


GEOMETRIES = {
    "axial": lambda: save_series("scan"),
    "coronal": lambda: save_series("scan", CORONAL),
    "oblique": lambda: save_series("scan", OBLIQUE),
    "tilted": lambda: save_series("scan", TILTED, corners(TILTED, EVEN, UP)),
    "uneven": lambda: save_series("scan", AXIAL, corners(AXIAL, UNEVEN)),
    "tilted and uneven": lambda: save_series("scan", TILTED, corners(TILTED, UNEVEN, UP)),
    "SPECT": lambda: spect(3),
    "SPECT, stacked backwards": lambda: spect(-3),
    "dose": lambda: dose(OBLIQUE, EVEN),
    "dose, descending and uneven": lambda: dose(CORONAL, UNEVEN[::-1]),
    "dose, with a long step": lambda: dose(AXIAL, np.delete(EVEN, [1, 2])),
    "dose, by z": lambda: dose(AXIAL, EVEN, are_absolute=True),
    "enhanced": enhanced,
    "unmarked localiser": lambda: with_localiser(CORONAL),
    "parallel localiser": lambda: with_localiser(
        AXIAL, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    ),
    "deflated": lambda: save_series("scan", syntax=pydicom.uid.DeflatedExplicitVRLittleEndian),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_landmarks_are_where_itk_looks_for_them(geometry):
    GEOMETRIES[geometry]()
    image = opened()
    assert image.metadata.frame_of_reference == scans.FRAME_OF_REFERENCE
    for name in "out.nii.gz", "out.nrrd", "out.mha":
        sf.write_image(name, image)
        assert landmark_error(sitk.ReadImage(name)) < 0.5, name
    header = nibabel.load("out.nii.gz").header
    assert_allclose(header.get_qform(coded=True)[0], header.get_sform(), atol=1e-3)


def test_the_landmarks_show_a_misplaced_volume():
    GEOMETRIES["tilted"]()
    ignoring_tilt = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("scan"))
    assert landmark_error(ignoring_tilt) > 1


@pytest.mark.parametrize("name", ["STS_002/CT", "STS_002/PET", "STS_002/MR_T1", "enhanced-4d"])
def test_real_series_agree_with_dcm2niix(shared, name):
    run("dcm2niix", "-o", ".", "-f", "theirs", "-z", "n", folder := shared / "data/volumes" / name)
    sf.write_image("ours.nii", opened(folder))
    ours, theirs = (
        nibabel.as_closest_canonical(nibabel.load(x)) for x in ("ours.nii", "theirs.nii")
    )
    assert_allclose(ours.affine, theirs.affine, atol=0.01)
    assert_allclose(ours.get_fdata(), theirs.get_fdata(), rtol=1e-4)
    if ours.ndim == 4:
        assert_allclose(ours.header["pixdim"][4], theirs.header["pixdim"][4])


@pytest.mark.parametrize("part", [slice(0, 6), slice(6, 12)])
def test_a_real_tilted_uneven_ct_agrees_with_dcm2niix(shared, part):
    """It is given the thin or the thick slices, since version 1.0.20220720 misplaces a mix."""
    folder = shared / "data/volumes/tilted-uneven-ct"
    for path in sorted(folder.iterdir())[part]:
        shutil.copy(path, ".")
    run("dcm2niix", "-o", ".", "-f", "theirs", "-z", "n", ".")
    sf.write_image("ours.nii", opened(folder))
    ours, theirs = nibabel.load("ours.nii"), nibabel.load("theirs_Tilt_1.nii")
    inner = np.mgrid[80:440:3, 80:440:3, 1:5].reshape(3, -1)
    places = nibabel.affines.apply_affine(np.linalg.inv(ours.affine) @ theirs.affine, inner.T)

    def misfit(shift):  # Air is left out, since the two pad it differently.
        moved = ndimage.map_coordinates(ours.get_fdata(), (places + shift).T, order=1)
        return np.abs(moved.clip(-900) - theirs.get_fdata()[*inner].clip(-900)).mean()

    # Were we over half a voxel out, a shift by one would fit better.
    assert misfit(0) < min(map(misfit, [*np.eye(3), *-np.eye(3)]))


def test_uneven_slices_are_interpolated_by_their_positions(caplog):
    voxels = np.broadcast_to(10 * UNEVEN[:, None, None], (len(UNEVEN), 4, 4)).astype(np.int16)
    save_series("scan", AXIAL, corners(AXIAL, UNEVEN), voxels)
    assert_array_equal(opened().pixels[0, :, 0, 0], np.arange(-360, 361, 20))
    assert "2 to 4 mm apart" in caplog.text


@pytest.mark.parametrize("thickness", [None, 3])
@pytest.mark.parametrize(
    ("depths", "lost"), [(EVEN, [9]), (EVEN, [1]), (EVEN, [5, 7]), (EVEN, [4, 5, 6]), (UNEVEN, [8])]
)
def test_missing_slices_are_not_invented(depths, lost, thickness):
    save_series("scan", AXIAL, corners(AXIAL, np.delete(depths, lost)), SliceThickness=thickness)
    with pytest.raises(ValueError, match=f"slices are missing: after slice {lost[0]} of"):
        opened()


def test_what_is_not_one_volume_is_refused():
    save_series("planes"), save_series("planes", CORONAL, corners(CORONAL)[:9], prefix="A")
    save_series("times"), save_series("times", AXIAL, corners()[:9], prefix="A")
    save_series("stacks", AXIAL, corners() + np.outer(EVEN > 0, (20, 0, 0)))
    save_series("mosaic", ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    save_series("flat", ImageOrientationPatient=[1, 0, 0] * 2)
    save_series("nowhere", ImagePositionPatient=[0, 0, np.nan])
    for folder, cause in {
        "planes": "2 orientations",
        "times": "from 1 to 2 images",
        "stacks": "not lie in one stack",
        "mosaic": "dcm2niix",
        "flat": "perpendicular",
        "nowhere": "not a number",
    }.items():
        with pytest.raises(ValueError, match=cause):
            opened(folder)


@pytest.mark.parametrize("length", [140, 500, -100])
def test_a_file_that_is_cut_off_is_named(length):
    save_series("scan")
    Path("scan/IM3").write_bytes(Path("scan/IM3").read_bytes()[:length])
    with pytest.raises(ValueError, match="cannot read scan: IM3 is damaged"):
        opened()


def test_a_second_copy_of_a_file_is_not_a_time_point():
    save_series("scan")
    shutil.copy("scan/IM3", "scan/IM3 (1)")
    assert_array_equal(opened().pixels[0], phantom(AXIAL, corners()))


def test_enhanced_time_points_are_in_order():
    enhanced(3)
    assert_array_equal(
        opened().pixels, np.multiply.outer([1, 2, 3], phantom(OBLIQUE, corners(OBLIQUE)))
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("FrameReferenceTime", [5000, 15000, 25000]),
        ("TriggerTime", [0, 10000, 20000]),
        ("AcquisitionDateTime", ["20240101235945", "20240101235955+0100", "20240102000005"]),
        ("AcquisitionTime", ["095955", "100005.0", "100015"]),
    ],
)
def test_a_classic_dynamic_series_is_in_order(name, values):
    for time, value in enumerate(values):
        voxels = np.array([RAMP + 100 * time + z for z in range(3)])
        save_series("scan", AXIAL, corners()[:3], voxels, "CAB"[time], **{name: value})
    assert_array_equal(opened().pixels[:, :, 0, 0], np.add.outer([0, 100, 200], range(3)))
    assert opened().metadata.seconds_per_frame == 10


def test_a_ct_is_in_whole_hounsfield_units():
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    save_series("scan", WindowCenter=[40, -600], WindowWidth=[400, 1500], **rescale)
    image = opened()
    assert image.dtype == np.int16
    assert_array_equal(image.pixels[0], phantom(AXIAL, corners()) - 1024.0)
    known = image.metadata
    assert (known.modality, known.unit, known.window) == ("CT", "HU", (-160, 240))
    assert known.patient == scans.PATIENT_ID
    # Metal on an extended scale, in a later slice, must not wrap around.
    save_series("metal", AXIAL, corners()[:3], np.array([RAMP, RAMP * 1000, RAMP]), **rescale)
    assert_array_equal(opened("metal").pixels[0, 1], RAMP * 1000.0 - 1024)


def test_dose_is_in_gray():
    dose(AXIAL, EVEN)
    assert_allclose(opened().pixels[0], 0.05 * phantom(AXIAL, corners()), rtol=1e-6)
    assert opened().metadata.unit == "Gy"


def test_a_modality_lut_is_applied_and_clamped():
    table = item(ModalityLUTType="OD")
    table.add_new("LUTDescriptor", "US", [4, 10, 16])
    table.add_new("LUTData", "US", [7, 500, 90, 4000])
    save_dicom("scan", RAMP, ModalityLUTSequence=[table])
    assert_array_equal(opened().pixels.ravel(), [7] * 11 + [500, 90] + [4000] * 35)
    assert opened().metadata.unit is None


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_a_range_of_padding_is_black(photometric):
    voxels = np.array([RAMP * 0 + 4000, RAMP + 100, RAMP + 50])
    voxels[1, 0, :3] = 3990, 3995, 4000
    padding = {"PixelPaddingValue": 4000, "PixelPaddingRangeLimit": 3990}
    window = {"WindowCenter": 60, "WindowWidth": 20}
    save_series("scan", AXIAL, corners()[:3], voxels, photometric=photometric, **padding, **window)
    is_inverted = photometric == "MONOCHROME1"
    expected = np.where(voxels > 3000, 50, 50 + 147 - voxels if is_inverted else voxels)
    assert_array_equal(opened().pixels[0], expected)
    assert opened().metadata.window == ((127, 147) if is_inverted else (50, 70))


def test_signed_padding_that_was_written_as_unsigned():
    save_dicom("scan", np.int16([[-2000, -900, 30]]))
    dataset = pydicom.dcmread("scan")
    dataset.add_new("PixelPaddingValue", "US", 2**16 - 2000)
    dataset.save_as("scan")
    assert_array_equal(opened().pixels.ravel(), [-900, -900, 30])


@pytest.mark.parametrize("missing", ["ImagePositionPatient", "ImageOrientationPatient"])
def test_a_file_with_no_position_has_no_frame_of_reference(missing):
    save_series("scan", AXIAL, corners()[:1], **{missing: None})
    assert opened().metadata.frame_of_reference is None


@pytest.mark.parametrize("n_frames", [1, 3])
@pytest.mark.parametrize(
    "command", ["dcmcjpeg +ee +bt +q 100", "dcmcjpeg +e1", "dcmcjpls", "dcmcrle", "dcmconv +td"]
)
def test_compressed_files_read_as_dcmtk_decodes_them(command, n_frames):
    save_dicom("plain", 4 * phantom(AXIAL, corners())[7 : 7 + n_frames].squeeze())
    run(*command.split(), "plain", "scan")
    assert pydicom.dcmread("scan").file_meta.TransferSyntaxUID != pydicom.uid.ExplicitVRLittleEndian
    if is_lossy := "+ee" in command:
        run("dcmdjpeg", "scan", "plain")
    expected = pydicom.dcmread("plain")
    expected = pydicom.pixels.apply_rescale(expected.pixel_array, expected)
    assert_allclose(opened().to_array().squeeze(), expected, atol=int(is_lossy))


def test_the_limit_counts_all_slices():
    save_series("scan")
    with pytest.raises(ValueError, match="over the limit"):
        sf.open_images("scan", max_pixels=10_000)
