"""A scan of function, such as PET or a statistical map, in colour over the anatomy."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparsefuse.image._luma import luma
from sparsefuse.methods import _blending as blending
from sparsefuse.methods._base import Composite, Job, Plane, Tiling
from sparsefuse.methods._overlay import Overlay, opacity_of

_OPACITY = 0.85
_SHADING = 0.25  # How far dark anatomy dims a colour. Dimming keeps the hue, and so the value.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Uptake(Overlay):
    """What `auto` and `overlay` become for such a scan."""

    infrared_first = False

    fade: float = 0.0
    """The colour comes in over so much past `above`."""
    n_sources: int = 2

    def tiling(self, job: Job) -> Tiling | None:  # type: ignore[override]
        return Tiling(0, streams=True) if self.n_sources == 2 else None

    def fuse(self, planes: Sequence[Plane], job: Job) -> Composite:
        function, window = job.layers[self.source]
        anatomy, seen = self._anatomy(planes, job)
        opacity = np.float32(_OPACITY) * self.shows(function.pixels)
        if self.fade and self.above is not None:
            opacity *= np.clip((function.pixels - self.above) / np.float32(self.fade), 0, 1)
        if function.opacity is not None:
            opacity *= function.opacity
        channels = np.repeat(anatomy[np.newaxis], 3, axis=0)
        shown = np.flatnonzero(opacity > 0)  # Most of a body is clear.
        grey, share = anatomy.take(shown), opacity.take(shown)
        colours = self.coloured(luma(function.pixels, window).take(shown))
        under, light = (1 - share) * grey, share * (1 - _SHADING * (1 - grey))
        for channel, colour in zip(channels.reshape(3, -1), colours.T, strict=True):
            channel[shown] = under + light * colour
        return Composite(channels, np.maximum(seen, opacity > 0))

    def _anatomy(self, planes: Sequence[Plane], job: Job) -> tuple[Plane, Plane]:
        """Return the other sources as one plane, and its opacity."""
        others = [at for at in range(self.n_sources) if at != self.source]
        if len(others) == 1:
            layer, window = job.layers[others[0]]
            return luma(layer.pixels, window), opacity_of(layer)
        scans = [planes[at] for at in others]
        fused = blending.blend(scans, scans, blending.SETTINGS[job.task], False, job)
        return fused.clip(0, 1), np.ones_like(fused)
