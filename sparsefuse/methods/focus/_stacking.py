"""The method: each band comes from the frames that are sharpest there."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparsefuse._regions import shape_of
from sparsefuse._threads import map_blocks
from sparsefuse.methods import _structure as structure
from sparsefuse.methods._base import CoarseLevel, Composite, Job, Method, Plane, Reduced, Tiling
from sparsefuse.methods.focus import _retouch
from sparsefuse.methods.focus._bands import Band, Frame, bands_of, without_rim
from sparsefuse.methods.focus._constants import Constants, constants_for
from sparsefuse.methods.focus._depth import Depth
from sparsefuse.methods.focus._few import fused_onto
from sparsefuse.methods.focus._maps import Maps
from sparsefuse.methods.focus._pyramid import Pyramid, add_enlarged
from sparsefuse.methods.focus._stack import Stack
from sparsefuse.methods.focus._sums import Range

_N_FINE_LEVELS = 3
_FINE_REACH, _COARSE_REACH, _ENLARGING_REACH = 48, 1088, 16  # Past 48, under a level is left.
_FEW_FRAMES = 3  # Reading these twice costs less than storing what the fine levels made of them.
_PIXELS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Stacking(Method):
    """What `auto` becomes, once it has seen samples of a focus stack."""

    stack: Stack
    decision_map: Any

    def tiling(self, job: Job) -> Tiling:
        stack, scale = self.stack, 2**_N_FINE_LEVELS
        reach = _FINE_REACH + structure.HALO * (stack.denoises or bool(stack.noisy_frames))
        coarse = CoarseLevel(scale, reach, _COARSE_REACH, 16 * scale, self._keeps_fine)
        halo = _ENLARGING_REACH if self._keeps_fine else reach
        halo += 0 if self.decision_map is None else _retouch.REACH
        return Tiling(halo, scale, coarse, bool(stack.dim_frames), streams=True)

    def measure(self, planes: Sequence[Plane], job: Job) -> Plane:
        return self.stack.highlights(job)

    def reduce(self, planes: Sequence[Plane], job: Job) -> Plane | Reduced:
        if self._keeps_fine:
            return self._fine_levels(job)
        return np.array(
            [bands[-1].frame.packed() for *_, bands in self._analysed(job, is_only_judged=True)]
        )

    def fuse_reduced(self, reduced: Sequence[Plane], job: Job) -> Plane:
        constants, noise = self._constants, self.stack.noise
        pyramid = Pyramid(constants.networks[_N_FINE_LEVELS:], noise, self.stack.n_channels)
        is_first = job.region[0].start == job.region[1].start == 0
        for at in range(len(self.stack.lit_frames(job.measures, is_told=is_first))):
            pyramid.add(bands_of(Frame.unpacked(reduced[at]), constants.coarse, noise))
        return pyramid.collapsed()[-self.stack.n_channels :]

    def fuse(self, planes: Sequence[Plane], job: Job) -> Composite:
        if job.coarse is None:
            job = job._replace(measures=self.measure(planes, job)[np.newaxis])
        fused = self._fused_in_turn(job) if self._keeps_fine else self._fused_at_once(job)
        if self.decision_map is not None:
            _retouch.retouch(fused, self.decision_map[job.region], self.stack, job)
        return fused

    @property
    def _constants(self) -> Constants:
        return constants_for(len(self.stack.gains) - len(self.stack.dim_frames))

    @property
    def _keeps_fine(self) -> bool:
        return len(self.stack.gains) > _FEW_FRAMES

    def _fused_at_once(self, job: Job) -> Composite:
        maps, frames, coarse = self._maps(job), [], job.coarse
        for index, opacity, bands in self._analysed(job, is_only_judged=True):
            maps.add(index, opacity, bands[:-1])
            frames.append(bands)
        if coarse is None:
            coarse = self.fuse_reduced([bands[-1].frame.packed() for bands in frames], job)
        return Composite(fused_onto(coarse, frames), *maps.planes())

    def _fused_in_turn(self, job: Job) -> Composite:
        n_channels, fine, coarse = self.stack.n_channels, job.fine, job.coarse
        if fine is None:
            rests, fine = self._fine_levels(job)
            coarse = self.fuse_reduced(list(rests), job)
        details, lows, highs = np.split(fine[: 3 * n_channels], 3)
        add_enlarged(channels := details.copy(), coarse, _N_FINE_LEVELS)
        np.minimum(np.maximum(channels, lows, out=channels), highs, out=channels)
        return Composite(channels, *fine[3 * n_channels :].copy())

    def _maps(self, job: Job) -> Maps:
        stack, shape = self.stack, shape_of(job.region)
        is_wanted = job.wants_depth or self.decision_map is not None
        return Maps(shape, Depth(shape, len(stack.gains), stack.noise) if is_wanted else None)

    def _fine_levels(self, job: Job) -> Reduced:
        """Return what the fine bands leave of each frame; and their fusion, range and maps."""
        stack, rests = self.stack, None
        pyramid = Pyramid(self._constants.networks[:_N_FINE_LEVELS], stack.noise, stack.n_channels)
        lit = stack.lit_frames(job.measures)
        seen, maps = Range(stack.n_channels, shape_of(job.region)), self._maps(job)
        for index, opacity, (*bands, rest) in self._analysed(job):
            maps.add(index, opacity, bands)
            pyramid.add(bands)
            seen.add(bands[0].frame.planes)
            packed = rest.frame.packed()
            if rests is None:
                rests = np.empty((len(lit), *packed.shape), np.float32)
            rests[lit.index(index)] = packed
            del opacity, bands  # Or two frames would be held at once.
        assert rests is not None
        channels = pyramid.collapsed()[-stack.n_channels :]
        return Reduced(rests, np.stack([*channels, *seen.lows, *seen.highs, *maps.planes()]))

    def _analysed(
        self, job: Job, is_only_judged: bool = False
    ) -> Iterator[tuple[int, Plane | None, list[Band]]]:
        stack, shape = self.stack, shape_of(job.region)

        def analyse(index: int) -> tuple[int, Plane | None, list[Band]]:
            planes, opacity = stack.read(index, job)
            frame = Frame(planes, without_rim(opacity), *np.zeros((2, *shape), np.float32))
            bands = bands_of(frame, self._constants.fine, stack.noise, is_only_judged)
            if index in stack.noisy_frames:  # Weigh it by the inverse of its variance.
                handicap = 2 * math.log2(stack.noisy_frames[index])
                bands = [x._replace(score=x.score - handicap / x.hardness) for x in bands]
            return index, opacity, bands

        lit = stack.lit_frames(job.measures)
        are_worth_threads = 2**15 < math.prod(shape) < _PIXELS_AT_ONCE // min(len(lit), 8)
        return map_blocks(analyse, lit, job.n_threads if are_worth_threads else 1)
