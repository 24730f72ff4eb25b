"""How the sources lie on the result's grid, and reading them onto it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, shape_of
from sparsefuse.io._rasters import Raster
from sparsefuse.io._transform_files import Transform
from sparsefuse.pipeline._layers import Layer, layer_of
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import region_sampled, warp


class Geometry(NamedTuple):
    shapes: Sequence[tuple[int, ...]]
    """The sources' own, with their channels."""
    reference: int
    matrices: Sequence[NDArray[np.float64] | None]
    """From the grid to each source that does not already lie on it."""

    @classmethod
    def plain(cls, shapes: Sequence[tuple[int, ...]], reference: int) -> "Geometry":
        return cls(shapes, reference, [None] * len(shapes))

    @classmethod
    def transformed(
        cls, shapes: Sequence[tuple[int, ...]], transform: Transform, reference: int | None
    ) -> "Geometry":
        if (sizes := list(map(size_of, shapes))) != list(transform.sizes):
            was, now = (
                " and ".join(f"{x}x{y}" for x, y in each) for each in (transform.sizes, sizes)
            )
            is_shuffled = sorted(sizes) == sorted(transform.sizes)
            advice = "give them in the same order" if is_shuffled else "register these sizes anew"
            raise ValueError(f"the transform is for sources of sizes {was}, not {now}; {advice}")
        if reference is None:
            matrices, reference = transform.matrices, transform.reference
        else:
            matrices = transform.matrices @ np.linalg.inv(transform.matrices[reference])
        needed = [
            None if size == sizes[reference] and np.allclose(matrix, np.eye(3)) else matrix
            for matrix, size in zip(matrices, sizes, strict=True)
        ]
        return cls(shapes, reference, needed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.shapes[self.reference][0], self.shapes[self.reference][1]

    def source_region(self, index: int, region: Region) -> Region:
        """Return the part of a source that `layer` reads."""
        if (matrix := self.matrices[index]) is None:
            return region
        return region_sampled(matrix, region, self.shapes[index], _blur_radius(matrix))

    def layer(
        self, image: Raster, index: int, region: Region, n_threads: int, continuation: Any = None
    ) -> Layer:
        """Gaps take their values from `continuation`, a small picture of the whole source."""
        read = self.source_region(index, region)
        pixels, opacity = layer = layer_of(image[read])
        if opacity is not None and continuation is not None:
            rows, columns = (
                np.arange(span.start, span.stop) * small // side
                for span, small, side in zip(read, continuation.shape, image.shape, strict=False)
            )
            np.copyto(pixels.T, continuation[rows][:, columns].T, where=(opacity == 0).T)
        if (matrix := self.matrices[index]) is None:
            return layer

        def warped(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
            return warp(values, matrix, shape_of(region), n_threads, (read, region))

        if radius := _blur_radius(matrix):
            channels = np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(np.float32)
            blurred = np.dstack([box_mean(each, radius, n_threads) for each in channels])
            blurred += 0.5 * (pixels.dtype.kind == "u")
            pixels = blurred.astype(pixels.dtype).reshape(pixels.shape)
        pixels, inside = warped(pixels)
        if opacity is None:
            return Layer(pixels, None if inside.all() else inside.astype(np.float32))
        inside &= warped(np.float32(1) * (opacity == 0))[0] < 0.01
        return Layer(pixels, (1 - warped(1 - opacity)[0].clip(0, 1)) * inside)


def size_of(shape: tuple[int, ...]) -> tuple[int, int]:
    return shape[1], shape[0]


def require_same_size(shapes: Sequence[tuple[int, ...]], names: Sequence[str], advice: str) -> None:
    for shape, name in zip(shapes, names, strict=True):
        if shape[:2] != shapes[0][:2]:
            raise ValueError(
                f"sizes differ: {names[0]} is {shapes[0][1]}x{shapes[0][0]}, "
                f"but {name} is {shape[1]}x{shape[0]}; {advice}"
            )


def _blur_radius(matrix: NDArray[np.float64]) -> int:
    """A source that shrinks by much would alias."""
    shrink = abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]) ** 0.5
    return round(shrink / 2) if shrink > 1.5 else 0


def stretching(shapes: Sequence[tuple[int, ...]], reference: int) -> Transform:
    """Return the transform that stretches each source over the reference."""
    sizes = list(map(size_of, shapes))
    matrices = [np.diag([*np.divide(size, sizes[reference]), 1]) for size in sizes]
    return Transform(np.array(matrices), sizes, reference)
