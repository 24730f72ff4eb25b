"""What a fusion was asked to do, checked once for any number of scenes."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._tasks import DEFAULT_METHOD, TASKS, Task
from sparsefuse.image import DataRange, Image
from sparsefuse.io._files import FilePath
from sparsefuse.methods._base import Job, Method, Tiling
from sparsefuse.methods._overlay import DEFAULT_COLORMAP, Overlay
from sparsefuse.methods._table import MethodLike, create_method, name_of
from sparsefuse.registration._transform import Transform, load_transform

_logger = logging.getLogger("sparsefuse")
_BYTES_WORTH_A_NOTE = 10**9


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `fuse`. A source may also be named by its file or folder."""

    method: MethodLike = DEFAULT_METHOD
    method_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    task: str | None = None
    data_range: DataRange | Mapping[str, tuple[float, float]] = None
    reference: int | str | None = None
    align: bool | None = None
    transform: Transform | FilePath | None = None
    denoise: bool = False
    colormap: str | None = None
    tile_size: int | None = None
    n_threads: int | None = None
    device: str = "cpu"
    max_pixels: int | None = None
    keep_location: bool = False
    crop: bool = False
    window: Sequence[float] | None = None
    """A CT's level and width."""
    series: Sequence[str] = ()
    different_patients: bool = False

    def __post_init__(self) -> None:
        if self.task is not None:
            _checks.one_of(self.task, TASKS, "task")
        if self.tile_size is not None:
            _checks.positive_int(self.tile_size, "tile_size")
        _checks.boolean(self.crop, "crop")
        if self.align is not None:
            _checks.boolean(self.align, "align")
            if self.transform is not None:
                raise OptionError("give either a transform or align, not both")
        _ = self.configured_method, self.rig, self.colours  # They too fail before any work.

    def replace(self, **changes: Any) -> Options:
        return dataclasses.replace(self, **changes)

    @functools.cached_property
    def configured_method(self) -> Method:
        denoising = {"denoise": self.denoise} if self.denoise else {}  # Most methods refuse it.
        method = create_method(self.method, {**self.method_options, **denoising}, self.device)
        if isinstance(method, Overlay):
            return dataclasses.replace(
                method, colours=colours_of(self.colormap or DEFAULT_COLORMAP)
            )
        return method

    @functools.cached_property
    def rig(self) -> Transform | None:
        given = self.transform
        return load_transform(given) if isinstance(given, str | os.PathLike) else given

    @functools.cached_property
    def colours(self) -> NDArray[np.float32] | None:
        return None if self.colormap is None else colours_of(self.colormap)

    @property
    def files(self) -> list[Path]:
        """The inputs that options name, such as a dictionary."""
        values = *self.method_options.values(), self.transform
        return [Path(each) for each in values if isinstance(each, str | Path)]

    def reference_among(self, paths: Sequence[Path | None]) -> int | None:
        if isinstance(self.reference, str):
            return _indices(self.reference, paths)[0]
        if self.reference is not None and self.reference not in range(len(paths)):
            raise OptionError(f"reference must be a source's index, from 0, got {self.reference!r}")
        return self.reference

    def range_among(self, paths: Sequence[Path | None]) -> DataRange:
        if not isinstance(self.data_range, Mapping):
            return self.data_range
        named = {at: x for key, x in self.data_range.items() for at in _indices(key, paths)}
        return [named.get(index) for index in range(len(paths))]

    def admit(self, images: Sequence[Image]) -> None:
        """Refuse, before any work, sources that the method cannot fuse."""
        method, name = self.configured_method, name_of(self.method)
        if len(images) == 1 and images[0].metadata.thermal_unit:
            raise OptionError(
                f"{images[0].name} holds a thermal image but no photograph; name the photograph "
                "after it or, for `batch`, the folder of photographs"
            )
        if len(images) < 2:
            held = "".join(f"; {each.name} is one {each.roles} image" for each in images)
            raise OptionError(f"fusion needs at least two sources, got {len(images)}{held}")
        if len({(x.path, y.position) for x in images if (y := x.metadata.microscopy)}) > len(
            {x.path for x in images}
        ):
            raise ValueError("the images are of several positions; fuse each position's slices")
        if method.infrared_first and len(images) != 2:
            raise ValueError(f"{name} fuses two sources, not {len(images)}")
        if (self.colormap or method.infrared_first) and not images[0].metadata.thermal_unit:
            for thermal in (each for each in images if each.metadata.thermal_unit):
                raise OptionError(f"the thermal image must come first; give {thermal.name} first")
        is_deep = any(math.prod(each.outer_shape) > 1 for each in images)
        if isinstance(method, Overlay) and method.colorbar and is_deep:
            raise OptionError(
                "a colour bar is for one picture, not a volume or channels; a preview has its own"
            )
        shape = max((each.shape for each in images), key=math.prod)
        tiling = method.tiling(Job(Task(self.task or TASKS[0]), 1, shape=shape))
        if not isinstance(tiling, Tiling | None):
            raise TypeError(
                f"{name}.tiling must return a sparsefuse.Tiling or None, not {tiling!r}"
            )
        if tiling:
            return
        if self.tile_size:
            raise OptionError(f"{name} cannot be tiled, so it takes no tile size")
        needed = method.bytes_per_pixel * len(images) * math.prod(shape)
        if needed < _BYTES_WORTH_A_NOTE:
            return
        import psutil

        fact = f"{name} cannot be tiled, and needs about {needed / 1e9:.1f} GB for these images"
        if needed > (available := psutil.virtual_memory().available):
            raise ValueError(
                f"{fact}, but {available / 1e9:.1f} GB is free; "
                "use a method that can be tiled, such as auto or laplacian"
            )
        _logger.info("%s.", fact)


def colours_of(name: str) -> NDArray[np.float32]:
    from matplotlib import colormaps

    if name not in colormaps:
        raise OptionError(f"colormap must be one of Matplotlib's, such as inferno; got {name!r}")
    return colormaps[name](np.linspace(0, 1, 256))[:, :3].astype(np.float32)


def _indices(key: str, paths: Sequence[Path | None]) -> list[int]:
    """Find the sources that a file, a folder, a file name or an index names."""
    place, files = Path(key).resolve(), set(filter(None, paths))
    # A link belongs to its own folder, wherever it leads.
    found = {x for x in files if x.resolve() == place or x.parent.resolve().is_relative_to(place)}
    if not found and len(named := {path for path in files if path.name == key}) == 1:
        found = named
    if found:
        return [index for index, path in enumerate(paths) if path in found]
    if not (key.isdecimal() and int(key) < len(paths)):
        raise OptionError(
            f"{key} is neither a source's path, nor its index from 0 to {len(paths) - 1}"
        )
    return [int(key)]
