"""Denoising and inpainting image files."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._tasks import Task
from sparsefuse.fusion._colour import in_range
from sparsefuse.fusion._levels import levels_of, output_window
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import survey
from sparsefuse.image import Image, Window, full_window
from sparsefuse.image._luma import unit_range
from sparsefuse.io._files import remove_drafts
from sparsefuse.io._format import Limits, format_to_write
from sparsefuse.io._images import read_one, require_storable
from sparsefuse.sparse.restoration._denoise import denoise
from sparsefuse.sparse.restoration._inpaint import inpaint
from sparsefuse.workflows._outputs import Outputs

_logger = logging.getLogger("sparsefuse")


class Restoring(NamedTuple):
    """A job from one picture's file to another."""

    path: Path
    output: Path
    overwrite: bool = False
    keep_location: bool = False
    max_pixels: int | None = None
    n_threads: int | None = None

    def denoise(self, sigma: float | None) -> None:
        if sigma is not None:
            _checks.non_negative(sigma, "--sigma")
        self._run(lambda pixels: denoise(pixels, sigma, n_threads=self.n_threads))

    def inpaint(self, mask: Path) -> None:
        def fill(pixels: NDArray[Any]) -> NDArray[Any]:
            missing = _read_mask(mask, pixels.shape[:2], self.max_pixels)
            return inpaint(pixels, missing, n_threads=self.n_threads)

        self._run(fill, [mask])

    def _run(self, restore: Callable[[Any], NDArray[Any]], inputs: Sequence[Path] = ()) -> None:
        kind = format_to_write(self.output)
        (outputs := Outputs([self.path, *inputs], self.overwrite)).check(self.output)
        image = read_one(self.path, Limits(self.max_pixels))
        require_storable(self.output, image, self.max_pixels)
        location = image.metadata.location if self.keep_location else None
        image = image.replace(
            pixels=restore(image.to_array()),
            mask=None,
            metadata=image.metadata._replace(location=location),
        )
        if (dtype := kind.storable_dtype(image.dtype, image.has_colour)) != image.dtype:
            _logger.info("Writing %s, as this format cannot hold %s.", dtype, image.dtype)
            image = _converted(image, dtype)
        outputs.write_image(self.output, image)
        remove_drafts(self.output.parent, [self.output.name])


def _read_mask(path: Path, shape: tuple[int, ...], max_pixels: int | None) -> NDArray[np.bool_]:
    """Return where the picture is bright; or, of paint on a clear layer, where it is opaque."""
    if (image := read_one(path, Limits(max_pixels))).shape != shape:
        raise ValueError(
            f"the mask {path} is {image.shape[1]}x{image.shape[0]}, but the image is "
            f"{shape[1]}x{shape[0]}"
        )
    pixels, opacity = image.read()
    if opacity is not None and not image.has_alpha:
        raise ValueError(f"the mask {path} has NaN or pixels without data")
    marks = np.atleast_3d(pixels).max(axis=2) if opacity is None else opacity
    if not marks.any():
        _logger.warning("The mask %s marks nothing; make it white where pixels are missing.", path)
    return marks > marks.max() / 2  # Compression leaves specks in the black.


def _converted(image: Image, dtype: np.dtype[Any]) -> Image:
    """Scale to another dtype, as a fusion's result would be."""
    levels = levels_of(survey([image], Runner(1)), Task.FOCUS, [None])
    samples, window = image.to_array(), output_window(dtype, image.dtype, levels, 0)
    pixels = in_range(unit_range(samples, levels[0].window), dtype, window)
    if image.has_alpha:
        clear_to_opaque = Window(0, image.opaque or full_window(image.dtype).high)
        opacity = unit_range(samples[..., -1], clear_to_opaque)
        pixels[..., -1] = in_range(opacity, dtype, full_window(dtype))
    return image.replace(pixels=pixels.astype(dtype), opaque=None)
