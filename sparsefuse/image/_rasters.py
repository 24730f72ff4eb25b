"""Pixels that are read a part at a time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Grid, Region, assembled


class Raster(Protocol):
    """Gives an array for a `Region`; or, with outer axes, a raster for an index along them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> NDArray[Any]: ...


@dataclasses.dataclass(frozen=True)
class LazyRaster:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], Any]

    def __getitem__(self, index: Any, /) -> NDArray[Any]:
        return self.read(index)


def patchwork(
    grid: Grid, piece: Callable[[int], Raster], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> LazyRaster:
    """Join the grid's tiles, of which `piece` gives one by its number."""

    def read(region: Region) -> NDArray[Any]:
        return assembled(region, ((place, piece(index)) for index, place in grid.over(region)))

    return LazyRaster(shape, dtype, read)


def stacked(slices: Sequence[Raster]) -> LazyRaster:
    """Put a new outer axis before any that the slices have."""

    def read(index: tuple[int, ...]) -> Raster:
        return slices[index[0]][index[1:]] if index[1:] else slices[index[0]]

    return LazyRaster((len(slices), *slices[0].shape), slices[0].dtype, read)
