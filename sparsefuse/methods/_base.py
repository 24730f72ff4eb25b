"""What a fusion method is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]
"""A C-ordered grey image on the scale 0 to 1."""


class Job(NamedTuple):
    """What the pipeline tells a method about a fusion."""

    task: str
    n_threads: int
    wants_weights: bool = False
    device: str = "cpu"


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

    def fit(self, planes: Sequence[Plane], job: Job) -> Self:
        """Return a copy that holds whatever depends on whole images, for any number of `fuse`s."""
        return self

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        raise NotImplementedError
