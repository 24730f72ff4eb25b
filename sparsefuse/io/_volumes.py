"""What the formats of volumes share."""

import logging
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._extras import require
from sparsefuse.image import Image, LazyRaster
from sparsefuse.io._format import Format

_logger = logging.getLogger("sparsefuse")
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
"""And back."""
_HARMLESS_SHEAR = 0.05  # Voxels, across the whole volume


class VolumeFormat(Format):
    holds_alpha = False
    outer_axes = "TZ"

    def storable_dtype(self, dtype: np.dtype[Any], has_colour: bool) -> np.dtype[Any]:
        return np.dtype(np.uint8) if has_colour else super().storable_dtype(dtype, has_colour)


def planes_of(image: Image) -> Iterator[NDArray[Any]]:
    """Yield one slice at a time, little-endian, so that the volume is never copied."""
    for index in np.ndindex(image.outer_shape):
        yield np.ascontiguousarray(image.at(index).to_array(), image.dtype.newbyteorder("<"))


def write_voxels(file: IO[bytes], image: Image) -> None:
    file.writelines(each.data.cast("B") for each in planes_of(image))


def gzipped(file: IO[bytes]) -> IO[bytes]:
    """Return a fast writer of one gzip member; viewers in browsers read no more than that."""
    require("isal", "medical")
    from isal import igzip

    return igzip.IGzipFile("", "wb", 1, file, mtime=0)  # type: ignore[return-value]


def value_range(image: Image) -> tuple[float, float]:
    """Return the lowest and highest finite values."""
    finite = (x[np.isfinite(x)] if x.dtype.kind == "f" else x for x in planes_of(image))
    ends = [float(end) for each in finite if each.size for end in (each.min(), each.max())]
    return min(ends, default=0), max(ends, default=0)


def unsheared(image: Image) -> Image:
    """Return a volume on perpendicular axes, by moving each slice within its own plane."""
    assert image.affine is not None
    directions, triangle = np.linalg.qr(image.affine[:3, :3])
    affine, shear = image.affine.copy(), triangle / np.diag(triangle)[:, np.newaxis]
    affine[:3, :3] = directions * np.diag(triangle)
    last = np.array([*image.shape[::-1], image.length("Z")]) - 1
    moves = ((shear - np.eye(3)) * last)[:2]
    if np.abs(moves).sum(axis=1).max() < _HARMLESS_SHEAR:
        return image.replace(affine=affine)

    _logger.info("Moving the slices onto perpendicular axes, as few programs read a sheared NIfTI.")
    before = np.ceil(-moves.clip(max=0).sum(axis=1).round(3))
    after = np.ceil(moves.clip(min=0).sum(axis=1).round(3))
    affine[:3, 3] -= affine[:3, :2] @ before
    width, height = map(int, last[:2] + 1 + before + after)
    black = 0 if image.has_colour else value_range(image)[0]

    def read(index: tuple[int, ...]) -> NDArray[Any]:
        left, top = before + shear[:2, 2] * (index[-1] if "Z" in image.axes else 0)
        plane = np.asarray(image.at(index).to_array(), np.result_type(image.dtype, "f4")) - black
        if abs(moves[0, 1]) > 1e-3:  # A gantry's tilt moves all rows alike.
            lefts = left + shear[0, 1] * np.arange(len(plane))
            plane = np.array([_moved(*each, width) for each in zip(plane, lefts, strict=True)])
        elif width > plane.shape[1]:
            plane = _moved(plane.swapaxes(0, 1), left, width).swapaxes(0, 1)
        plane = _moved(plane, top, height) + black
        return (plane if image.dtype.kind == "f" else plane.round()).astype(image.dtype)

    shape = *image.outer_shape, height, width, *[3] * image.has_colour
    pixels = LazyRaster(shape, image.dtype, read) if image.outer_axes else read(())
    return image.replace(pixels=pixels, mask=None, affine=affine)


def _moved(values: NDArray[Any], start: float, length: int) -> NDArray[Any]:
    """Interpolate along the first axis, into zeros. SciPy's `shift` takes ten times as long."""
    whole, part = divmod(round(max(float(start), 0), 3), 1)
    result = np.zeros((length + 1, *values.shape[1:]), values.dtype)
    np.multiply(values, 1 - part, out=result[int(whole) :][: len(values)])
    if part:
        result[int(whole) + 1 :][: len(values)] += part * values
    return result[:length]
