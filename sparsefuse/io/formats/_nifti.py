"""NIfTI, behind the `medical` extra. Only voxels and geometry are kept."""

import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import recfunctions

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata
from sparsefuse.io._folders import stem_of
from sparsefuse.io._format import Limits
from sparsefuse.io._volumes import VolumeFormat, gzipped, unsheared, write_voxels

_logger = logging.getLogger("sparsefuse")
_RGB = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])
_STATISTICS = range(2, 25)  # Intent codes, from correlation to log10(p)
_MODALITIES = {"PET": "PT", "MRI": "MR", "SPECT": "NM"} | {x: x for x in ("CT", "MR", "PT", "NM")}
_UNITS = {x.lower(): x for x in ("HU", "SUV", "Bq/ml", "kBq/ml", "MBq/ml")} | {"bqml": "Bq/ml"}


class Nifti(VolumeFormat):
    max_side = 2**15 - 1

    def __init__(self) -> None:
        require("nibabel", "medical")

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        import nibabel

        image: Any = nibabel.load(path)
        limits.check(math.prod(image.shape))
        if math.prod(image.shape[4:]) > 1:
            raise ValueError(f"it has more than four dimensions: {image.shape}")
        is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
        voxels = np.asarray(image.dataobj, np.float32 if is_scaled else None)
        voxels = voxels.reshape((*image.shape, 1, 1, 1)[:4], order="F").T
        axes, roles = ("TZYXS", "RGB") if voxels.dtype.names else ("TZYX", "L")
        if voxels.dtype.names:
            voxels = recfunctions.structured_to_unstructured(voxels)[..., :3]
        elif voxels.dtype.kind == "f":
            voxels = voxels.astype(np.float32, copy=False)
        header = image.header
        length, time = header.get_xyzt_units()
        affine = np.diag([{"meter": 1e3, "micron": 1e-3}.get(length, 1)] * 3 + [1]) @ image.affine
        modality, unit = _from_sidecar(path.with_name(f"{stem_of(path)}.json"))
        metadata = Metadata(
            modality=modality,
            unit=unit,
            # SPM sets no intent, but names the statistic in its description.
            is_statistic=int(header["intent_code"]) in _STATISTICS
            or header["descrip"].item().startswith(b"SPM{"),
            space_code=int(header["sform_code"] or header["qform_code"] or 1),
            seconds_per_frame=float(
                header["pixdim"][4] * {"msec": 1e-3, "usec": 1e-6}.get(time, 1)
            ),
        )
        yield Image(voxels, axes, roles, affine=affine, metadata=metadata)

    def write(self, file: IO[bytes], image: Image) -> None:
        import nibabel

        # A qform cannot hold a shear, and ITK refuses one in the sform.
        image = image if image.affine is None else unsheared(image)
        header: Any = nibabel.Nifti1Header(endianness="<")
        header.set_data_dtype(_RGB if image.has_colour else image.dtype)
        header.set_data_shape([image.length(x) for x in "XYZT"[: 3 + (image.length("T") > 1)]])
        if image.affine is not None:
            header.set_sform(image.affine, image.metadata.space_code)
            header.set_qform(image.affine, image.metadata.space_code)
        header.set_xyzt_units("mm", "sec")
        header["pixdim"][4] = image.metadata.seconds_per_frame
        header.write_to(file)
        write_voxels(file, image)


class CompressedNifti(Nifti):
    def write(self, file: IO[bytes], image: Image) -> None:
        with gzipped(file) as stream:
            super().write(stream, image)


def _from_sidecar(path: Path) -> tuple[str | None, str | None]:
    """Return the modality and unit. dcm2niix states the first; in BIDS, other keys imply it."""
    if not path.is_file():
        return None, None
    try:
        fields = dict(json.loads(path.read_bytes().decode("utf-8-sig", "replace"), strict=False))
    except OSError, TypeError, ValueError, RecursionError:
        _logger.warning("Ignoring %s, which cannot be read as a JSON sidecar.", path)
        return None, None
    modality = _MODALITIES.get(str(fields.get("Modality")).upper())
    if not modality and fields.keys() & {"TracerName", "TracerRadionuclide"}:
        modality = "PT"
    if not modality and fields.keys() & {"MagneticFieldStrength", "EchoTime", "RepetitionTime"}:
        modality = "MR"
    return modality, _UNITS.get(str(fields.get("Units", "HU" if modality == "CT" else "")).lower())
