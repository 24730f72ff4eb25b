"""Rectangles of pixels, and the one way in which images are cut into tiles."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Region = tuple[slice, slice]
"""Rows and columns, with every bound given."""


def whole(shape: Sequence[int]) -> Region:
    return slice(0, shape[0]), slice(0, shape[1])


def shape_of(region: Region) -> tuple[int, int]:
    return region[0].stop - region[0].start, region[1].stop - region[1].start


def grown(region: Region, margin: int, shape: Sequence[int], step: int = 1) -> Region:
    """Add a margin, as far as `shape` allows, and start at a multiple of `step`."""
    rows, columns = (
        slice(max(span.start - margin, 0) // step * step, min(span.stop + margin, side))
        for span, side in zip(region, shape, strict=False)
    )
    return rows, columns


def shrunk(region: Region, scale: int) -> Region:
    rows, columns = (slice(span.start // scale, -(-span.stop // scale)) for span in region)
    return rows, columns


def within(region: Region, outer: Region) -> Region:
    """Return the part of `region` that lies in `outer`, counted from the corner of `outer`."""
    rows, columns = (
        slice(max(span.start, frame.start) - frame.start, min(span.stop, frame.stop) - frame.start)
        for span, frame in zip(region, outer, strict=True)
    )
    return rows, columns


def assembled(
    region: Region, parts: Iterable[tuple[Region, Any]], before: tuple[int | slice, ...] = ()
) -> NDArray[Any]:
    """Cut `region` out of pieces that cover it. `before` indexes any axes ahead of their rows."""
    axis = sum(isinstance(each, slice) for each in before)
    out: Any = None
    for place, piece in parts:
        values = piece[*before, *within(region, place)]
        if values.shape[axis : axis + 2] == shape_of(region):
            return values
        if out is None:
            shape = (*values.shape[:axis], *shape_of(region), *values.shape[axis + 2 :])
            out = np.empty(shape, values.dtype)
        out[*[slice(None)] * axis, *within(place, region)] = values
    return out


def shifted(part: Region, outer: Region) -> Region:
    """Undo `within`."""
    rows, columns = (
        slice(span.start + frame.start, span.stop + frame.start)
        for span, frame in zip(part, outer, strict=True)
    )
    return rows, columns


def picked(pixels: NDArray[Any], picks: Region) -> NDArray[Any]:
    """Return `pixels[picks].copy()`, which with a step is several times slower in colour."""
    if pixels.ndim == 2 or picks[1].step == 1:
        return pixels[picks].copy()
    return pixels[picks[0]].take(np.arange(pixels.shape[1])[picks[1]], axis=1)


def mosaic(pieces: Sequence[NDArray[Any]], n_columns: int) -> NDArray[Any]:
    """Join pieces that come in reading order."""
    starts = range(0, len(pieces), n_columns)
    return np.vstack([np.hstack(pieces[start : start + n_columns]) for start in starts])


class Grid(NamedTuple):
    """Tiles between edges, numbered in reading order."""

    row_edges: Sequence[int]
    column_edges: Sequence[int]

    @classmethod
    def regular(cls, shape: Sequence[int], tile: Sequence[int]) -> Grid:
        return cls(*([*range(0, shape[axis], tile[axis]), shape[axis]] for axis in (0, 1)))

    @classmethod
    def even(cls, region: Region, side: int, unit: int = 1) -> Grid:
        """Cut a region into nearly equal tiles of about `side`, at multiples of `unit` into it."""
        edges = []
        for span, length in zip(region, shape_of(region), strict=True):
            count = -(-length // side)
            starts = (span.start + at * length // count // unit * unit for at in range(count))
            edges.append([*starts, span.stop])
        return cls(*edges)

    def with_halos(
        self, halo: int, shape: Sequence[int], step: int = 1
    ) -> list[tuple[Region, Region]]:
        """Return each tile's own region, and that region `grown`."""
        return [(core, grown(core, halo, shape, step)) for core in self.regions()]

    @property
    def n_columns(self) -> int:
        return len(self.column_edges) - 1

    def regions(self) -> list[Region]:
        rows, columns = (itertools.starmap(slice, itertools.pairwise(each)) for each in self)
        return list(itertools.product(rows, columns))

    def over(self, region: Region) -> list[tuple[int, Region]]:
        """Return the number and place of each tile that `region` touches."""
        rows, columns = (
            [
                (index, slice(edges[index], edges[index + 1]))
                for index in range(
                    bisect.bisect(edges, span.start) - 1, bisect.bisect_left(edges, span.stop)
                )
            ]
            for edges, span in zip(self, region, strict=True)
        )
        n_columns = self.n_columns
        return [(y * n_columns + x, (down, across)) for y, down in rows for x, across in columns]
