"""Finding the series in a folder, and picking among them."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparsefuse._errors import MissingExtraError, OptionError
from sparsefuse._extras import require
from sparsefuse.io._files import reading
from sparsefuse.io._folders import dicom_files

_COMMON_NAMES = {"pet": "pt", "spect": "nm", "mri": "mr", "dose": "rtdose"}


class Series(NamedTuple):
    headers: dict[Path, Any]
    uid: str
    number: str
    modality: str
    description: str
    size: str

    @property
    def line(self) -> str:
        return f"{self.number:>8}  {self.modality:8}  {self.size:14}  {self.description}".rstrip()


def series_in(folder: Path) -> list[Series]:
    """Return the series of images anywhere under a folder, by number."""
    groups: dict[str, dict[Path, Any]] = {}
    with reading(folder):
        for path in dicom_files(folder, at_any_depth=True):
            with blaming(path):
                header = header_of(path)
                kind = header.file_meta.get("MediaStorageSOPClassUID")
                if "Rows" not in header and kind and "Image Storage" not in kind.name:
                    continue  # A report or a plan
                # A damaged file fails only its own series, if it can tell which that is.
                if not (header.get("SeriesInstanceUID") or "Rows" in header):
                    raise ValueError("it is cut off")
                groups.setdefault(str(header.get("SeriesInstanceUID")), {})[path] = header
        if not groups:
            raise ValueError("it holds no DICOM image")
        found = [_described(*each) for each in groups.items()]
    return sorted(found, key=lambda each: (len(each.number), each.number))


def header_of(path: Path) -> Any:
    require("pydicom", "medical")
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True)
    header.buffer = None  # Of a deflated file, it holds the pixels too.
    return header


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file at fault, but not its folders, which are often named after the patient."""
    try:
        yield
    except MemoryError, OSError, MissingExtraError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path.name} is damaged or not supported ({cause})") from error


def _described(uid: str, headers: dict[Path, Any]) -> Series:
    def text(name: str) -> str:
        value = middle.get(name)
        return "" if value is None else "".join(filter(str.isprintable, str(value)))

    middle = list(headers.values())[len(headers) // 2]
    n_frames = sum(int(each.get("NumberOfFrames") or 1) for each in headers.values())
    number, modality, description = map(text, ("SeriesNumber", "Modality", "SeriesDescription"))
    size = f"{middle.get('Columns', 0)}x{middle.get('Rows', 0)}x{n_frames}"
    return Series(headers, uid, number, modality, description, size)


def only(study: Sequence[Series], folder: Path) -> Series:
    """Return a folder's one series. Folders inside a series' own do not count."""
    own = [each for each in study if next(iter(each.headers)).parent == folder]
    if len(candidates := own or study) > 1:
        raise ValueError(listed(f"{folder} holds {len(study)} series; pick with --series", study))
    return candidates[0]


def picked(study: Sequence[Series], which: str, folder: Path) -> Series:
    """Find a series by its number, modality, UID or description, or else by part of that."""
    word = str(which).strip().casefold()
    for found in (
        [x for x in study if word in (x.number, x.uid)],
        [x for x in study if _COMMON_NAMES.get(word, word) == x.modality.casefold()],
        [x for x in study if word == x.description.casefold()],
        # A wrong number or modality must not pick a series whose description happens to hold it.
        [x for x in study if len(word) > 2 and word.strip("0123456789") and _mentions(x, word)],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            are_numbered = len({each.number for each in found}) == len(found)
            advice = "give its number" if are_numbered else "give its description, folder or UID"
            fact = f"{len(found)} series in {folder} match {which!r}"
            raise OptionError(listed(f"{fact}; to pick one, {advice}", found))
    raise OptionError(listed(f"no series in {folder} matches {which!r}; it holds", study))


def _mentions(series: Series, word: str) -> bool:
    return word not in _COMMON_NAMES and word in series.description.casefold()


def listed(message: str, study: Sequence[Series]) -> str:
    heading = Series({}, "", "Number", "Modality", "Description", "Size")
    return "\n".join([f"{message}:", *(each.line for each in (heading, *study))])
