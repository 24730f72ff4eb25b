"""Reading and writing images in any format."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse.image import Image, as_image
from sparsefuse.image._alpha import with_true_alpha, without_alpha
from sparsefuse.image._profiles import in_srgb, own_profile
from sparsefuse.io._files import FilePath, reading
from sparsefuse.io._folders import is_dicom
from sparsefuse.io._format import MAX_PIXELS, Format, Limits, format_to_read, format_to_write
from sparsefuse.io._radiometric import read_radiometric
from sparsefuse.io._receipts import saving, saving_folder
from sparsefuse.io._scratch import Scratch
from sparsefuse.io.dicom._choice import Chosen, with_series

_logger = logging.getLogger("sparsefuse")


def read_image(path: FilePath, *, max_pixels: int | None = None) -> NDArray[Any]:
    """Read one image upright, at its own depth, as (H, W) or (H, W, 3) RGB.

    If any of it is transparent, it has an alpha channel as well. A file of more than `max_pixels`,
    by default 300 million, is refused. Of a radiometric JPEG, this is the coloured preview.
    """
    return read_one(Path(path), Limits(max_pixels)).to_array()


def open_images(
    path: FilePath, *, max_pixels: int | None = None, series: str | int | Sequence[str | int] = ()
) -> list[Image]:
    """Read what a file holds, with its axes and metadata: a picture, frames or a volume.

    A radiometric JPEG gives its thermal image, and then its photograph if it has one.
    From a DICOM study's folder, `series` picks by number, modality or description.
    """
    choices = [series] if isinstance(series, str | int) else series
    sources = with_series([Path(path)], list(map(str, choices)), may_be_alone=True)
    return [image for each in sources for image in read_sources(each, Limits(max_pixels))]


def read_sources(path: Path | Chosen, limits: Limits) -> list[Image]:
    """Of a radiometric JPEG, read what the sensors gave rather than the coloured preview."""
    if isinstance(path, Chosen):
        return [path.read(limits)]
    return read_radiometric(path, limits) or read_all(path, limits)


def read_thermal_or_one(path: Path, limits: Limits) -> Image:
    """Read a file as one of several sources."""
    return (read_radiometric(path, limits) or [read_one(path, limits)])[0]


def read_one(path: Path, limits: Limits) -> Image:
    if len(images := read_all(path, limits)) > 1:
        raise ValueError(f"{path} holds {len(images)} images, where one is needed")
    return with_outer_axes(images[0], "")


def read_all(path: Path, limits: Limits) -> list[Image]:
    """Frames that do not fit in the scratch's memory stay in their file, or go to its own."""
    images = []
    with reading(path):
        for image in format_to_read(path).read(path, limits):
            if not isinstance(image, Image):
                raise ValueError(f"its format yields {type(image).__name__}, not sparsefuse.Image")
            for frame in map(with_true_alpha, _frames(image)):
                if isinstance(pixels := frame.pixels, np.ndarray) and not frame.outer_axes:
                    limits.check(math.prod(frame.shape))
                    pixels = limits.keep(np.ascontiguousarray(pixels))
                images.append(frame.replace(pixels=pixels, path=path, name=str(path)))
        if not images:
            raise ValueError("it holds no image")
    return _numbered(images) if len(images) > 1 else images


def position_of(image: Image) -> int:
    return image.metadata.microscopy.position if image.metadata.microscopy else 0


def _numbered(images: list[Image]) -> list[Image]:
    counts, named = Counter[int](), []
    for image in images:
        counts[position := position_of(image)] += 1
        place = f"position {position + 1}, " if position_of(images[-1]) else ""
        word = "page" if image.metadata.microscopy is None else "slice"
        named.append(image.replace(name=f"{image.name}, {place}{word} {counts[position]}"))
    return named


def with_outer_axes(image: Image, allowed: str) -> Image:
    """Refuse an image with other outer axes than these, unless it is a single slice."""
    if not set(image.outer_axes) <= set(allowed):
        if math.prod(image.outer_shape) == 1:
            return image.slices()[0].replace(affine=None)
        if image.affine is None and "Z" not in image.outer_axes:
            kinds = {"T": "time points", "C": "measured channels"}
            held = " of ".join(f"{image.length(x)} {kinds[x]}" for x in image.outer_axes)
            raise ValueError(
                f"{image.path or image.name} holds {held}, not one grey or colour picture; only "
                "`fuse -o FILE.tif`, `batch --suffix .tif` and sparsefuse.open_images take those"
            )
        raise ValueError(f"{image.name} is a volume, which only `fuse -o FILE.nii.gz` takes")
    return image


