"""What a microscope's file says of its pixels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_METRES = {"Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "in": 0.0254}
_SPELLINGS = {
    **dict.fromkeys(["um", "\N{GREEK SMALL LETTER MU}m", "micron", "microns", "micrometer"], "µm"),
    "nanometer": "nm",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "inch": "in",
}
_SECONDS = {"µs": 1e-6, "us": 1e-6, "ms": 1e-3, "msec": 1e-3, "min": 60, "h": 3600, "d": 86_400}
_SECONDS |= {"minute": 60, "millisecond": 1e-3, "hr": 3600, "hour": 3600, "day": 86_400}
_SECONDS |= dict.fromkeys(["s", "sec", "second"], 1)

Measure = tuple[Any, str]
"""A number, its text or None; and its unit."""


class Calibration(NamedTuple):
    """Whatever the file does not say is None."""

    unit: str = "pixel"
    """Of `pixel_size` and `z_step`, such as "µm"."""
    pixel_size: tuple[float, float] | None = None
    """Width and height."""
    z_step: float | None = None
    frame_interval: float | None = None
    """Seconds from one time point to the next."""

    @classmethod
    def of(cls, x: Measure, y: Measure, z: Measure, t: Measure) -> Calibration | None:
        """Bring the steps along each axis to one unit: the first that is given."""
        given = [(abs(float(step or 0)), _SPELLINGS.get(unit, unit)) for step, unit in (x, y, z)]
        unit = next((unit for step, unit in given if step), "pixel")
        width, height, depth = (
            step * _ratio(own, unit) if unit not in ("", "pixel", "pixels") else 0
            for step, own in given
        )
        seconds = float(t[0] or 0) * _SECONDS.get(t[1], _SECONDS.get(t[1].removesuffix("s"), 0))
        size = (width, height or width) if width else None
        found = cls(unit if size or depth else "pixel", size, depth or None, seconds or None)
        return None if found == cls() else found

    @property
    def metres(self) -> float | None:
        """The length of the unit, if it is a known one."""
        return _METRES.get(self.unit)


class Channel(NamedTuple):
    name: str = ""
    lut: NDArray[np.uint8] | None = None
    """The red, green and blue of 256 levels, as rows."""
    display_range: tuple[float, float] | None = None
    optics: tuple[tuple[str, Any], ...] = ()
    """Wavelengths and the like, by OME's names."""


class Microscopy(NamedTuple):
    """Of a file that names its axes."""

    dialect: str
    """"imagej" or "ome", if the file was of that kind."""
    axes: str
    """Those of T, Z and C along which the file has several planes."""
    dtype: np.dtype[Any]
    """Of the values that the colours, the display ranges and `value_scale` are for."""
    channels: tuple[Channel, ...] = ()
    mode: str = "composite"
    """How ImageJ shows the channels."""
    value_scale: tuple[tuple[str, Any], ...] = ()
    """ImageJ's function from stored values to measured ones, which is how it has signed ones."""
    position: int = 0
    """Which of the file's positions, scenes or series this is."""
    position_name: str = ""
    stage: tuple[tuple[str, Any], ...] = ()
    """Where that was, by OME's names."""
    files: frozenset[Path] = frozenset()
    """All that the planes lie in."""

    @property
    def is_stated(self) -> bool:
        """Whether the file is of a microscope's kind, rather than an array with named axes."""
        return bool(self.dialect or self.channels)

    def without_display(self) -> Microscopy:
        """Return what still holds for other values on the same grid, such as depths."""
        channels = tuple(Channel(each.name) for each in self.channels)
        return self._replace(channels=channels, mode="grayscale", value_scale=())


def ramp(red: int, green: int, blue: int) -> NDArray[np.uint8]:
    """Return the table from black to a colour."""
    return np.rint(np.linspace(0, (red, green, blue), 256, axis=1)).astype(np.uint8)


def _ratio(unit: str, target: str) -> float:
    """Return 0 for units that cannot be compared."""
    return 1 if unit == target else _METRES.get(unit, 0) / _METRES.get(target, np.inf)
