"""The images of one scene, set up, aligned and fused in this process."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Grid, Region, whole
from sparsefuse._threads import thread_count
from sparsefuse.io._picture import LARGE_PIXELS
from sparsefuse.io._rasters import Raster, Scratch, patchwork
from sparsefuse.io._read import tidy
from sparsefuse.io._transform_files import Transform
from sparsefuse.pipeline._alignment import (
    find_matrices,
    looks_misaligned,
    transform_if_needed,
)
from sparsefuse.pipeline._geometry import Geometry, require_same_size
from sparsefuse.pipeline._layers import checked_image, has_alpha, has_colour
from sparsefuse.pipeline._plan import Output, Plan
from sparsefuse.pipeline._planes import Planes
from sparsefuse.pipeline._range import DataRange, Window, output_window
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._runner import Runner
from sparsefuse.pipeline._setup import Setup, check_reference, default_reference, set_up
from sparsefuse.pipeline._tile import Tile
from sparsefuse.pipeline._tiling import fuse_tiles

ALIGNMENT_ADVICE = "use --align or --transform"


def checked_images(images: Iterable[Any], scratch: Scratch) -> list[Raster]:
    """Arrays that an iterator or a store makes have no other owner, so they go to `scratch`."""
    if has_colour(getattr(images, "shape", ())):
        raise ValueError("that is one colour image; give a list of two or more")
    checked = (checked_image(image, f"source {index}") for index, image in enumerate(images))
    if not isinstance(images, Sequence | np.ndarray):
        checked = (scratch.keep(each) if type(each) is np.ndarray else each for each in checked)
    rasters = list(checked)
    if len(rasters) < 2:
        raise OptionError(f"fusion needs at least two sources, got {len(rasters)}")
    return rasters


def source_names(count: int) -> list[str]:
    return [f"source {index}" for index in range(count)]


class Sources:
    def __init__(
        self,
        images: Iterable[Any],
        recipe: Recipe | None = None,
        *,
        names: Sequence[str] | None = None,
        task: str | None = None,
        data_range: DataRange = None,
        reference: int | None = None,
        n_threads: int | None = None,
        scratch: Scratch | None = None,
        is_part: bool = False,
    ) -> None:
        """With a recipe, they are also checked against its method, and aligned as it says."""
        scratch = scratch or Scratch()
        self.images, self.n_threads = checked_images(images, scratch), thread_count(n_threads)
        self.names = names or source_names(len(self.images))
        self.shapes = [tuple(image.shape) for image in self.images]
        check_reference(reference, len(self.images))
        if recipe:
            recipe.admit(self.shapes, self.names)
        self._runner, self._given_reference = (
            Runner(self.images, self.n_threads, scratch),
            reference,
        )
        self.setup: Setup = set_up(self._runner, self.names, task, data_range, is_part)
        self.geometry = Geometry.plain(
            self.shapes,
            default_reference(self.task, self.shapes) if reference is None else reference,
        )
        if recipe:
            self.align(recipe.align, recipe.transform)

    @property
    def task(self) -> str:
        return self.setup.task

    @property
    def reference(self) -> int:
        return self.geometry.reference

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images[self.reference].dtype.newbyteorder("=")

    @property
    def output_window(self) -> Window:
        return output_window(self.dtype, self.setup.windows, self.reference)

    def tile(self, region: Region | None = None) -> Tile:
        region = region or whole(self.geometry.shape)
        return Tile(self.images, self.setup, self.geometry, region, self.n_threads)

    def find_transform(self) -> Transform:
        planes, is_stack = Planes(self.images, self.setup.windows), self.task == "focus"
        matrices = find_matrices(planes, self.names, self.reference, is_stack, self.n_threads)
        return planes.transform(matrices, self.reference)

    def align(self, align: bool | None, transform: Transform | None = None) -> Self:
        """Bring the sources onto the reference's grid."""
        if align:
            transform = self.find_transform()
        elif transform is None:
            require_same_size(self.shapes, self.names, ALIGNMENT_ADVICE)
            is_checked = align is None and self.task == "focus"
            if is_checked and looks_misaligned(self._runner, self.setup, self.shapes):
                planes = Planes(self.images, self.setup.windows)
                transform = transform_if_needed(planes, self.names, self.reference, self.n_threads)
        if transform is not None:
            self.geometry = Geometry.transformed(self.shapes, transform, self._given_reference)
        return self

    def output(self, dtype: np.dtype[Any] | None = None) -> Output:
        """Describe the image in the sources' dtype, or in the whole range of another."""
        gaps, matrices = self.setup.has_gaps, self.geometry.matrices
        is_ever_empty = all(x or each is not None for x, each in zip(gaps, matrices, strict=True))
        is_clear = any(x and has_alpha(each) for x, each in zip(gaps, self.shapes, strict=True))
        dtype = self.dtype if dtype is None else dtype
        return Output(dtype, dtype == self.dtype, is_ever_empty and is_clear)

    def plan(self, recipe: Recipe, dtype: np.dtype[Any] | None = None) -> Plan:
        return Plan(self.setup, self.geometry, recipe, self.output(dtype))

    def fuse(self, recipe: Recipe, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
        return np.ascontiguousarray(self.run(recipe, self.output(dtype))[0])

    def run(self, recipe: Recipe, output: Output, *, may_spill: bool = False) -> list[Raster]:
        """Return the image and the map, of those that are wanted. Large ones may stay on disk."""
        plan = Plan(self.setup, self.geometry, recipe, output)
        grid, tiles = fuse_tiles(self._runner, plan, [self.task], self.geometry, recipe)
        shape = self.geometry.shape
        if may_spill and shape[0] * shape[1] > LARGE_PIXELS:
            kept = zip(*(list(map(self._runner.keep, each)) for each in tiles), strict=True)
            results: list[Raster] = [
                patchwork(grid, pieces.__getitem__, shape + pieces[0].shape[2:], pieces[0].dtype)
                for pieces in kept
            ]
        else:
            results = _pasted(grid, tiles, shape)
        return list(map(tidy, results))


def _pasted(grid: Grid, tiles: Iterable[list[NDArray[Any]]], shape: tuple[int, int]) -> list[Any]:
    wholes: list[NDArray[Any]] = []
    for region, parts in zip(grid.regions(), tiles, strict=True):
        if region == whole(shape):
            return parts
        wholes = wholes or [np.empty(shape + part.shape[2:], part.dtype) for part in parts]
        for each, part in zip(wholes, parts, strict=True):
            each[region] = part
    return wholes