def is_readable(path: Path, max_pixels: int | None) -> bool:
    try:
        for image in read_all(path, Limits(max_pixels, Scratch(path.parent))):
            image.slices()[-1].read((slice(image.shape[0] - 1, image.shape[0]), slice(0, 1)))
    except ValueError:
        return False
    return True


def require_storable(path: Path, like: Image, max_pixels: int | None) -> None:
    """Refuse, before any work, what the format cannot take, or would have to hold whole."""
    kind, shape = format_to_write(path), like.shape
    if "Z" in kind.outer_axes and like.affine is None:
        raise ValueError(f"{like.name} is neither NIfTI nor DICOM, so makes no volume")
    kind.admit(like)
    is_too_large = not kind.writes_in_pieces and math.prod(shape) > (max_pixels or MAX_PIXELS)
    if is_too_large or max(shape) > kind.max_side:
        name = type(kind).__name__.upper()
        raise OptionError(f"{shape[1]}x{shape[0]} is too large for {name}; name a .tif output")


def write_image(path: FilePath, image: Any, file: IO[bytes] | None = None) -> None:
    """Write an array or `Image`, whole or not at all, with the metadata that fits.

    The suffix sets the format, which must hold the dtype. With `file`, it goes there instead.
    """
    write_images(path, [image], file)


def write_images(path: FilePath, images: Sequence[Any], file: IO[bytes] | None = None) -> None:
    """Write one image, or one for each of a microscope's positions."""
    kind = format_to_write(Path(path))
    if file is None and needs_folder(Path(path), images):
        return write_folder(Path(path), images[0])
    images = [_storable(as_image(each), kind, path) for each in images]
    with saving(file or path) as opened:
        try:
            if len(images) > 1:
                kind.write_positions(opened, images)
            else:
                kind.write(opened, images[0])
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from error


def needs_folder(path: Path, images: Sequence[Any]) -> bool:
    """A single slice is a file, unless it replaces a folder."""
    return format_to_write(path).writes_folders and (
        path.is_dir() or math.prod(as_image(images[0]).outer_shape) > 1
    )


def write_folder(
    path: Path,
    image: Any,
    origin: str = "-",
    root: Path | None = None,
    approve: Callable[[Path], None] = lambda draft: None,
) -> None:
    """Write a file for each slice, whole or not at all. The options are those of `saving`."""

    def approve_all(draft: Path) -> None:
        approve(draft)
        require_only_slices(path)

    kind = format_to_write(path)
    image = _storable(as_image(image), kind, path)
    with saving_folder(path, origin, root, approve_all) as folder:
        kind.write_folder(folder, image)


def require_only_slices(path: Path) -> None:
    """Replacing a folder deletes what it holds, which no option may extend to other files."""
    for each in path.iterdir() if path.is_dir() else ():
        if not (is_dicom(each) or each.name == ".DS_Store" or each.name.startswith("._")):
            raise OSError(f"will not replace {path}: it holds {each.name}; name another")


def _storable(image: Image, kind: Format, path: FilePath) -> Image:
    kind.admit(image)
    if (fitting := kind.storable_dtype(image.dtype, image.has_colour)) != image.dtype:
        raise ValueError(
            f"cannot write {path}: it holds {fitting}, not {image.dtype}; TIFF holds any"
        )
    image = with_outer_axes(image, kind.outer_axes)
    if image.metadata.icc_profile and not own_profile(image):
        image = image.replace(metadata=image.metadata._replace(icc_profile=None, gamma=None))
    if image.metadata.geo_tags and not kind.holds_georeferencing:
        _logger.info("Dropping georeferencing, which TIFF can hold.")
    if image.has_alpha and not kind.holds_alpha:
        _logger.info("Dropping transparency, which PNG and TIFF can hold.")
        image = without_alpha(image)
    return in_srgb(image) if image.metadata.icc_profile and not kind.holds_profile else image


def _frames(image: Image) -> list[Image]:
    """Depth with no place in space is a stack of frames; and so is time, if there is no depth."""
    lengths = image.outer_shape[: len(image.outer_axes.removesuffix("C"))]
    if image.affine is not None:
        return [image]
    if image.length("T") > 1 and image.length("Z") > 1:
        return [image.at_depth(z) for z in range(image.length("Z"))]
    return [image.at(index) for index in np.ndindex(lengths)]
