"""The sources as whole planes, for alignment. A very large one is halved until it is not."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Grid, Region, shape_of, shrunk, whole
from sparsefuse.io._rasters import Raster
from sparsefuse.io._transform_files import Transform
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._geometry import size_of
from sparsefuse.pipeline._layers import layer_of
from sparsefuse.pipeline._range import Window
from sparsefuse.transforms._pyramid import even_sided, reduce

_MAX_PIXELS = 2**25
_N_RECENT = 3


def ends(n_frames: int) -> list[int]:
    """Return the first, middle and last frames."""
    return sorted({0, n_frames // 2, n_frames - 1})


def n_halvings(shape: tuple[int, ...]) -> int:
    return max(math.ceil(math.log(shape[0] * shape[1] / _MAX_PIXELS, 4)), 0)


def blocks(shape: tuple[int, ...]) -> Grid:
    return Grid.regular(shape, (512, 8192))


def plane_block(image: Raster, block: Region, window: Window) -> Plane:
    plane = luma(layer_of(image[block]).pixels, window, 1)
    for _ in range(n_halvings(image.shape)):
        plane = reduce(even_sided(plane), 1)
    return plane


class Planes:
    """Each is read when it is needed, and only the latest few are kept."""

    def __init__(self, images: Sequence[Raster], windows: Sequence[Window]) -> None:
        self.images, self.windows = images, windows
        self.scales = [2 ** n_halvings(each.shape) for each in images]
        self.shapes = [
            shape_of(shrunk(whole(each.shape), scale))
            for each, scale in zip(images, self.scales, strict=True)
        ]
        self._recent: dict[int, Plane] = {}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Plane:
        if (plane := self._recent.get(index)) is None:
            plane, image = np.empty(self.shapes[index], np.float32), self.images[index]
            for block in blocks(image.shape).regions():
                place = shrunk(block, self.scales[index])
                plane[place] = plane_block(image, block, self.windows[index])
            self._recent = dict([*self._recent.items(), (index, plane)][-_N_RECENT:])
        return plane

    def transform(self, matrices: NDArray[np.float64], reference: int) -> Transform:
        """Scale matrices between these planes up to the sources' own sizes."""
        growths = np.array([np.diag([scale, scale, 1.0]) for scale in self.scales])
        matrices = growths @ matrices @ np.linalg.inv(growths[reference])
        return Transform(matrices, [size_of(each.shape) for each in self.images], reference)
