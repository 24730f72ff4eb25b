"""ImageJ's description of a TIFF, read and written."""

import re
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from sparsefuse.image import Image
from sparsefuse.image._microscopy import Calibration, Channel, Microscopy, ramp

_VALUE_SCALE = re.compile(r"cf|c\d|vunit|zeroclip")
_PLACE_IN_STACK = re.compile(r"\b[zt]:\d+/\d+ ?")  # As Bio-Formats labels planes


def read_imagej(
    fields: dict[str, Any], page: Any, known: Microscopy, n_channels: int
) -> tuple[Calibration | None, Microscopy]:
    unit = str(fields.get("unit", ""))
    width, height = (1 / x if x else None for x in page.resolution)
    calibration = Calibration.of(
        (width, unit),
        (height, fields.get("yunit", unit)),
        (fields.get("spacing"), fields.get("zunit", unit)),
        (fields.get("finterval"), fields.get("tunit", "s")),
    )
    luts, bounds = _listed(fields.get("LUTs", [])), list(fields.get("Ranges", ()))
    if n_channels == 1:
        luts, bounds = [_own_lut(page)], [fields[x] for x in ("min", "max") if x in fields]
    labels = [
        _PLACE_IN_STACK.sub("", each.partition("\n")[0])
        for each in _listed(fields.get("Labels", []))
    ]
    channels = [
        Channel(
            # A label is a plane's, and names a channel only if all of its planes have it.
            labels[at] if len(set(labels[at::n_channels])) == 1 else "",
            luts[at] if at < len(luts) else None,
            (bounds[2 * at], bounds[2 * at + 1]) if 2 * at + 1 < len(bounds) else None,
        )
        for at in range(n_channels)
    ]
    return calibration, known._replace(
        channels=tuple(channels),
        mode=fields.get("mode", "grayscale"),
        value_scale=tuple(x for x in fields.items() if _VALUE_SCALE.fullmatch(x[0])),
    )


def imagej_holds(image: Image) -> bool:
    dtypes = {"L": ["uint8", "uint16", "int16", "float32"], "RGB": ["uint8"]}
    return image.dtype.name in dtypes.get(image.roles, [])


def imagej_options(image: Image, calibration: Calibration, known: Microscopy) -> dict[str, Any]:
    """Return tifffile's arguments."""
    fields: dict[str, Any] = {"axes": image.axes, **dict(known.value_scale)}
    options: dict[str, Any] = {"metadata": fields}
    if size := calibration.pixel_size:
        fields["unit"] = {"µm": "micron", "in": "inch"}.get(calibration.unit, calibration.unit)
        options |= {"resolution": (1 / size[0], 1 / size[1]), "resolutionunit": "none"}
    if calibration.frame_interval and "T" in image.axes:
        fields["finterval"] = calibration.frame_interval
    channels = known.channels
    if any(each.name for each in channels):
        fields["Labels"] = [each.name for each in channels] * image.length("T")
    if image.has_colour or not channels:
        return options
    if all(each.display_range for each in channels):
        bounds = [float(x) for each in channels for x in each.display_range or ()]
        fields |= {"min": bounds[0], "max": bounds[1]}
        fields |= {"Ranges": bounds} if len(channels) > 1 else {}
    grey = ramp(255, 255, 255)
    luts = [grey if each.lut is None else each.lut for each in channels]
    if len(channels) > 1:
        fields["mode"] = known.mode
        fields |= {"LUTs": luts} if any(each.lut is not None for each in channels) else {}
    elif not np.array_equal(luts[0], grey):  # With one channel, ImageJ looks only at TIFF's own.
        options["colormap"] = luts[0] * np.uint16(257)
        options["photometric"] = "palette" if image.dtype == np.uint8 else "minisblack"
    return options


def _own_lut(page: Any) -> Any:
    if page.colormap is not None and page.colormap.shape == (3, 256):
        return (page.colormap >> 8).astype(np.uint8)
    return ramp(255, 255, 255)[:, ::-1] if page.photometric == PHOTOMETRIC.MINISWHITE else None


def _listed(value: Any) -> list[Any]:
    """tifffile unwraps a list of one."""
    return value if isinstance(value, list) else [value]
