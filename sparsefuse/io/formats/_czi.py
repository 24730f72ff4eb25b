"""Zeiss's CZI. Each scene is a position, with any tiles of a mosaic put together."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse._extras import require
from sparsefuse.image import Image, Metadata, full_window
from sparsefuse.image._image import sample_axes
from sparsefuse.image._microscopy import Calibration, Channel, Microscopy, ramp
from sparsefuse.io._format import Format, Limits
from sparsefuse.io._hyperstacks import hyperstack, require_known_axes

_AXES = {"H": "phase", "I": "illumination", "R": "rotation", "V": "view", "B": "block"}
_OPTICS = "Fluor", "ExcitationWavelength", "EmissionWavelength"


class Czi(Format):
    signature = b"ZISRAWFILE"

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        require("czifile", "czi")
        import czifile

        with czifile.CziFile(path) as czi:
            scenes = list(czi.scenes.values())
            limits.check_total(sum(x.size // x.sizes.get("S", 1) for x in scenes))
            for position, scene in enumerate(scenes):
                image = _planes(scene, limits)
                channels = _channels(scene, czi.xml_element)
                known = Microscopy("", image.outer_axes, image.dtype, channels)
                known = known._replace(position=position, position_name=scene.name)
                metadata = Metadata(calibration=_calibration(czi, scene), microscopy=known)
                yield image.replace(metadata=metadata)

    def stack_files(self, path: Path) -> frozenset[Path]:
        return frozenset([path.resolve()])


def _planes(scene: Any, limits: Limits) -> Image:
    sizes = {axis: length for axis, length in scene.sizes.items() if axis not in "YXS"}
    require_known_axes(sizes, _AXES)
    if not {"Y", "X"} <= scene.sizes.keys():
        raise ValueError("it holds a line or a point, not a picture")
    limits.check(scene.sizes["Y"] * scene.sizes["X"])
    starts = dict(zip(scene.dims, scene.start, strict=True))
    roles = "RGBA"[: scene.sizes["S"]] if "S" in scene.sizes else "L"

    def plane(index: tuple[int, ...]) -> list[Image]:
        view = scene(**{axis: starts[axis] + at for axis, at in zip(sizes, index, strict=True)})
        pixels = np.zeros([scene.sizes[axis] for axis in sample_axes(roles)], scene.dtype)
        # With the scene's own bounds and type, as a plane's may differ.
        pixels[...] = view(roi=scene.bbox, pixeltype=scene.pixeltype).asarray(maxworkers=1)
        return [Image(pixels, sample_axes(roles), roles)]

    return hyperstack(sizes, plane, limits)


def _calibration(czi: Any, scene: Any) -> Calibration | None:
    x, y, z = ((1e6 * scene.coord_scales.get(axis, 0), "µm") for axis in "XYZ")
    interval = scene.coord_scales.get("T")
    if not interval and (times := czi.timestamps) is not None and len(times) > 1:
        interval = np.ptp(times) / (len(times) - 1)
    return Calibration.of(x, y, z, (interval, "s"))


def _channels(scene: Any, root: Any) -> tuple[Channel, ...]:
    settings = [] if root is None else root.iterfind(".//DisplaySetting/Channels/Channel")
    shown, channels = {each.get("Name"): each for each in settings}, []
    for name, facts in scene.channels.items():
        colour, bounds = facts.get("Color"), None
        if name in shown and scene.dtype.kind == "u":
            low, high = (float(shown[name].findtext(x) or y) for x, y in (("Low", 0), ("High", 1)))
            white = full_window(scene.dtype).high  # They are shares of the type's range.
            bounds = low * white, high * white
        lut = ramp(*bytes.fromhex(colour[-6:])) if colour else None  # #RRGGBB or #AARRGGBB
        channels.append(
            Channel(name, lut, bounds, tuple((x, facts[x]) for x in _OPTICS if facts.get(x)))
        )
    return tuple(channels)
