"""What a stack gives beside its picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Band
from sparsefuse.methods.focus._depth import Depth


class Maps:
    """The most cover that any frame has; and with a `depth`, the indices and depths."""

    def __init__(self, shape: tuple[int, ...], depth: Depth | None) -> None:
        self._shape, self._depth = shape, depth
        self._opacity: Any = np.float32(0)

    def add(self, index: int, opacity: Plane | None, bands: Sequence[Band]) -> None:
        self._opacity = np.maximum(self._opacity, 1 if opacity is None else opacity)
        if self._depth:
            self._depth.add(index, bands)

    def planes(self) -> list[Plane]:
        depths = [self._depth.indices(), self._depth.depths()] if self._depth else []
        return [np.broadcast_to(self._opacity, self._shape).copy(), *depths]
