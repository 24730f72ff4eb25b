"""What a fusion method is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._regions import Region, shape_of
from sparsefuse._tasks import Task
from sparsefuse.image import Layer, Window
from sparsefuse.image._luma import luma

Plane = NDArray[np.float32]
"""A C-ordered grey image on the scale 0 to 1."""


class Job(NamedTuple):
    """What a method is told about a fusion, and about the tile at hand."""

    task: Task
    n_threads: int
    wants_weights: bool = False
    device: str = "cpu"
    shape: tuple[int, int] = (0, 0)
    """The whole image's."""
    region: Region = np.s_[:, :]
    """Where the planes lie in the whole image."""
    core: Region = np.s_[:, :]
    """The part of the planes that is not halo."""
    measures: Any = None
    """In tiles: what `measure` gave for every tile, stacked."""
    coarse: Any = None
    """In tiles: the part of what `fuse_reduced` gave that lies under the planes."""
    fine: Any = None
    """In tiles: the same of `Reduced.fine`."""
    layers: Sequence[tuple[Layer, Window]] = ()
    """Each source's own pixels and range, read when they are asked for."""
    wants_depth: bool = False
    keeps_values: bool = False
    """Whether the sources are measurements, whose brightness must not be matched."""


class CoarseLevel(NamedTuple):
    """Work of long reach, done once on reduced planes. Lengths are in full-size pixels."""

    scale: int
    reducing_halo: int
    halo: int
    step: int
    keeps_fine: bool = False
    """Whether `reduce` gives a `Reduced`, so that the sources need not be read again."""


class Tiling(NamedTuple):
    """What a method needs for its tiles to add up to the whole image's result."""

    halo: int
    """How far away a pixel may still affect the result."""
    step: int = 1
    """Planes must start at a multiple of this."""
    coarse: CoarseLevel | None = None
    measures: bool = False
    """Whether every tile must first go through `measure`."""
    streams: bool = False
    """Whether it holds one plane at a time. Each is then read when asked for, and not kept."""


class Fusion(NamedTuple):
    plane: Plane
    weights: NDArray[np.float32] | None = None
    """Each source's share of each pixel, of shape (n_sources, height, width)."""


class Composite(NamedTuple):
    """A whole picture, from a method that reads `job.layers` and fuses their colours itself."""

    channels: Plane
    """Of shape (1 or 3, height, width)."""
    opacity: Plane
    indices: Plane | None = None
    """If the job `wants_depth`: the sharpest source at each pixel."""
    depths: Plane | None = None
    """And the same between sources, or NaN."""

    def luma(self) -> Plane:
        pixels = np.moveaxis(self.channels, 0, 2) if len(self.channels) > 1 else self.channels[0]
        return luma(pixels, Window(0, 1))


class Reduced(NamedTuple):
    """What `reduce` may give, if it has also done the work at full size."""

    coarse: Plane
    fine: Plane
    """Of shape (n_arrays, height, width)."""


def option(default: Any, check: Callable[[Any, str], Any], meaning: str) -> Any:
    """Declare a method's option. `check(value, name)` returns the value to use, or raises."""
    return dataclasses.field(default=default, metadata={"check": check, "meaning": meaning})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A way to fuse planes. A subclass need only have `fuse`.

    Its options are its constructor's arguments or, in a dataclass, the fields made by `option`.
    The first line of its docstring describes it to users.
    """

    paper: ClassVar[str] = "none"
    devices: ClassVar[Sequence[str]] = ("cpu",)
    infrared_first: ClassVar[bool] = False
    """Whether it takes exactly two sources, and treats the first as infrared."""
    keeps_saturation: ClassVar[bool] = False
    """Whether strong colours give up some of the other source's brightness, rather than pale."""
    has_own_threads: ClassVar[bool] = False
    """Whether it must get one tile at a time, with all the threads."""
    bytes_per_pixel: ClassVar[int] = 65
    """The memory that it takes for each source, if it cannot be tiled."""

    def fuse(self, planes: Sequence[Plane], job: Job) -> ArrayLike | Fusion | Composite:
        """Return one plane of the same shape, on the scale 0 to 1."""
        raise NotImplementedError

    def fused(self, planes: Sequence[Plane], job: Job) -> Fusion | Composite:
        """Call `fuse`, and check a bare plane."""
        if isinstance(result := self.fuse(planes, job), Fusion | Composite):
            return result
        plane, shape = np.asarray(result), shape_of(job.region)
        if plane.shape != shape or plane.dtype.kind not in "biuf":
            raise ValueError(f"a method must return numbers of shape {shape}, not {plane.shape}")
        if not np.isfinite(plane).all():
            raise ValueError("the method returned NaN or infinity")
        if np.mean(plane > 2) > 0.5:
            raise ValueError(f"a method must return values from 0 to 1, not up to {plane.max():g}")
        return Fusion(np.ascontiguousarray(plane, np.float32))

    # The rest is optional: for large images, for learning from the sources, and for their colours.

    def tiling(self, job: Job) -> Tiling | None:
        """Return None if any pixel may affect any other."""
        return None

    @property
    def needs_sample(self) -> bool:
        return False

    def fit(self, samples: Sequence[Plane], colours: Sequence[Plane | None], job: Job) -> Method:
        """Return a copy that holds what it has learned, and so no longer `needs_sample`.

        Each source gives some pieces: as luma, of shape (n_pieces, height, width), and as RGB if it
        has colour and the method `cleans_colours`. If not, a focus stack gives every other pixel.
        """
        return self

    @property
    def cleans_colours(self) -> bool:
        return False

    def clean_colours(self, rgb: Plane, source: int, job: Job) -> Plane:
        raise NotImplementedError

    def measure(self, planes: Sequence[Plane], job: Job) -> NDArray[Any]:
        """Return this tile's part in a statistic of the whole image, from `job.core` alone.

        It is called if `tiling` says `measures`, and `fuse` then finds all parts in `job.measures`.
        """
        raise NotImplementedError

    def reduce(self, planes: Sequence[Plane], job: Job) -> Plane | Reduced:
        """Return arrays at the coarse level, of shape (n_sources, n_arrays, height, width)."""
        raise NotImplementedError

    def fuse_reduced(self, reduced: Sequence[Plane], job: Job) -> Plane:
        """From the result of `reduce`, to an array of shape (n_arrays, height, width)."""
        raise NotImplementedError
