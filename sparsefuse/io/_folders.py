"""Finding images in folders."""

import re
from collections.abc import Iterable
from pathlib import Path

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff"}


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
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and path.is_file()
    )
    return sorted(images, key=natural_order)


def natural_order(path: Path | str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
