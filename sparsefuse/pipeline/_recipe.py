"""How to fuse, checked once for any number of scenes."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._names import TASKS
from sparsefuse.io._files import FilePath
from sparsefuse.io._transform_files import Transform, load_transform
from sparsefuse.methods._base import Job, Method
from sparsefuse.methods._table import create_method

_logger = logging.getLogger("sparsefuse")
_BYTES_WORTH_A_NOTE = 10**9


class Recipe(NamedTuple):
    name: str
    method: Method
    device: str
    align: bool | None
    transform: Transform | None
    colours: NDArray[np.float32] | None
    """A colour map for the first source."""
    tile_size: int | None

    def admit(self, shapes: Sequence[tuple[int, ...]], names: Sequence[str] | None) -> None:
        """Refuse, before any work, sources that the method cannot fuse."""
        if self.method.infrared_first:
            if len(shapes) != 2:
                raise ValueError(f"{self.name} fuses two sources, not {len(shapes)}")
            if names:
                _logger.info("Taking %s as the infrared source.", names[0])
        shape = max((each[:2] for each in shapes), key=math.prod)
        if self.method.tiling(Job(TASKS[0], 1, shape=(shape[0], shape[1]))):
            return
        if self.tile_size:
            raise OptionError(f"{self.name} cannot be tiled, so it takes no tile size")
        needed = self.method.bytes_per_pixel * len(shapes) * math.prod(shape)
        if needed < _BYTES_WORTH_A_NOTE:
            return
        import psutil

        fact = (
            f"{self.name} cannot be tiled, and needs about {needed / 1e9:.1f} GB for these images"
        )
        if needed > (available := psutil.virtual_memory().available):
            raise ValueError(
                f"{fact}, but {available / 1e9:.1f} GB is free; "
                "use a method that can be tiled, such as auto or laplacian"
            )
        _logger.info("%s.", fact)


def recipe_for(
    method: str,
    options: dict[str, Any],
    *,
    device: str = "cpu",
    denoise: bool = False,
    decision_map: Any = None,
    align: bool | None = None,
    transform: Transform | FilePath | None = None,
    colormap: str | None = None,
    tile_size: int | None = None,
) -> Recipe:
    # Only those that are set are passed on, so that methods other than auto refuse them.
    extra = {"denoise": denoise or None, "decision_map": decision_map}
    options = options | {name: value for name, value in extra.items() if value is not None}
    if align is not None:
        _checks.boolean(align, "align")
        if transform is not None:
            raise OptionError("give either a transform or align, not both")
    return Recipe(
        method,
        create_method(method, options, device),
        device,
        align,
        load_transform(transform) if isinstance(transform, str | os.PathLike) else transform,
        None if colormap is None else _colour_table(colormap),
        None if tile_size is None else _checks.positive_int(tile_size, "tile_size"),
    )


def _colour_table(name: str) -> NDArray[np.float32]:
    from matplotlib import colormaps

    if name not in colormaps:
        raise OptionError(
            f"colormap must be one of Matplotlib's, such as inferno or jet; got {name!r}"
        )
    return colormaps[name](np.linspace(0, 1, 256))[:, :3].astype(np.float32)
