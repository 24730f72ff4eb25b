"""A phantom with known landmarks, and writers of DICOM files that use none of our code."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

PATIENT, PATIENT_ID = "Hidden^Persön", "SECRET-4711"
STUDY, FRAME_OF_REFERENCE = "1.2.826.0.1.3680043.8.498.1", "1.2.826.0.1.3680043.8.498.2"
CENTRE = np.array([31.0, -52, 77])
LANDMARKS = CENTRE + np.array([[-16, -12, -14], [17, -9, 3], [-3, 16, 15]])
"""In LPS millimetres. No flip or swap of axes maps them onto each other."""
AXIAL, CORONAL = np.eye(3)[:2], np.array([[1.0, 0, 0], [0, 0, -1]])
TILTED = Rotation.from_euler("x", -20, degrees=True).as_matrix().T[:2]
OBLIQUE = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix().T[:2]
SHAPE, SPACING = (36, 44), (2.5, 2.0)
"""Rows first, as DICOM has them."""
EVEN = np.arange(-36, 37, 3.0)


def corners(plane=AXIAL, depths=EVEN, towards=None):
    """Return the first pixel's position in each slice of a stack around the phantom."""
    first = CENTRE - (np.multiply(SHAPE, SPACING)[::-1] / 2) @ plane
    return first + np.outer(depths, np.cross(*plane) if towards is None else towards)


def phantom(plane, positions):
    """Sample a blob at each landmark, by the equation of PS3.3 C.7.6.2.1.1."""
    rows, columns = np.indices(SHAPE)[..., np.newaxis]
    offsets = columns * SPACING[1] * plane[0] + rows * SPACING[0] * plane[1]
    return blobs(positions[:, np.newaxis, np.newaxis] + offsets)


def blobs(places):
    distances = np.linalg.norm(places[..., np.newaxis, :] - LANDMARKS, axis=-1)
    return (1000 * np.exp(-((distances / 5) ** 2)).sum(axis=-1)).round().astype(np.uint16)


def landmark_error(volume):
    """Return how far, in its own voxels, a SimpleITK image has the worst landmark."""
    import SimpleITK as sitk

    values = sitk.GetArrayFromImage(volume).astype(float)
    values = values.sum(axis=3) if values.ndim == 4 else values
    values, indices = values - values.min(), np.moveaxis(np.indices(values.shape)[::-1], 0, -1)
    errors = []
    for landmark in LANDMARKS:
        expected = volume.TransformPhysicalPointToContinuousIndex(landmark.tolist())
        is_near = np.linalg.norm((indices - expected) * volume.GetSpacing(), axis=-1) < 13
        if not values[is_near].max(initial=0) > 0.3 * values.max():
            return np.inf
        errors.append(np.average(indices[is_near], 0, values[is_near]) - expected)
    return np.abs(errors).max()


def decimals(values):
    return [f"{each:.8g}" for each in np.ravel(values)]


def item(**attributes):
    import pydicom

    (dataset := pydicom.Dataset()).update(attributes)
    return dataset


def save_dicom(path, pixels, photometric="MONOCHROME2", syntax=None, **attributes):
    """An attribute of None is left out."""
    import pydicom

    attributes = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": pydicom.uid.CTImageStorage,
        "Modality": "CT",
        "PatientName": PATIENT,
        "PatientID": PATIENT_ID,
        "StudyInstanceUID": STUDY,
        "SeriesInstanceUID": f"{STUDY}.{attributes.get('SeriesNumber', 1)}",
        "SeriesNumber": 1,
        "FrameOfReferenceUID": FRAME_OF_REFERENCE,
        "PixelSpacing": list(SPACING),
    } | attributes
    dataset = item(**{name: value for name, value in attributes.items() if value is not None})
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def save_series(folder, plane=AXIAL, positions=None, voxels=None, prefix="IM", **attributes):
    """Write a file for each slice, with no suffix, and with names and numbers out of order."""
    positions = corners(plane) if positions is None else positions
    voxels = phantom(plane, positions) if voxels is None else voxels
    for number, index in enumerate(np.random.default_rng(0).permutation(len(positions))):
        place = {
            "ImagePositionPatient": decimals(positions[index]),
            "ImageOrientationPatient": decimals(plane),
            "InstanceNumber": number + 1,
        }
        save_dicom(Path(folder) / f"{prefix}{number}", voxels[index], **place | attributes)


def run(program, *arguments):
    """Run another project's program, and return all that it prints."""
    if not shutil.which(program):
        stop = pytest.fail if os.environ.get("SPARSEFUSE_REQUIRE_DATA") else pytest.skip
        stop(f"needs {program}; Debian has it in dcm2niix, dcmtk or dicom3tools")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")
