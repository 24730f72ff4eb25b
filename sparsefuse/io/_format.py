"""What a file format is, and every format by its suffix."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sparsefuse._errors import OptionError
from sparsefuse._registry import Registry
from sparsefuse.image import Image, Raster
from sparsefuse.io._scratch import Scratch

MAX_PIXELS = 300_000_000
_MAX_PIXELS_IN_PIECES = 10**11
_HEADER_BYTES = 256
RAW_SUFFIXES = "dng cr2 cr3 crw nef nrw arw sr2 srf raf orf rw2 rwl pef srw 3fr fff iiq mrw erf"

FORMATS = Registry(
    "sparsefuse.formats",
    {
        suffix: f"sparsefuse.io.formats.{place}"
        for place, suffixes in {
            "_png:Png": "png",
            "_jpeg:Jpeg": "jpg jpeg jfif",
            "_tiff:Tiff": "tif tiff",
            "_tiff:OmeTiff": "ome.tif ome.tiff",
            "_plain:Bmp": "bmp",
            "_plain:Webp": "webp",
            "_plain:Gif": "gif",
            "_plain:Pnm": "pnm pgm ppm",
            "_plain:Pbm": "pbm",
            "_nifti:Nifti": "nii",
            "_nifti:CompressedNifti": "nii.gz",
            "_dicom:Dicom": "dcm",
            "_itk:Nrrd": "nrrd",
            "_itk:DetachedNrrd": "nhdr",
            "_itk:MetaImage": "mha",
            "_itk:DetachedMetaImage": "mhd",
            "_czi:Czi": "czi",
            "_heif:Avif": "avif",
            "_heif:Heic": "heic heif hif",
            "_raw:Raw": RAW_SUFFIXES,
        }.items()
        for suffix in suffixes.split()
    },
    spelling=lambda suffix: suffix.lower().lstrip("."),
)


class Limits(NamedTuple):
    """What a reader may take."""

    max_pixels: int | None = None
    scratch: Scratch | None = None
    """With it, a reader may return pixels that are still in their file."""
    lead: Path | None = None
    """The first file of its kind in the stack. RAW frames are all developed as that one is."""
    reads_sets: bool = False
    """Whether a file of one plane stands for the whole set of files that it describes."""

    def check(self, n_pixels: int, default: int = MAX_PIXELS) -> None:
        """Refuse too large a file. Call it from the header, before decoding."""
        if n_pixels > (limit := self.max_pixels or default):
            raise ValueError(
                f"it has {n_pixels:,} pixels, over the limit of {limit:,}; "
                "if you trust it, raise max_pixels (--max-pixels, when fusing)"
            )

    def check_total(self, n_pixels: int) -> None:
        """As `check`, for a reader that holds only a plane or less at a time if it can `keep`."""
        self.check(n_pixels, _MAX_PIXELS_IN_PIECES if self.scratch else MAX_PIXELS)

    def keep(self, pixels: Raster) -> Raster:
        return self.scratch.keep(pixels) if self.scratch else pixels


class Format:
    """A kind of file. A subclass has `read`, `write` or both, and says what the file can hold."""

    signature: bytes | None = None
    """A regular expression for a file's first bytes. With one, a misnamed file is still read."""
    dtypes: Sequence[DTypeLike] = ()
    """From shallow to deep; any, if none is listed. Results are scaled to fit."""
    holds_alpha = True
    holds_georeferencing = False
    holds_positions = False
    """Whether it has `write_positions`."""
    holds_profile = True
    """If not, colours are converted to sRGB."""
    outer_axes = ""
    """Those of T, Z and C that it can hold. With Z, sources are fused as volumes."""
    max_side = 2**31
    writes_in_pieces = False
    writes_folders = False
    """Whether it has `write_folder`, which then takes any image of several slices."""

    def read(self, path: Path, limits: Limits) -> Iterable[Image]:
        """Yield each image in the file, upright."""
        raise ValueError("that format can only be written")

    def write(self, file: IO[bytes], image: Image) -> None:
        raise NotImplementedError

    def admit(self, image: Image) -> None:
        """Refuse, before any work, a result with this image's geometry and metadata."""

    def write_folder(self, folder: Path, image: Image) -> None:
        raise NotImplementedError

    def write_positions(self, file: IO[bytes], images: Sequence[Image]) -> None:
        """Write a microscope's several fields of view."""
        raise NotImplementedError

    def stack_files(self, path: Path) -> frozenset[Path]:
        """If the header shows a stack rather than a frame, return the files that hold it."""
        return frozenset()

    def storable_dtype(self, dtype: np.dtype[Any], has_colour: bool) -> np.dtype[Any]:
        """Return the dtype nearest to `dtype` that it holds."""
        held = [np.dtype(each) for each in self.dtypes or [dtype]]
        if dtype in held:
            return dtype
        return next((each for each in held if each.itemsize >= dtype.itemsize), held[-1])


def suffix_of(path: Path) -> str:
    """Return the end of the name that stands for a format, without its dot; or nothing."""
    parts = path.name.lower().split(".")[1:]
    return next((x for n in (2, 1) if (x := ".".join(parts[-n:])) in FORMATS), "")


def format_to_read(path: Path) -> Format:
    """A file's content counts for more than its name. A folder is a DICOM series."""
    if path.is_dir():
        return FORMATS["dcm"]()
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        raise ValueError("it is empty")
    named = [suffix] if (suffix := suffix_of(path)) else []
    if named and not FORMATS[suffix].signature:
        return FORMATS[suffix]()
    for kind in map(FORMATS.__getitem__, itertools.chain(named, FORMATS)):
        if kind.signature and re.match(kind.signature, header, re.DOTALL):
            return kind()
    raise ValueError(f"it is not an image in a format that sparsefuse reads ({', '.join(FORMATS)})")


def format_to_write(path: Path) -> Format:
    def can_write(suffix: str) -> bool:
        return bool(suffix) and FORMATS[suffix].write is not Format.write

    if not can_write(suffix := suffix_of(path)):
        names = ", ".join(f".{each}" for each in filter(can_write, FORMATS))
        raise OptionError(f"cannot write {path}: its name must end in {names}")
    return FORMATS[suffix]()
