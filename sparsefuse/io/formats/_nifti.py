"""NIfTI, behind the `medical` extra. Only voxels and geometry are kept."""

import gzip
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import recfunctions

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata
from sparsefuse.io._format import Format, Limits

_RGB = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])


class Nifti(Format):
    holds_alpha = False
    outer_axes = "TZ"
    max_side = 2**15 - 1

    def __init__(self) -> None:
        require("nibabel", "medical")

    def storable_dtype(self, dtype: np.dtype[Any], has_colour: bool) -> np.dtype[Any]:
        return np.dtype(np.uint8) if has_colour else dtype

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        import nibabel

        image: Any = nibabel.load(path)
        limits.check(math.prod(image.shape))
        if math.prod(image.shape[4:]) > 1:
            raise ValueError(f"it has more than four dimensions: {image.shape}")
        voxels = np.asarray(image.dataobj).reshape((*image.shape, 1, 1, 1)[:4], order="F").T
        axes, roles = ("TZYXS", "RGB") if voxels.dtype.names else ("TZYX", "L")
        if voxels.dtype.names:
            voxels = recfunctions.structured_to_unstructured(voxels)[..., :3]
        elif voxels.dtype.kind == "f":
            voxels = voxels.astype(np.float32)
        header = image.header
        length, time = header.get_xyzt_units()
        affine = np.diag([{"meter": 1e3, "micron": 1e-3}.get(length, 1)] * 3 + [1]) @ image.affine
        metadata = Metadata(
            space_code=int(header["sform_code"] or header["qform_code"] or 1),
            seconds_per_frame=float(
                header["pixdim"][4] * {"msec": 1e-3, "usec": 1e-6}.get(time, 1)
            ),
        )
        yield Image(voxels, axes, roles, affine=affine, metadata=metadata)

    def write(self, file: IO[bytes], image: Image) -> None:
        import nibabel

        voxels = image.to_array()
        if image.has_colour:
            voxels = recfunctions.unstructured_to_structured(voxels, _RGB)
        volume = nibabel.Nifti1Image(
            (voxels if len(voxels) > 1 else voxels[0]).T, image.affine, dtype=voxels.dtype
        )
        volume.set_sform(image.affine, image.metadata.space_code)
        volume.set_qform(image.affine, image.metadata.space_code)
        volume.header.set_xyzt_units("mm", "sec")
        volume.header["pixdim"][4] = image.metadata.seconds_per_frame
        file.write(self.encoded(volume.to_bytes()))

    def encoded(self, content: bytes) -> bytes:
        return content


class CompressedNifti(Nifti):
    def encoded(self, content: bytes) -> bytes:
        return gzip.compress(content, 1, mtime=0)
