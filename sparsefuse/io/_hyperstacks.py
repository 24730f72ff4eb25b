"""Putting a microscope's planes together, without holding them all."""

from collections.abc import Callable, Mapping

import numpy as np

from sparsefuse._threads import until_stopped
from sparsefuse.image import Image, Raster
from sparsefuse.image._rasters import stacked
from sparsefuse.io._format import Limits


def require_known_axes(sizes: Mapping[str, int], names: Mapping[str, str]) -> None:
    for axis in sorted(sizes.keys() - set("TZC")):
        raise ValueError(
            f"it has {sizes[axis]} planes along {axis} ({names.get(axis, 'unknown')}), which is "
            "not time, depth or channel; save each on its own"
        )


def hyperstack(
    sizes: Mapping[str, int], plane: Callable[[tuple[int, ...]], list[Image]], limits: Limits
) -> Image:
    """`plane` reads an index along `sizes`: one picture, or several that are channels too."""
    grid: dict[tuple[int, int], list[Raster]] = {}
    for index in until_stopped(np.ndindex(*sizes.values())):
        place, bands = dict(zip(sizes, index, strict=True)), plane(index)
        channels = grid.setdefault((place.get("T", 0), place.get("Z", 0)), [])
        channels += [limits.keep(each.pixels) for each in bands]

    def joined(parts: list[Raster]) -> Raster:
        return stacked(parts) if len(parts) > 1 else parts[0]

    n_times, n_slices = sizes.get("T", 1), sizes.get("Z", 1)
    pixels = joined([joined([joined(grid[t, z]) for z in range(n_slices)]) for t in range(n_times)])
    axes = "T" * (n_times > 1) + "Z" * (n_slices > 1) + "C" * (len(channels) > 1)
    return bands[0].replace(pixels=pixels, axes=axes + bands[0].axes)
