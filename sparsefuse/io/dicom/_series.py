"""Reading one series as a volume."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse.image import Image, Metadata
from sparsefuse.io._format import Limits
from sparsefuse.io._volumes import LPS_TO_RAS
from sparsefuse.io.dicom._derived import origin_of
from sparsefuse.io.dicom._frames import Frame, frames_of
from sparsefuse.io.dicom._geometry import arranged, evened
from sparsefuse.io.dicom._pixels import decoded
from sparsefuse.io.dicom._suv import pet_scale

_logger = logging.getLogger("sparsefuse")


def read_series(headers: Mapping[Path, Any], limits: Limits, name: str) -> Image:
    frames, n_pixels = [], 0
    for frame in (each for file in headers.items() for each in frames_of(*file)):
        limits.check(n_pixels := n_pixels + math.prod(frame.shape))
        frames.append(frame)
    slices, affine, samples = arranged(frames, name)
    frames, first = [x for each in slices for x in each], slices[0][0]
    if samples is not None:
        limits.check(len(slices[0]) * len(samples) * math.prod(first.shape))
    if len(slices[0]) > 1:
        _logger.info("Taking the %d images at each position of %s as time.", len(slices[0]), name)
    is_pet = first.get("Modality") == "PT" and first.get("SamplesPerPixel") == 1
    unit, factors = pet_scale(frames, name) if is_pet else (_unit(first), {})
    voxels, window = decoded(slices, factors)
    is_grey = voxels.ndim == 4
    metadata = Metadata(
        modality=first.get("Modality"),
        frame_of_reference=first.get("FrameOfReferenceUID") if first.is_placed else None,
        patient=first.get("PatientID") and str(first.get("PatientID")).strip(),
        unit=unit if is_grey else None,
        window=window if is_grey else None,
        seconds_per_frame=_interval(slices[0]),
        dicom=origin_of(first, list(headers)),
    )
    voxels = voxels if samples is None else evened(voxels, samples)
    axes, roles = ("TZYX", "L") if is_grey else ("TZYXS", "RGB")
    return Image(voxels, axes, roles, affine=LPS_TO_RAS @ affine, metadata=metadata)


def _unit(frame: Frame) -> str | None:
    if frame.get("DoseUnits") == "GY":
        return "Gy"
    # A CT's rescale is to HU unless it says otherwise (PS3.3 C.8.2.1).
    (table, *_) = frame.get("ModalityLUTSequence", [{}])
    stated = table.get("ModalityLUTType") or frame.get("RescaleType")
    return "HU" if stated == "HU" or (not stated and frame.get("Modality") == "CT") else None


def _interval(frames: Sequence[Frame]) -> float:
    """The mean, if the time points are uneven."""
    spans = np.subtract(frames[-1].clocks, frames[0].clocks)
    if (spans > 0).any():
        return float(spans[spans > 0][0] / (len(frames) - 1))
    return frames[0].number("TemporalResolution") / 1000 or 1.0
