"""Writing a result as a derived series in its reference's study.

The class is Secondary Capture, with the Frame of Reference and Image Plane modules that place it.
A CT's or PET's own class would invite measuring values that are no longer HU or SUV.
"""

import copy
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image
from sparsefuse.image._image import DicomOrigin
from sparsefuse.io._volumes import LPS_TO_RAS, planes_of, value_range
from sparsefuse.io.dicom._frames import Frame

_REQUIRED = """PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime
    AccessionNumber ReferringPhysicianName"""
_OPTIONAL = """IssuerOfPatientID PatientAge StudyDescription StudyInstanceUID PatientIdentityRemoved
    DeidentificationMethod DeidentificationMethodCodeSequence LossyImageCompression
    BurnedInAnnotation PatientPosition Laterality"""
_FIRST_SERIES_NUMBER = 9000  # After the scanner's own


def origin_of(frame: Frame, files: Sequence[Path]) -> DicomOrigin:
    import pydicom

    kept = pydicom.Dataset()
    kept.SpecificCharacterSet = "ISO_IR 192"
    for name in *_REQUIRED.split(), *_OPTIONAL.split():
        value = frame.get(name)
        if value is not None or name in _REQUIRED.split():
            # As text, lest a name keep the bytes of the source's character set.
            is_name = isinstance(value, pydicom.valuerep.PersonName)
            setattr(kept, name, str(value) if is_name else copy.deepcopy(value))
    for item in kept.get("DeidentificationMethodCodeSequence", []):
        item.decode()
    if kept.get("PatientIdentityRemoved") == "YES":  # That obliges a method, which many lack.
        kept.setdefault("DeidentificationMethod", "As in the source")
    kept.StudyID = str(frame.get("StudyID", ""))[:16]  # Anonymisers overfill it.
    kept.SeriesNumber = _FIRST_SERIES_NUMBER + int(frame.number("SeriesNumber")) % 1000
    return DicomOrigin(kept, frame.get("SeriesInstanceUID"), frame.is_placed, frozenset(files))


def derived(image: Image) -> Iterator[Any]:
    """Yield a dataset for each slice. It is the same object each time, so save it at once."""
    from pydicom.uid import generate_uid

    dataset, n_times = _shared(image), image.length("T")
    slope, intercept = _add_scale(dataset, image)
    places = np.ndindex(n_times, image.length("Z"))
    for number, ((time, z), pixels) in enumerate(zip(places, planes_of(image), strict=True), 1):
        if "RescaleSlope" in dataset:
            scaled = (pixels.astype(float) - intercept) / slope
            pixels = np.nan_to_num(scaled).clip(0, 2**16 - 1).round().astype(np.uint16)
        kind = "RGB" if image.has_colour else "MONOCHROME2"
        dataset.set_pixel_data(pixels, kind, 8 * pixels.itemsize, generate_instance_uid=False)
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(None), number
        if image.affine is not None and "FrameOfReferenceUID" in dataset:
            dataset.ImagePositionPatient = _decimals((LPS_TO_RAS @ image.affine)[:3] @ (0, 0, z, 1))
        if n_times > 1:
            dataset.NumberOfTemporalPositions = n_times
            dataset.TemporalPositionIdentifier = dataset.AcquisitionNumber = time + 1
            dataset.TemporalResolution = _decimals([1000 * image.metadata.seconds_per_frame])
        yield dataset


def _shared(image: Image) -> Any:
    from importlib.metadata import version

    from pydicom import Dataset, uid

    origin, now = image.metadata.dicom, datetime.datetime.now()
    assert origin
    dataset = copy.deepcopy(origin.tags)
    dataset.update(
        {
            "SOPClassUID": uid.SecondaryCaptureImageStorage,
            "StudyInstanceUID": dataset.get("StudyInstanceUID") or uid.generate_uid(None),
            "SeriesInstanceUID": uid.generate_uid(None),
            "Modality": "OT",
            "ImageType": ["DERIVED", "SECONDARY"],
            "ConversionType": "WSD",
            "SeriesDescription": "Fused, not for diagnosis",
            "DerivationDescription": "Image fusion. The values are not HU, SUV or any other unit.",
            "Manufacturer": "sparsefuse",
            "SoftwareVersions": version("sparsefuse"),
            "PatientOrientation": None,
            "Laterality": dataset.get("Laterality"),
            **dict.fromkeys(["SeriesDate", "ContentDate"], f"{now:%Y%m%d}"),
            **dict.fromkeys(["SeriesTime", "ContentTime"], f"{now:%H%M%S}"),
        }
    )
    if origin.series:
        dataset.RelatedSeriesSequence = [related := Dataset()]
        related.StudyInstanceUID, related.SeriesInstanceUID = (
            dataset.StudyInstanceUID,
            origin.series,
        )
        related.PurposeOfReferenceCodeSequence = []
    if image.affine is not None and origin.is_placed:
        dataset.FrameOfReferenceUID = image.metadata.frame_of_reference or uid.generate_uid(None)
        _add_plane(dataset, (LPS_TO_RAS @ image.affine)[:3, :3].T)
    return dataset


def _add_plane(dataset: Any, steps: NDArray[np.float64]) -> None:
    """A gantry's tilt needs no more, since each slice has a position of its own."""
    spacing = np.linalg.norm(steps[:2], axis=1)
    across, down = steps[:2] / spacing[:, np.newaxis]
    if abs(across @ down) > 1e-3:
        raise ValueError("its rows and columns are not perpendicular, which DICOM needs")
    dataset.PositionReferenceIndicator = None
    dataset.ImageOrientationPatient = _decimals([*across, *down])
    dataset.PixelSpacing = _decimals(spacing[::-1])
    thickness = _decimals([abs(steps[2] @ np.cross(across, down))])
    dataset.SliceThickness = dataset.SpacingBetweenSlices = thickness


def _add_scale(dataset: Any, image: Image) -> tuple[float, float]:
    """Grey gets a window and, unless it is of 8 or 16 bits, one rescale for all slices."""
    if image.has_colour:
        return 1, 0
    low, high = value_range(image)
    span = high - low or 1
    dataset.WindowCenter, dataset.WindowWidth = _decimals([low + span / 2, span])
    if span < 256:  # The default function is for whole numbers, and has no width under 1.
        dataset.VOILUTFunction = "LINEAR_EXACT"
    if image.dtype in (np.uint8, np.uint16, np.int16):
        return 1, 0
    dataset.RescaleSlope, dataset.RescaleIntercept = _decimals([span / (2**16 - 1), low])
    dataset.RescaleType = "US"  # Unspecified
    return float(dataset.RescaleSlope), float(dataset.RescaleIntercept)


def _decimals(values: Any) -> list[str]:
    """A decimal string has at most 16 characters."""
    return [f"{each + 0.0:.9g}" for each in values]
