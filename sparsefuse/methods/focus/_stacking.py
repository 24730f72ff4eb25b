"""The method: each band comes from the frames that are sharpest there."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from sparsefuse._regions import shape_of, shrunk
from sparsefuse._threads import map_blocks
from sparsefuse.image._luma import BLUE, RED, luma
from sparsefuse.methods import _structure as structure
from sparsefuse.methods._base import CoarseLevel, Composite, Job, Method, Plane, Reduced, Tiling
from sparsefuse.methods.focus import _retouch
from sparsefuse.methods.focus._bands import Band, Frame, bands_of
from sparsefuse.methods.focus._constants import Constants, constants_for
from sparsefuse.methods.focus._depth import Depth
from sparsefuse.methods.focus._exposure import dim_frames, gains_of
from sparsefuse.methods.focus._frames import matched_planes
from sparsefuse.methods.focus._noise import stack_noise
from sparsefuse.methods.focus._pyramid import Pyramid, add_enlarged
from sparsefuse.methods.focus._sums import Range
from sparsefuse.transforms._filters import smooth

_logger = logging.getLogger("sparsefuse")
_N_FINE_LEVELS, _FINE_REACH = 3, 64
_COARSE = CoarseLevel(8, _FINE_REACH, 8 * 136, 128, keeps_fine=True)
_ODDLY_NOISY = 1.5  # Times the stack's usual noise


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Stacking(Method):
    """What `auto` becomes, once it has seen samples of a focus stack."""

    constants: Constants
    denoising: structure.Denoising
    denoise: bool
    decision_map: Any
    noise: float
    gains: Plane
    dim_frames: Mapping[int, float]

    @classmethod
    def of(
        cls,
        samples: Sequence[Plane],
        colours: Sequence[Plane | None],
        denoising: structure.Denoising,
        job: Job,
        **options: Any,
    ) -> Self:
        dim = dim_frames(samples)
        lit = [at for at in range(len(samples)) if at not in dim]
        gains = np.ones((len(samples), 1 if all(x is None for x in colours) else 3), np.float32)
        if not job.keeps_values:
            gains[lit] = gains_of(
                [_thinned(samples[at], colours[at], gains.shape[1]) for at in lit]
            )
        noises = [0 if options["denoise"] else denoising.noise_levels[at] for at in lit]
        return cls(
            constants=constants_for(len(lit)),
            denoising=denoising,
            noise=stack_noise([samples[at] for at in lit], noises),
            gains=gains,
            dim_frames=dim,
            **options,
        )

    def tiling(self, job: Job) -> Tiling:
        cleaning = structure.HALO * (self.denoise or bool(self._noisy_frames))
        halo = 0 if self.decision_map is None else _retouch.REACH + cleaning
        if self.constants.copying == 1:
            halo, coarse = halo + _FINE_REACH + cleaning, None
        else:
            halo, coarse = halo + 16, _COARSE._replace(reducing_halo=_FINE_REACH + cleaning)
        return Tiling(halo, _COARSE.scale, coarse, bool(self.dim_frames), streams=True)

    def measure(self, planes: Sequence[Plane], job: Job) -> Plane:
        layers = (job.layers[at] for at in self.dim_frames)
        return np.array([smooth(luma(x.pixels, y))[job.core].max() for x, y in layers])

    def reduce(self, planes: Sequence[Plane], job: Job) -> Reduced:
        """Fuse the fine levels, and pass on the rest of each frame."""
        constants, shape = self.constants, shape_of(job.region)
        n_channels, kept = self.gains.shape[1], self._kept_frames(job)
        pyramid = Pyramid(constants.networks[:_N_FINE_LEVELS], self.noise)
        seen = Range(n_channels, shape)
        depth = Depth(shape, len(self.gains), self.noise) if self._needs_depth(job) else None
        rests = np.empty((len(kept), self._n_planes + 3, *shape_of(shrunk(job.region, 8))), "f4")

        def analyse(index: int) -> tuple[Plane, list[Band]]:
            planes, cover = self._read(index, job)
            split = planes[:1] if constants.copying == 1 else planes
            frame = Frame(split, cover, *np.zeros((2, *shape), np.float32))
            bands = bands_of(frame, constants.fine, self.noise)
            if index in self._noisy_frames and not self.denoise:  # Weigh by the inverse variance.
                handicap = 2 * math.log2(self.denoising.noise_levels[index] / self.noise)
                bands = [x._replace(score=x.score - handicap / x.hardness) for x in bands]
            return planes, bands

        n_threads = job.n_threads if 2**15 < np.prod(shape) < 2**22 // min(len(kept), 8) else 1
        for at, (planes, bands) in enumerate(map_blocks(analyse, kept, n_threads)):
            seen.add(planes[-n_channels:], bands[0].frame.cover)
            if depth:
                depth.add(kept[at], bands)
            if constants.copying == 1:
                pyramid.add([bands[0]._replace(details=planes)])
                continue
            if constants.copying:
                details = bands[0].details[:, : shape[0], : shape[1]]
                details += np.float32(constants.copying) * (planes - details)
            pyramid.add(bands[:-1])
            rests[at] = bands[-1].frame.packed()
        opacity = np.ones(shape, np.float32) if seen.is_whole else seen.opacity
        maps = [depth.indices(), depth.depths()] if depth else []
        fine = pyramid.collapsed(1 - constants.copying)[-n_channels:]
        return Reduced(rests, np.concatenate([fine, seen.lows, seen.highs, [opacity, *maps]]))

    def fuse_reduced(self, reduced: Sequence[Plane], job: Job) -> Plane:
        constants = self.constants
        pyramid = Pyramid(constants.networks[_N_FINE_LEVELS:], self.noise)
        for at in range(len(self._kept_frames(job, is_quiet=True))):
            pyramid.add(bands_of(Frame.unpacked(reduced[at]), constants.coarse, self.noise))
        return pyramid.collapsed()[-self.gains.shape[1] :] * np.float32(1 - constants.copying)

    def fuse(self, planes: Sequence[Plane], job: Job) -> Composite:
        n_channels, fine, coarse = self.gains.shape[1], job.fine, job.coarse
        if fine is None:
            if job.measures is None:
                job = job._replace(measures=self.measure(planes, job)[np.newaxis])
            rests, fine = self.reduce(planes, job)
            if self.constants.copying < 1:
                coarse = self.fuse_reduced(list(rests), job)
        channels, lows, highs = fine[: 3 * n_channels].reshape(3, n_channels, *fine.shape[1:])
        if coarse is not None:
            add_enlarged(channels := channels.copy(), coarse, _N_FINE_LEVELS)
        np.clip(channels, lows, highs, out=channels, where=lows <= highs)
        fused = Composite(channels, *fine[3 * n_channels :].copy())
        if self.decision_map is not None:

            def read(index: int) -> tuple[Plane, Plane | None]:
                planes, cover = self._read(index, job, is_matched=False)
                return planes[-n_channels:], cover

            _retouch.retouch(fused, self.decision_map[job.region], read)
        return fused

    def _needs_depth(self, job: Job) -> bool:
        return job.wants_depth or self.decision_map is not None

    @property
    def _noisy_frames(self) -> list[int]:
        """Their noise would pass for detail, so they are judged without it."""
        limit = max(_ODDLY_NOISY * self.noise, structure.QUIET)
        return [at for at, each in enumerate(self.denoising.noise_levels) if each > limit]

    @property
    def _n_planes(self) -> int:
        return 4 if self.gains.shape[1] > 1 else 1 + bool(self._noisy_frames and not self.denoise)

    def _read(self, index: int, job: Job, is_matched: bool = True) -> tuple[Plane, Plane | None]:
        (pixels, cover), window = job.layers[index]
        planes = matched_planes(pixels, window, self.gains[index] ** is_matched)
        if self._n_planes == 2:
            planes = planes.repeat(2, axis=0)
        if self.denoise:
            planes[0] = self.denoising.cleaned(planes[0], index, job.n_threads)
            if len(planes) > 1:
                rgb = self.denoising.cleaned_colours(
                    np.moveaxis(planes[1:], 0, 2), index, job.n_threads
                )
                planes[1:] = np.moveaxis(rgb, 2, 0) + (
                    planes[0] - rgb @ [RED, 1 - RED - BLUE, BLUE]
                )
        elif index in self._noisy_frames:
            planes[0] = self.denoising.view(planes[0], index, job.n_threads)
        return planes, None if cover is None else np.ascontiguousarray(cover, np.float32)

    def _kept_frames(self, job: Job, is_quiet: bool = False) -> list[int]:
        """Leave out dim frames that have no highlight anywhere, as a sparse section would."""
        limits = enumerate(self.dim_frames.items())
        unlit = [at for n, (at, limit) in limits if job.measures[:, n].max() <= limit]
        if not is_quiet and job.region[0].start == job.region[1].start == 0:
            for index in unlit:
                _logger.warning(
                    "Leaving out frame %d of %d, as it is dark.", index + 1, len(self.gains)
                )
        return [index for index in range(len(self.gains)) if index not in unlit]


def _thinned(grey: Plane, rgb: Plane | None, n_channels: int) -> Plane:
    """Return every other pixel of a frame's sample, with an axis for the channels."""
    if rgb is None:
        return grey[:, ::2, ::2, np.newaxis].repeat(n_channels, axis=3)
    return rgb[:, ::2, ::2] if rgb.shape[:3] == grey.shape else rgb
