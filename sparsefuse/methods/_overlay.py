"""Heat as a scale to read from, rather than fused with the photograph."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse.image import Layer
from sparsefuse.image._luma import luma, unit_range
from sparsefuse.methods._base import Composite, Job, Method, Plane, Tiling, option
from sparsefuse.transforms._filters import box_mean

DEFAULT_COLORMAP = "inferno"
_SIDE_PER_RADIUS = 1000  # A larger photograph has wider edges.
_SHADOW = 0.2  # Edges count relative to the light on them, down to about this much.
_GRAIN = 0.015  # A relative contrast that is taken for noise
_GAIN, _STRONGEST = 4, 0.7


def _finite(value: Any, name: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise OptionError(f"{name} must be a number, got {value!r}")
    return float(value)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Overlay(Method):
    """Heat in a colour map's own colours, with the photograph's edges laid in."""

    paper = "none; see docs/thermal.md"
    infrared_first = True

    above: float | None = option(None, _finite, "colour only what is warmer, in the source's unit")
    below: float | None = option(None, _finite, "colour only what is colder")
    edges: float = option(1.0, _checks.non_negative, "their strength; 0 leaves pure colours")
    colorbar: bool = option(False, _checks.boolean, "add the scale at the right")
    unit: str | None = option(None, lambda text, name: str(text), "for it, if no file says")
    source: int = 0
    """The one whose values are shown."""
    colours: Any = None
    """The colour map, of shape (n_colours, 3)."""

    def tiling(self, job: Job) -> Tiling:
        return Tiling(2 * _radius(job) + 1)

    def shows(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Two thresholds give what lies between them or, the other way round, what lies outside."""
        is_warm = values > np.float64(-math.inf if self.above is None else self.above)
        is_cold = values < np.float64(math.inf if self.below is None else self.below)
        is_outside = self.above is not None and self.below is not None and self.above >= self.below
        return is_warm | is_cold if is_outside else is_warm & is_cold

    def coloured(self, plane: NDArray[Any]) -> Plane:
        steps = len(self.colours)
        return self.colours.take(np.minimum(plane * steps, steps - 1).astype(np.intp), axis=0)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Composite:
        (thermal, window), (photograph, scale) = job.layers
        heat = self.coloured(luma(thermal.pixels, window))
        edges = self._edges(luma(photograph.pixels, scale), opacity_of(photograph), job)
        heat += edges * np.where(edges > 0, 1 - heat, heat)  # Towards white or black keeps the hue.
        is_shown = self.shows(np.atleast_3d(thermal.pixels).mean(axis=2))
        is_shown &= (
            opacity_of(thermal) > 0.5
        )  # A blend with the photograph would be a false colour.
        backdrop = np.atleast_3d(unit_range(photograph.pixels, scale))
        picture = np.where(is_shown[..., np.newaxis], heat, backdrop)
        return Composite(np.moveaxis(picture, 2, 0), np.maximum(is_shown, opacity_of(photograph)))

    def _edges(self, plane: Plane, opacity: Plane, job: Job) -> Plane:
        """Return from -1 to 1, and exactly 0 where the photograph is smooth."""
        radius = _radius(job)
        blurred = box_mean(box_mean(plane, radius, job.n_threads), radius, job.n_threads)
        contrast = (plane - blurred) / (blurred + _SHADOW)
        contrast -= contrast.clip(-_GRAIN, _GRAIN)
        if opacity.min() < 1:  # Where the photograph ends is no edge of the scene.
            contrast *= box_mean(opacity, 2 * radius + 1, job.n_threads) > 0.999
        return _STRONGEST * np.tanh(self.edges * _GAIN * contrast)[..., np.newaxis]


def _radius(job: Job) -> int:
    return 1 + min(job.shape) // _SIDE_PER_RADIUS


def opacity_of(layer: Layer) -> Plane:
    return np.ones(layer.pixels.shape[:2], np.float32) if layer.opacity is None else layer.opacity
