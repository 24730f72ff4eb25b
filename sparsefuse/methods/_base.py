"""What a fusion method is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region

Plane = NDArray[np.float32]
"""A C-ordered grey image on the scale 0 to 1."""


class Job(NamedTuple):
    """What the pipeline tells a method about a fusion, and about the tile at hand."""

    task: str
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


class CoarseLevel(NamedTuple):
    """Work of long reach, done once on reduced planes. Lengths are in full-size pixels."""

    scale: int
    reducing_halo: int
    halo: int
    step: int


class Tiling(NamedTuple):
    """What a method needs for its tiles to add up to the whole image's result."""

    halo: int
    """How far away a pixel may still affect the result."""
    step: int = 1
    """Planes must start at a multiple of this."""
    coarse: CoarseLevel | None = None
    measures: bool = False
    """Whether every tile must first go through `measure`."""


class Fusion(NamedTuple):
    plane: Plane
    weights: NDArray[np.float32] | None = None
    """Each source's share of each pixel, of shape (n_sources, height, width)."""


def option(default: Any, check: Callable[[Any, str], Any], meaning: str) -> Any:
    """Declare a method's option. `check(value, name)` returns the value to use, or raises."""
    return dataclasses.field(default=default, metadata={"check": check, "meaning": meaning})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A way to fuse planes. Subclasses are dataclasses whose fields are made by `option`.

    The first line of a subclass's docstring describes it to users.
    """

    paper: ClassVar[str]
    devices: ClassVar[Sequence[str]] = ("cpu",)
    infrared_first: ClassVar[bool] = False
    """Whether it takes exactly two sources, and treats the first as infrared."""
    has_own_threads: ClassVar[bool] = False
    """Whether it must get one tile at a time, with all the threads."""
    bytes_per_pixel: ClassVar[int] = 60
    """The memory that it takes for each source, if it cannot be tiled."""

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        raise NotImplementedError

    def tiling(self, job: Job) -> Tiling | None:
        """Return None if any pixel may affect any other."""
        return None

    @property
    def needs_sample(self) -> bool:
        return False

    def fit(self, samples: Sequence[Plane], colours: Sequence[Plane | None], job: Job) -> Self:
        """Return a copy that holds what it has learned, and so no longer `needs_sample`.

        Each source gives some pieces: as luma, of shape (n_pieces, height, width), and as RGB if it
        has colour and the method `cleans_colours`.
        """
        return self

    @property
    def cleans_colours(self) -> bool:
        return False

    def clean_colours(self, rgb: Plane, source: int, job: Job) -> Plane:
        raise NotImplementedError

    def measure(self, planes: Sequence[Plane], job: Job) -> NDArray[Any]:
        """Return this tile's part in a statistic of the whole image, from `job.core` alone."""
        raise NotImplementedError

    def reduce(self, planes: Sequence[Plane], job: Job) -> Plane:
        """Return arrays at the coarse level, of shape (n_sources, n_arrays, height, width)."""
        raise NotImplementedError

    def fuse_reduced(self, reduced: Plane, job: Job) -> Plane:
        """From the result of `reduce`, to an array of shape (n_arrays, height, width)."""
        raise NotImplementedError
