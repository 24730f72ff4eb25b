"""DICOM and NIfTI, behind the `medical` extra. Only voxels and geometry are kept."""

import gzip
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

from sparsefuse._extras import require
from sparsefuse.io._files import FilePath, reading, replacing
from sparsefuse.io._folders import is_dicom, is_nifti, natural_order
from sparsefuse.io._picture import require_within

require("nibabel", "medical")
require("pydicom", "medical")

import nibabel  # noqa: E402
import pydicom  # noqa: E402

_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_RGB = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])


class Volume(NamedTuple):
    voxels: NDArray[Any]
    """Of shape (n_times, n_slices, height, width), and 3 more for colour."""
    affine: NDArray[np.float64]
    """From (column, row, slice) to millimetres, RAS."""
    space_code: int = 1
    seconds_per_frame: float = 1.0
    is_functional: bool | None = None
    """Whether it is PET or SPECT, if the file says."""
    frame_of_reference: str | None = None


def read_volume(path: FilePath, max_pixels: int | None) -> Volume:
    """Read a NIfTI file, a DICOM file, or a folder with one DICOM series."""
    warnings.filterwarnings("ignore", module="pydicom")  # They may quote identifiers.
    with reading(path):
        if is_nifti(path):
            return _read_nifti(path, max_pixels)
        files = (
            sorted(Path(path).iterdir(), key=natural_order) if Path(path).is_dir() else [Path(path)]
        )
        if not (files := [file for file in files if is_dicom(file) and file.name != "DICOMDIR"]):
            Path(path).stat()
            raise ValueError("it is neither NIfTI nor DICOM")
        return _read_dicom(files, max_pixels)


def read_slice(path: FilePath, max_pixels: int | None) -> NDArray[Any]:
    voxels = read_volume(path, max_pixels).voxels
    if voxels.shape[:2] != (1, 1):
        raise ValueError(f"{path} is a volume, which only `fuse -o FILE.nii.gz` takes")
    return voxels[0, 0]


def write_nifti(path: FilePath, voxels: NDArray[Any], like: Volume) -> None:
    if voxels.ndim == 5:
        voxels = recfunctions.unstructured_to_structured(voxels, _RGB)
    image = nibabel.Nifti1Image((voxels if len(voxels) > 1 else voxels[0]).T, like.affine)
    image.set_sform(like.affine, like.space_code)
    image.set_qform(like.affine, like.space_code)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = like.seconds_per_frame
    with replacing(path) as file:
        encoded = image.to_bytes()
        file.write(
            gzip.compress(encoded, 1, mtime=0) if str(path).lower().endswith(".gz") else encoded
        )


def _read_nifti(path: FilePath, max_pixels: int | None) -> Volume:
    image: Any = nibabel.load(path)
    require_within(math.prod(image.shape), max_pixels)
    if math.prod(image.shape[4:]) > 1:
        raise ValueError(f"it has more than four dimensions: {image.shape}")
    voxels = np.asarray(image.dataobj).reshape((*image.shape, 1, 1, 1)[:4], order="F").T
    if voxels.dtype.names:
        voxels = recfunctions.structured_to_unstructured(voxels)[..., :3]
    elif voxels.dtype.kind == "f":
        voxels = voxels.astype(np.float32)
    header = image.header
    millimetres = {"meter": 1e3, "micron": 1e-3}.get(header.get_xyzt_units()[0], 1)
    seconds = header["pixdim"][4] * {"msec": 1e-3, "usec": 1e-6}.get(header.get_xyzt_units()[1], 1)
    code = int(header["sform_code"] or header["qform_code"] or 1)
    return Volume(voxels, np.diag([millimetres] * 3 + [1]) @ image.affine, code, float(seconds))


def _read_dicom(files: list[Path], max_pixels: int | None) -> Volume:
    datasets = [
        each for file in files if "Rows" in (each := pydicom.dcmread(file, defer_size="64 KB"))
    ]
    if len(series := {each.get("SeriesInstanceUID") for each in datasets}) != 1:
        raise ValueError(f"it holds {len(series)} series of images; give a folder with one")
    frames = [(each, i) for each in datasets for i in range(int(each.get("NumberOfFrames") or 1))]
    first = datasets[0]
    require_within(sum(each.Rows * each.Columns for each, _ in frames), max_pixels)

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
    return Volume(
        voxels[np.newaxis],
        _LPS_TO_RAS @ affine,
        is_functional=first.Modality in ("PT", "NM") if first.get("Modality") else None,
        frame_of_reference=first.get("FrameOfReferenceUID"),
    )
