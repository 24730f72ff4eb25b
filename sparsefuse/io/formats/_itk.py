"""NRRD and MetaImage, behind the `medical` extra. Only voxels and geometry are kept.

SimpleITK reads them. It writes only to a path, and from a whole copy, so we write the headers.
"""

import itertools
import math
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata
from sparsefuse.io._format import Limits
from sparsefuse.io._volumes import LPS_TO_RAS, VolumeFormat, gzipped, write_voxels

_TYPES = {
    "i1": ("int8", "MET_CHAR"),
    "u1": ("uint8", "MET_UCHAR"),
    "i2": ("int16", "MET_SHORT"),
    "u2": ("uint16", "MET_USHORT"),
    "i4": ("int32", "MET_INT"),
    "u4": ("uint32", "MET_UINT"),
    "f4": ("float", "MET_FLOAT"),
    "f8": ("double", "MET_DOUBLE"),
}


class _Itk(VolumeFormat):
    def __init__(self) -> None:
        require("SimpleITK", "medical")

    def storable_dtype(self, dtype: np.dtype[Any], has_colour: bool) -> np.dtype[Any]:
        is_held = dtype.str[1:] in _TYPES
        return super().storable_dtype(dtype if is_held else np.dtype(np.float32), has_colour)


class DetachedNrrd(_Itk):
    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        with path.open("rb") as file:
            header = b"".join(itertools.takewhile(lambda line: line not in (b"\n", b"\r\n"), file))
        _require_beside(path, re.findall(rb"(?i)[\r\n]data ?file: ([^\r\n]*)", header))
        is_series = re.search(rb"(?im)^kinds: .*\b(list|time)\b", header)
        yield _read(path, "NrrdImageIO", limits, bool(is_series))


class Nrrd(DetachedNrrd):
    def write(self, file: IO[bytes], image: Image) -> None:
        sizes, steps, origin = _grid(image)
        is_rgb, vectors = image.has_colour, [f"({_joined(each, ',')})" for each in steps]
        fields = {
            "type": _TYPES[image.dtype.str[1:]][0],
            "dimension": len(sizes) + is_rgb,
            **({"space": "left-posterior-superior"} if len(sizes) == 3 else {"space dimension": 4}),
            "sizes": _joined([3] * is_rgb + sizes),
            "space directions": _joined(["none"] * is_rgb + vectors),
            "kinds": _joined(["RGB-color"] * is_rgb + ["domain"] * len(sizes)),
            "endian": "little",
            "encoding": "gzip",
            "space origin": f"({_joined(origin, ',')})",
        }
        lines = "NRRD0004", *(f"{name}: {value}" for name, value in fields.items()), "\n"
        file.write("\n".join(lines).encode())
        with gzipped(file) as stream:
            write_voxels(stream, image)


class DetachedMetaImage(_Itk):
    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        # Only that field marks the header's end, so all of the file is searched.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            names = re.findall(rb"ElementDataFile[^=:]*[=:\s]+([^\n]*)", text)
        _require_beside(path, (x for x in names if x.strip() not in (b"LOCAL", b"Local", b"local")))
        yield _read(path, "MetaImageIO", limits)


class MetaImage(DetachedMetaImage):
    def write(self, file: IO[bytes], image: Image) -> None:
        sizes, steps, origin = _grid(image)
        spacing = np.linalg.norm(steps, axis=1)
        fields = {
            "ObjectType": "Image",
            "NDims": len(sizes),
            "BinaryData": True,
            "BinaryDataByteOrderMSB": False,
            "TransformMatrix": _joined((steps / spacing[:, np.newaxis]).flat),
            "Offset": _joined(origin),
            "ElementSpacing": _joined(spacing),
            "DimSize": _joined(sizes),
            "ElementNumberOfChannels": len(image.roles),
            "ElementType": _TYPES[image.dtype.str[1:]][1],
            "ElementDataFile": "LOCAL",
        }
        file.write("".join(f"{name} = {value}\n" for name, value in fields.items()).encode())
        write_voxels(file, image)


def _require_beside(header: Path, names: Iterable[bytes]) -> None:
    """A header from someone else could otherwise copy any of the user's files into a result."""
    for name in (os.fsdecode(each.strip()) for each in names):
        if name.startswith("LIST") or "%" in name:
            raise ValueError("its voxels are in a list of files; save it as one .nrrd or .mha file")
        data = (header.parent / name).resolve()
        if not data.is_relative_to(header.parent.resolve()):
            raise ValueError("its header names a data file outside its own folder")
        if not data.is_file():
            raise ValueError("the data file that its header names is missing")


def _read(path: Path, kind: str, limits: Limits, is_series: bool = False) -> Image:
    """ITK gives a NRRD's list of volumes, as Slicer writes sequences, as each voxel's samples."""
    import SimpleITK as sitk

    reader: Any = sitk.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path.absolute()))
    try:
        reader.ReadImageInformation()
        n_axes, n_samples = reader.GetDimension(), reader.GetNumberOfComponents()
        limits.check(math.prod(reader.GetSize()) * (n_samples if n_samples > 4 else 1))
        if n_axes > 4:
            raise ValueError("it has more than four dimensions")
        volume = reader.Execute()
    except RuntimeError:  # ITK's message may quote the header.
        raise ValueError("it seems damaged, or cut off") from None
    sizes = (*volume.GetSize(), 1, 1, 1)[3::-1]
    voxels = sitk.GetArrayFromImage(volume).reshape(*sizes, n_samples)
    is_colour = n_samples in (3, 4) and voxels.dtype == np.uint8 and not is_series
    if voxels.dtype.kind == "c" or not (n_samples == 1 or is_colour or (is_series and n_axes < 4)):
        raise ValueError("its voxels are vectors, neither grey nor 8-bit colour")
    voxels = voxels[..., :3] if is_colour else np.moveaxis(voxels, 4, 0).reshape(-1, *sizes[1:])
    if voxels.dtype.kind == "f":
        voxels = voxels.astype(np.float32, copy=False)
    affine, n = np.eye(4), min(n_axes, 3)
    steps = np.reshape(volume.GetDirection(), (n_axes, n_axes)) * volume.GetSpacing()
    affine[:n, :n], affine[:n, 3] = steps[:n, :n], volume.GetOrigin()[:n]
    metadata = Metadata(seconds_per_frame=volume.GetSpacing()[3] if n_axes == 4 else 1.0)
    axes, roles = ("TZYXS", "RGB") if is_colour else ("TZYX", "L")
    return Image(voxels, axes, roles, affine=LPS_TO_RAS @ affine, metadata=metadata)


def _grid(image: Image) -> tuple[list[int], NDArray[np.float64], list[float]]:
    """Return the sizes, each axis' step and the origin, LPS. Time is a fourth axis, as in ITK."""
    affine = LPS_TO_RAS @ (np.eye(4) if image.affine is None else image.affine)
    steps, n = np.eye(4) * (image.metadata.seconds_per_frame or 1), 3 + (image.length("T") > 1)
    steps[:3, :3] = affine[:3, :3].T
    return list(map(image.length, "XYZT"[:n])), steps[:n, :n], [*affine[:3, 3], 0][:n]


def _joined(values: Iterable[Any], separator: str = " ") -> str:
    return separator.join(map(str, values))
