"""DICOM, behind the `medical` extra. Only voxels and geometry are kept."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata
from sparsefuse.io._folders import dicom_files
from sparsefuse.io._format import Format, Limits

_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


class Dicom(Format):
    """A file, or a folder with one series."""

    signature = b".{128}DICM"

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        require("pydicom", "medical")
        yield _series(list(dicom_files(path)) if path.is_dir() else [path], limits)


def _series(files: list[Path], limits: Limits) -> Image:
    import pydicom

    datasets = [
        each for file in files if "Rows" in (each := pydicom.dcmread(file, defer_size="64 KB"))
    ]
    if len(series := {each.get("SeriesInstanceUID") for each in datasets}) != 1:
        raise ValueError(f"it holds {len(series)} series of images; give a folder with one")
    frames = [(each, i) for each in datasets for i in range(int(each.get("NumberOfFrames") or 1))]
    first = datasets[0]
    limits.check(sum(each.Rows * each.Columns for each, _ in frames))

    def attribute(frame: tuple[Any, int], name: str, default: Any) -> Any:
        """Enhanced files keep a frame's attributes in functional groups."""
        dataset, index = frame
        groups = [
            *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
            *dataset.get("SharedFunctionalGroupsSequence", []),
        ]
        items = (
            entry.value[0]
            for group in groups
            for entry in group
            if entry.VR == "SQ" and entry.value
        )
        found = (item.get(name) for item in (*items, dataset))
        return next((np.array(value, float) for value in found if value is not None), default)

    across, down = attribute(frames[0], "ImageOrientationPatient", np.eye(3)[:2]).reshape(2, 3)
    row_spacing, column_spacing = attribute(frames[0], "PixelSpacing", (1, 1))
    normal = np.cross(across, down)
    thickness = attribute(frames[0], "SpacingBetweenSlices", None) or attribute(
        frames[0], "SliceThickness", 1
    )
    step = normal * (thickness or 1)
    positions = np.array(
        [attribute(frame, "ImagePositionPatient", np.zeros(3)) for frame in frames]
    )
    if len(datasets) > 1 or np.ptp(positions, axis=0).any():
        order = np.argsort(positions @ normal, kind="stable")
        frames, steps = [frames[index] for index in order], np.diff(positions[order], axis=0)
        positions, step = positions[order], steps.mean(axis=0)
        if not np.linalg.norm(steps - step, axis=1).max() < 0.1 * np.linalg.norm(step):
            raise ValueError("its slices are not evenly spaced: some are missing or repeated")
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * column_spacing, down * row_spacing, step, positions[0]])

    slices = []
    for dataset, index in frames:
        stored = pydicom.pixels.pixel_array(str(dataset.filename), index=index)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            stored = pydicom.pixels.apply_color_lut(stored, dataset)
        if (
            is_padding := stored == dataset.get("PixelPaddingValue")
        ).any() and not is_padding.all():
            stored = np.where(is_padding, stored[~is_padding].min(), stored)
        slope, intercept = (
            attribute((dataset, index), *each)
            for each in (("RescaleSlope", 1), ("RescaleIntercept", 0))
        )
        slices.append(
            stored
            if (slope, intercept) == (1, 0)
            else (stored * slope + intercept).astype(np.float32)
        )
    voxels = np.array(slices)
    if first.PhotometricInterpretation == "MONOCHROME1":
        voxels = voxels.max() - voxels + voxels.min()
    is_grey = first.PhotometricInterpretation.startswith("MONOCHROME")
    axes, roles = ("TZYX", "L") if is_grey else ("TZYXS", "RGB")
    metadata = Metadata(
        modality=first.get("Modality"), frame_of_reference=first.get("FrameOfReferenceUID")
    )
    return Image(voxels[np.newaxis], axes, roles, affine=_LPS_TO_RAS @ affine, metadata=metadata)
