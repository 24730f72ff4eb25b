"""Finding images in folders."""

import re
from collections.abc import Iterable
from pathlib import Path

from sparsefuse.io._files import FilePath

IMAGE_FORMATS = {
    ".png": "PNG",
    **dict.fromkeys([".jpg", ".jpeg"], "JPEG"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".gif": "GIF",
    **dict.fromkeys([".pnm", ".pgm", ".ppm"], "PPM"),
}
VIDEO_FORMATS = {
    ".mp4": "mp4",
    ".mov": "mov",
    ".avi": "avi",
    ".mkv": "matroska",
    **dict.fromkeys([".m4v", ".webm", ".ts", ".mts", ".mpg", ".mpeg", ".wmv", ".flv"]),  # Read only
}
RECORDS = ".sparsefuse"
"""Inside a folder of results, it marks them as ours."""
_READABLE = {*IMAGE_FORMATS, ".pbm", ".dcm"}


def is_video(path: FilePath) -> bool:
    return Path(path).suffix.lower() in VIDEO_FORMATS and not Path(path).is_dir()


def is_nifti(path: FilePath) -> bool:
    return str(path).lower().endswith((".nii", ".nii.gz"))


def is_dicom(path: FilePath) -> bool:
    """By its content, since such files often have no suffix."""
    if Path(path).suffix.lower() in IMAGE_FORMATS or not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_medical(path: FilePath) -> bool:
    if Path(path).is_dir():
        return any(map(is_dicom, Path(path).iterdir()))
    return is_nifti(path) or is_dicom(path)


def image_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files among `paths`, and the images anywhere under the folders."""
    files = []
    for path in paths:
        found = images_among(path.rglob("*")) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"there are no images in {path}")
        files += found
    return files


def images_among(paths: Iterable[Path]) -> list[Path]:
    """Return the image files in natural order. Hidden ones, such as macOS's `._*`, are not."""
    images = (
        path
        for path in paths
        if path.suffix.lower() in _READABLE and not path.name.startswith(".") and path.is_file()
    )
    return sorted(images, key=natural_order)


def natural_order(path: Path | str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
