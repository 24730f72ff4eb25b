"""What a header says of each frame, wherever its kind of file keeps that."""

import contextlib
import datetime
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Frame:
    """One picture in a file."""

    def __init__(self, path: Path, header: Any, index: int) -> None:
        self.path, self.header, self.index = path, header, index
        groups = [
            *header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
            *header.get("SharedFunctionalGroupsSequence", []),
        ]
        macros = [x for group in groups for x in group if x.VR == "SQ" and not x.is_private]
        self._places = [*(each.value[0] for each in macros if each.value), header]
        # NM has no Image Plane module (PS3.3 C.8.4.11). Its projections have no place in depth.
        if {"RECON TOMO", "RECON GATED TOMO"} & set(self.words("ImageType")):
            self._places[-1:-1] = header.get("DetectorInformationSequence", [])[:1]

    def get(self, name: str, default: Any = None) -> Any:
        tag = _tag(name)
        found = (place[tag] for place in self._places if tag in place)
        return next((each.value for each in found if not each.is_empty), default)

    def words(self, name: str) -> list[str]:
        value = self.get(name, [])
        return [value] if isinstance(value, str) else list(value)

    def numbers(self, name: str, default: Any = ()) -> NDArray[np.float64]:
        values = np.array(self.get(name, default), float, ndmin=1)
        if not all(map(math.isfinite, values.flat)):
            raise ValueError(f"its {name} is not a number")
        return values

    def number(self, name: str, default: float = 0) -> float:
        return float(self.numbers(name, default)[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.header.Rows, self.header.Columns

    @functools.cached_property
    def orientation(self) -> NDArray[np.float64]:
        """The directions along a row, down a column and through the plane, LPS."""
        plane = self.numbers("ImageOrientationPatient", np.eye(3)[:2]).reshape(2, 3)
        normal = np.cross(*plane)
        if not 0.9 < (length := np.linalg.norm(normal)) < 1.1:
            raise ValueError("its ImageOrientationPatient is not two perpendicular directions")
        return np.vstack([plane, normal / length])

    @functools.cached_property
    def spacing(self) -> NDArray[np.float64]:
        """Between columns, rows and slices. Only in NM does the last one's sign mean anything."""
        down, across = self.numbers("PixelSpacing", self.get("ImagerPixelSpacing", (1, 1)))
        step = self.number("SpacingBetweenSlices") or self.number("SliceThickness") or 1
        return np.array(
            [across or 1, down or 1, step if self.get("Modality") == "NM" else abs(step)]
        )

    @property
    def is_placed(self) -> bool:
        return all(self.get(f"Image{x}Patient") is not None for x in ("Position", "Orientation"))

    @functools.cached_property
    def position(self) -> NDArray[np.float64]:
        """The centre of the first pixel, LPS."""
        start = self.numbers("ImagePositionPatient", (0, 0, 0))
        if len(offsets := self.numbers("GridFrameOffsetVector")):
            # They start from 0, or from the position's z (PS3.3 C.8.8.3.2).
            depth = offsets[self.index] - offsets[0]
        elif "PerFrameFunctionalGroupsSequence" in self.header:
            depth = 0
        else:
            slices = self.numbers("SliceVector")
            depth = self.spacing[2] * (slices[self.index] - 1 if len(slices) else self.index)
        return start + depth * self.orientation[2]

    @property
    def acquired(self) -> float | None:
        """In seconds, as `moment` gives them."""
        stamp = self.get("FrameAcquisitionDateTime") or self.get("AcquisitionDateTime")
        date = self.get("AcquisitionDate") or self.get("SeriesDate")
        return moment(date, self.get("AcquisitionTime")) if stamp is None else stamped(stamp)

    @property
    def clocks(self) -> list[float]:
        """Times in seconds, from the one that best tells a dynamic series' volumes apart."""
        names = "FrameReferenceTime", "NominalCardiacTriggerDelayTime", "TriggerTime"
        return [*(self.number(each) / 1000 for each in names), self.acquired or 0]

    @property
    def turn(self) -> tuple[float, ...]:
        """A sort key for the frames at one position."""
        stated = map(self.number, ("TemporalPositionIndex", "TemporalPositionIdentifier"))
        return *stated, *self.clocks, self.number("InstanceNumber"), self.index


@functools.cache
def _tag(name: str) -> Any:
    from pydicom.tag import Tag

    return Tag(name)


def frames_of(path: Path, header: Any) -> Iterator[Frame]:
    if "Rows" not in header:
        raise ValueError(f"{path.name} is damaged, or holds no image")
    return (Frame(path, header, x) for x in range(int(header.get("NumberOfFrames") or 1)))


def moment(date: Any, time: Any) -> float | None:
    """Return a DICOM date and time in seconds; without the date, from midnight."""
    from pydicom.valuerep import DA, TM

    with contextlib.suppress(ValueError):
        if time and (clock := TM(str(time).replace(":", ""))) is not None:
            day = DA(date) if date else datetime.date.min
            return (datetime.datetime.combine(day, clock) - datetime.datetime.min).total_seconds()
    return None


def stamped(stamp: Any) -> float | None:
    """As `moment`, of a date-time. Its zone is dropped, as the times beside it have none."""
    text = (stamp.decode("ascii", "replace") if isinstance(stamp, bytes) else str(stamp)).strip()
    return moment(text[:8], text[8:].replace("-", "+").partition("+")[0])
