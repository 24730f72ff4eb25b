"""OME's description of a TIFF, read and written."""

import math
import uuid
from typing import Any
from xml.etree import ElementTree

from sparsefuse.image import Image
from sparsefuse.image._microscopy import Calibration, Channel, Measure, Microscopy, ramp

_WAVELENGTHS = "ExcitationWavelength", "EmissionWavelength"
_OPTICS = "Fluor", *_WAVELENGTHS, *(f"{each}Unit" for each in _WAVELENGTHS)
_STAGE = "PositionX", "PositionXUnit", "PositionY", "PositionYUnit"


def ome_pixels(xml: str) -> list[ElementTree.Element]:
    """Return the description of each image that has planes."""
    return ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels[{*}TiffData]")


def read_ome(
    pixels: ElementTree.Element, known: Microscopy
) -> tuple[Calibration | None, Microscopy]:
    x, y, z = (
        (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "XYZ"
    )
    channels = tuple(
        Channel(each.get("Name", ""), _lut(each.get("Color")), optics=_among(each, _OPTICS))
        for each in pixels.iterfind("{*}Channel")
    )
    stage = next((_among(each, _STAGE) for each in pixels.iterfind("{*}Plane")), ())
    calibration = Calibration.of(x, y, z, _interval(pixels))
    return calibration, known._replace(channels=channels, stage=stage)


def ome_options(image: Image, calibration: Calibration, known: Microscopy) -> dict[str, Any]:
    """Return tifffile's arguments."""
    # tifffile's own identifier may hold the computer's network address.
    fields: dict[str, Any] = {"axes": image.axes, "UUID": str(uuid.uuid4())}
    options: dict[str, Any] = {"metadata": fields}
    if known.position_name:
        fields["Name"] = known.position_name
    if (size := calibration.pixel_size) and (metres := calibration.metres):
        for axis, step in zip("XY", size, strict=True):
            fields |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": calibration.unit}
        per_cm = tuple(0.01 / (step * metres) for step in size)
        if max(per_cm) < 2**32:  # For programs that know only TIFF
            options |= {"resolution": per_cm, "resolutionunit": "centimeter"}
    if calibration.frame_interval and "T" in image.axes:
        fields |= {"TimeIncrement": calibration.frame_interval, "TimeIncrementUnit": "s"}
    if known.channels:
        fields["Channel"] = list(map(_described, known.channels))
    if known.stage:
        fields["Plane"] = [dict(known.stage)] * math.prod(image.outer_shape)
    return options


def _interval(pixels: ElementTree.Element) -> Measure:
    """Most microscopes give only each plane's time."""
    if float(increment := pixels.get("TimeIncrement", 0)):
        return increment, pixels.get("TimeIncrementUnit", "s")
    planes = pixels.findall("{*}Plane[@DeltaT][@TheZ='0'][@TheC='0']")
    if len(planes) < 2:
        return None, "s"
    times = [float(each.attrib["DeltaT"]) for each in planes]
    return (max(times) - min(times)) / (len(times) - 1), planes[0].get("DeltaTUnit", "s")


def _among(element: ElementTree.Element, names: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((name, text) for name, text in element.items() if name in names)


def _lut(colour: str | None) -> Any:
    """A colour is RGBA in one signed integer."""
    return None if colour is None else ramp(*(int(colour) % 2**32).to_bytes(4)[:3])


def _described(channel: Channel) -> dict[str, Any]:
    fields = dict(channel.optics) | ({"Name": channel.name} if channel.name else {})
    if channel.lut is not None:
        rgb = max(channel.lut[:, -1].tolist(), channel.lut[:, 0].tolist(), key=sum)  # If inverted
        fields["Color"] = int.from_bytes([*rgb, 255], signed=True)
    return fields
