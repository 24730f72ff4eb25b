"""What samples tell of a stack, and its frames as they are then fused."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse.image._luma import BLUE, RED, kernel_input, luma, luma_of, on_unit_scale
from sparsefuse.methods._base import Job, Plane
from sparsefuse.methods._structure import QUIET, Denoising
from sparsefuse.methods.focus._exposure import dim_frames, gains_of
from sparsefuse.transforms._filters import smooth

_logger = logging.getLogger("sparsefuse")
_LEAST_NOISE = 0.002  # Of the stack's contrast: about what rounding to 8 bits adds
_ODDLY_NOISY = 1.5  # Times the stack's usual noise
_ZERO, _ONE, _NEAR_WHITE = (np.float32(each) for each in (0, 1, 0.9))


class Stack(NamedTuple):
    gains: Plane
    """Of shape (n_frames, n_channels)."""
    noise: float
    denoising: Denoising
    denoises: bool
    noisy_frames: Mapping[int, float]
    """Those whose noise would pass for detail, with how many times the usual it is."""
    dim_frames: Mapping[int, float]

    @classmethod
    def of(
        cls,
        samples: Sequence[Plane],
        colours: Sequence[Plane | None],
        denoising: Denoising,
        denoises: bool,
        job: Job,
    ) -> Self:
        dim, levels = dim_frames(samples), denoising.noise_levels
        lit = [at for at in range(len(samples)) if at not in dim]
        gains = np.ones((len(samples), 1 if all(x is None for x in colours) else 3), np.float32)
        if not job.keeps_values:
            gains[lit] = gains_of([_thinned(samples[x], colours[x], gains.shape[1]) for x in lit])
        noise = stack_noise(
            [samples[at] for at in lit], [0] if denoises else [levels[at] for at in lit]
        )
        limit = math.inf if denoises else max(_ODDLY_NOISY * noise, QUIET)
        noisy = {at: levels[at] / noise for at in lit if levels[at] > limit}
        return cls(gains, noise, denoising, denoises, noisy, dim)

    @property
    def n_channels(self) -> int:
        return self.gains.shape[1]

    def read(self, index: int, job: Job, is_matched: bool = True) -> tuple[Plane, Plane | None]:
        """Return the planes of a `Frame`, and its cover."""
        (pixels, cover), window = job.layers[index]
        if self.n_channels > 1 and pixels.ndim == 2:
            pixels = pixels[..., np.newaxis].repeat(3, axis=2)
        planes = np.empty((4 if self.n_channels > 1 else 1, *pixels.shape[:2]), np.float32)
        gains = self.gains[index] if is_matched else np.ones(self.n_channels, np.float32)
        _fill(*kernel_input(pixels, window), gains, planes.reshape(len(planes), -1))
        if self.noisy_frames and len(planes) == 1:
            planes = planes.repeat(2, axis=0)
        if index in self.noisy_frames:
            planes[0] = self.denoising.view(planes[0], index, job.n_threads)
        if self.denoises:
            planes[0] = self.denoising.cleaned(planes[0], index, job.n_threads)
        if self.denoises and self.n_channels > 1:
            rgb = self.denoising.cleaned_colours(
                planes[1:].transpose(1, 2, 0), index, job.n_threads
            )
            planes[1:] = rgb.transpose(2, 0, 1) + planes[0] - rgb @ [RED, 1 - RED - BLUE, BLUE]
        return planes, None if cover is None else np.ascontiguousarray(cover, np.float32)

    def highlights(self, job: Job) -> Plane:
        """Return the brightest spot of each dim frame."""
        layers = (job.layers[at] for at in self.dim_frames)
        return np.array([smooth(luma(x.pixels, y))[job.core].max() for x, y in layers])

    def lit_frames(self, highlights: Plane, is_told: bool = False) -> list[int]:
        """Leave out dim frames that have no highlight in any tile, as a sparse section would."""
        limits, count = enumerate(self.dim_frames.items()), len(self.gains)
        unlit = [at for n, (at, limit) in limits if highlights[:, n].max() <= limit]
        for index in unlit * is_told:
            _logger.warning("Leaving out frame %d of %d, as it is dark.", index + 1, count)
        return [index for index in range(count) if index not in unlit]


def stack_noise(samples: Sequence[Plane], deviations: Iterable[float]) -> float:
    """It scales with the frames, so a dark stack is fused as a bright one is."""
    some = np.concatenate([each.ravel()[:: len(samples) * 7] for each in samples])
    low, high = np.quantile(some, [0.005, 0.995], method="nearest").tolist()
    usual = float(np.quantile(list(deviations), 0.5, method="lower"))
    return math.hypot(usual, _LEAST_NOISE * (high - low or 1), 1e-7)


def _thinned(grey: Plane, rgb: Plane | None, n_channels: int) -> Plane:
    """Return every other pixel of a frame's sample, with an axis for the channels."""
    if rgb is None:
        return grey[:, ::2, ::2, np.newaxis].repeat(n_channels, axis=3)
    return rgb[:, ::2, ::2] if rgb.shape[:3] == grey.shape else rgb


@kernel
def _fill(values: NDArray[Any], low: float, span: float, gains: Plane, planes: Plane) -> None:
    use_widest_vectors()
    luma, first = planes[0], gains[0]
    if len(planes) == 1:
        for at in range(len(luma)):
            luma[at] = _scaled(on_unit_scale(values[at], low, span), first)
        return
    reds, greens, blues, second, third = planes[1], planes[2], planes[3], gains[1], gains[2]
    for at in range(len(luma)):
        reds[at] = red = _scaled(on_unit_scale(values[3 * at], low, span), first)
        greens[at] = green = _scaled(on_unit_scale(values[3 * at + 1], low, span), second)
        blues[at] = blue = _scaled(on_unit_scale(values[3 * at + 2], low, span), third)
        luma[at] = luma_of(red, green, blue)


@inlined
def _scaled(value: Any, gain: Any) -> Any:
    """What was clipped stays white."""
    whiteness = max(value - _NEAR_WHITE, _ZERO) * (_ONE / (_ONE - _NEAR_WHITE))
    return min(value * (gain + max(_ONE - gain, _ZERO) * whiteness * whiteness), _ONE)
