"""PET values against SUV worked out by hand."""

import logging
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefuse as sf
from tests.scans import item, save_dicom

pydicom = pytest.importorskip("pydicom")
# 70 kg and 280 MBq, of which half is left at the scan: 2000 Bq/ml is an SUV of 1.
DRUG = {
    "RadionuclideTotalDose": 280e6,
    "RadionuclideHalfLife": 3600,
    "RadiopharmaceuticalStartTime": "090000",
}
TAGS = {
    "Modality": "PT",
    "Units": "BQML",
    "CorrectedImage": ["DECY", "ATTN"],
    "DecayCorrection": "START",
    "PatientWeight": 70,
    "SeriesDate": "20240301",
    "SeriesTime": "100000",
    "AcquisitionDate": "20240301",
    "AcquisitionTime": "101000",
    "RescaleSlope": 2,
    "RescaleIntercept": 0,
    "WindowCenter": 2000,
    "WindowWidth": 4000,
}
PHILIPS, GE = (0x7053, "Philips PET Private Group"), (0x0009, "GEMS_PETD_01")


def pet(folder, changes, private=None):
    drug = DRUG | {name: x for name, x in changes.items() if name.startswith("Radio")}
    tags = TAGS | {name: x for name, x in changes.items() if name not in drug}
    pixels, path = np.full((2, 2), 1000, np.uint16), folder / "pet.dcm"
    save_dicom(path, pixels, RadiopharmaceuticalInformationSequence=[item(**drug)], **tags)
    if private:
        dataset = pydicom.dcmread(path)
        dataset.private_block(*private[0], create=True).add_new(*private[1:])
        dataset.save_as(path)
    return sf.open_images(path)[0]


# Over a frame of one half-life the mean activity is 1 / (2 ln 2) of the first, which it is
# 3600 log2(2 ln 2) = 1696.4 s in.
HOUR_LONG = {"ActualFrameDuration": 3_600_000}
CASES = {
    "from the series' start": ({}, None, 1),
    "from the injection": ({"DecayCorrection": "ADMIN"}, None, 0.5),
    "not corrected": (
        {"DecayCorrection": "NONE", "AcquisitionTime": "100000", **HOUR_LONG},
        None,
        2 * np.log(2),
    ),
    "over midnight": ({"RadiopharmaceuticalStartTime": "233000", "SeriesTime": "003000"}, None, 1),
    "a shifted date": ({"RadiopharmaceuticalStartDateTime": "20240302090000"}, None, 1),
    "days later": (
        {"RadiopharmaceuticalStartDateTime": "20240226100000", "RadionuclideHalfLife": 2 * 86400},
        None,
        2,
    ),
    "reprocessed": ({"SeriesTime": "150000", "AcquisitionTime": "100000"}, None, 1),
    "reprocessed, a later bed": (
        {"SeriesTime": "150000", "FrameReferenceTime": 600_000 + 1_696_400, **HOUR_LONG},
        None,
        1,
    ),
    "reprocessed by GE": ({"SeriesTime": "150000"}, (GE, 0x0D, "DT", "20240301100000.00"), 1),
    "Philips' SUV factor": ({"Units": "CNTS"}, (PHILIPS, 0x00, "DS", 0.002), 4),
    "Philips' Bq/ml factor": ({"Units": "CNTS"}, (PHILIPS, 0x09, "DS", 3), 3),
}


@pytest.mark.parametrize("case", CASES)
def test_suv(tmp_path, case):
    changes, private, expected = CASES[case]
    image = pet(tmp_path, changes, private)
    assert image.metadata.unit == "SUV"
    assert_allclose(image.pixels, expected, rtol=1e-4)
    assert_allclose(image.metadata.window, (0, 2 * expected), rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "unit", "cause"),
    [
        ({"PatientWeight": None}, "Bq/ml", "weight"),
        ({"RadionuclideTotalDose": 280}, "Bq/ml", "dose"),
        ({"CorrectedImage": "DECY"}, "Bq/ml", "attenuation"),
        ({"RadiopharmaceuticalStartTime": ""}, "Bq/ml", "time of the injection"),
        ({"RadiopharmaceuticalStartTime": "140000"}, "Bq/ml", "do not fit"),
        ({"RadionuclideHalfLife": 282_000}, "Bq/ml", "do not fit"),  # Zirconium needs a date.
        ({"Units": "CNTS"}, "counts", "not stated"),
        ({"Units": "GML", "SUVType": "LBM"}, "SUVlbm", "another measure"),
    ],
)
def test_without_the_tags_the_unit_is_kept(tmp_path, caplog, changes, unit, cause):
    caplog.set_level(logging.INFO, "sparsefuse")
    image = pet(tmp_path, changes)
    assert image.metadata.unit == unit and cause in caplog.text
    assert_allclose(image.pixels, 2000)


def test_ibsis_suv_is_recovered_from_activity(shared, tmp_path):
    """IBSI's files hold SUV, beside the scanner's tags, whose injection date is a day out."""
    folder = shared / "data/volumes/STS_002/PET"
    left = 433_344_096 * 0.5 ** ((66 * 60 + 59) / 6588)  # From 13:51:00 to 14:57:59
    for path in folder.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.Units, dataset.DecayCorrection = "BQML", "START"
        dataset.RescaleSlope = f"{dataset.RescaleSlope * left / 99_000:.9g}"
        dataset.save_as(tmp_path / Path(path).name)
    (given,), (computed,) = sf.open_images(folder), sf.open_images(tmp_path)
    assert given.metadata.unit == computed.metadata.unit == "SUV"
    assert_allclose(computed.pixels, given.pixels, rtol=1e-5)
