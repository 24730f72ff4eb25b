"""Finding images in folders."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sparsefuse.io._files import FilePath
from sparsefuse.io._format import suffix_of

VIDEO_FORMATS = {
    ".mp4": "mp4",
    ".mov": "mov",
    ".avi": "avi",
    ".mkv": "matroska",
    **dict.fromkeys([".m4v", ".webm", ".ts", ".mts", ".mpg", ".mpeg", ".wmv", ".flv"]),  # Read only
}
_SCAN_SUFFIXES = "dcm", "nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"


def is_video(path: FilePath) -> bool:
    return Path(path).suffix.lower() in VIDEO_FORMATS and not Path(path).is_dir()


def dicom_files(folder: Path, at_any_depth: bool = False) -> Iterator[Path]:
    """Find them by their content, since they often have no suffix.

    Unless told to, it does not look below a folder of pictures, which is a stack.
    """
    paths = sorted((x for x in folder.iterdir() if x.name[0] != "."), key=natural_order)
    yield from (each for each in paths if is_dicom(each) and not is_dicomdir(each))
    pictures = [x for x in images_among(paths) if suffix_of(x) not in _SCAN_SUFFIXES]
    if at_any_depth or len(pictures) < 2 or any(map(is_dicomdir, paths)):
        for path in paths:
            is_loop = path.is_symlink() and any(
                each.resolve().is_relative_to(path.resolve()) for each in (folder, *folder.parents)
            )
            if path.is_dir() and not is_loop and os.access(path, os.R_OK):
                yield from dicom_files(path, at_any_depth=True)


def is_dicom(path: Path) -> bool:
    if suffix_of(path) not in ("", "dcm") or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_dicomdir(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR" and path.is_file()


def stem_of(path: Path) -> str:
    return path.name[: -1 - len(suffix_of(path))]


def image_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files among `paths`, and the images anywhere under the folders."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():  # Hidden folders hold thumbnails and receipts.
            hidden = {x for folder in path.rglob(".*") for x in folder.rglob("*")}
            found = images_among(each for each in path.rglob("*") if each not in hidden)
        if not found:
            raise ValueError(f"there are no images in {path}")
        files += found
    return files


def images_among(paths: Iterable[Path]) -> list[Path]:
    """Return the image files in natural order. Hidden ones, such as macOS's `._*`, are not."""
    images = (
        path
        for path in paths
        if suffix_of(path) and not path.name.startswith(".") and not path.is_dir()
    )
    return sorted(images, key=natural_order)


def natural_order(path: Path | str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
