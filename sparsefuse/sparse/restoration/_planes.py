"""From a caller's pixels to planes that can be restored one by one, and back."""

from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._threads import spans
from sparsefuse.image import Image, Window, as_image
from sparsefuse.image._luma import unit_range
from sparsefuse.transforms._patches import Floats

# Brightness and two differences of colour. The rows are orthogonal and of one length, so that
# independent noise stays independent, and equally strong in each plane.
_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.float32)
_OPPONENTS /= 3**0.5 * np.linalg.norm(_OPPONENTS, axis=1, keepdims=True)
_ROWS_AT_ONCE = 64


class Picture(NamedTuple):
    samples: NDArray[Any]
    """The caller's own, of shape (height, width, 1 to 4), with any alpha last."""
    invalid: NDArray[np.bool_]
    """Of the colours' shape: what is masked, NaN or infinite."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, image: Any) -> Picture:
        if isinstance(image, Image | PIL.Image.Image):
            if (image := as_image(image)).outer_axes:
                raise ValueError(f"image must be one picture, but has the axes {image.axes}")
            image = image.to_array()
        array = np.asanyarray(_checks.untracked(image))
        n_colours = 3 if as_image(array, "image").has_colour else 1
        samples = np.atleast_3d(np.asarray(array))
        invalid = ~np.isfinite(samples[..., :n_colours])
        if np.ma.is_masked(array):
            invalid |= np.atleast_3d(np.ma.getmaskarray(array))[..., :n_colours]
        return cls(samples, invalid, array.shape)

    @property
    def colours(self) -> NDArray[Any]:
        return self.samples[..., : self.invalid.shape[2]]

    @property
    def mixing(self) -> Floats:
        """The matrix from a pixel's colours to its planes."""
        return _OPPONENTS if self.invalid.shape[2] == 3 else np.ones((1, 1), np.float32)

    def transparent(self) -> NDArray[np.bool_]:
        """Return where alpha hides the pixel. Alpha that is zero everywhere is only padding."""
        alpha = self.samples[..., self.invalid.shape[2] :]
        return (alpha == 0).any(axis=2) & alpha.any()

    def window(self) -> Window:
        """Return the lowest and highest valid values."""
        valid = self.colours[~self.invalid] if self.invalid.any() else self.colours
        return Window(float(valid.min()), float(valid.max()))

    def planes(self, window: Window) -> Floats:
        """Return brightness, from 0 to 1, and then any differences of colour."""
        planes = np.empty((len(self.mixing), *self.shape[:2]), np.float32)
        for rows in spans(self.shape[0], _ROWS_AT_ONCE):
            valid = np.where(self.invalid[rows], False, self.colours[rows])
            values = unit_range(valid, window) if window.span else np.zeros(valid.shape)
            planes[:, rows] = np.moveaxis(values @ self.mixing.T, 2, 0)
        return planes

    def restored(self, planes: Floats, window: Window, only_invalid: bool = False) -> NDArray[Any]:
        """Undo `planes`, into a copy of the caller's pixels."""
        result, unmixing = self.samples.copy(), np.linalg.inv(self.mixing)
        for rows in spans(self.shape[0], _ROWS_AT_ONCE):
            values = (np.moveaxis(planes[:, rows], 0, 2) @ unmixing.T).astype(np.float64)
            values = np.clip(window.low + window.span * values, *window)
            np.copyto(
                result[rows, :, : len(planes)],
                values if result.dtype.kind == "f" else np.rint(values),
                "unsafe",
                self.invalid[rows] if only_invalid else True,
            )
        return result.reshape(self.shape)
