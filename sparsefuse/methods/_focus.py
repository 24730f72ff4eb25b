"""Deciding which frame of a focus stack is sharp where."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sparsefuse._lazy import Lazy
from sparsefuse._regions import Region, shape_of, shrunk
from sparsefuse._threads import map_blocks
from sparsefuse.methods._base import CoarseLevel, Job, Plane, Selection, Tiling
from sparsefuse.transforms._filters import absolute_laplacian, box_mean, guided_filter, smooth
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_WORKING_PIXELS = 2**20  # Larger images blur over more pixels, and are decided at a coarser level.
_MAX_HALVINGS = 3  # Past any camera's size, an image is a mosaic, and its blur grows no more.
_TIE = 8e-6, 1 / 64  # Energies this close, absolutely plus relatively, share a vote.
_VOTE_RADIUS = 8
_REGION = 8, 0.002  # Guided filters' radii and regularisation
_EDGE = 3, 0.025
_INTERIOR = 6
_OWN_VOTE = 0.4
_SOFTNESS = 0.8
_FAINT = 2e-4
_OVERRULING_LEADS = 4, 12
_CLEAR_RATIOS = 1.6, 3
_LEAST_CONTRAST = 0.25
_CALM = 24
_NEGLIGIBLE = 1e-9
_EXPOSURE_GAPS = 1 / 255, 2.5 / 255


def tiling(shape: Sequence[int]) -> Tiling:
    scale = 2 ** _n_halvings(shape)
    reach = _VOTE_RADIUS + 2 * _REGION[0] + _INTERIOR + 2 * _EDGE[0] + 2 * _CALM
    coarse = CoarseLevel(scale, 4 * scale, reach * scale, scale)
    return Tiling(2 * scale, scale, coarse, streams=True)


def sharpness(planes: Sequence[Plane], job: Job) -> Plane:
    """Return each reduced plane, and its Laplacian's energy summed over the levels down to it."""
    n_halvings = _n_halvings(job.shape)
    out = np.empty((len(planes), 2, *shape_of(shrunk(job.region, 2**n_halvings))), np.float32)

    def measure(source: int) -> None:
        plane = planes[source]
        energy = np.square(absolute_laplacian(plane))
        for _ in range(n_halvings):
            plane, energy = reduce(even_sided(plane), 1), reduce(even_sided(energy), 1)
            energy += np.square(absolute_laplacian(plane))
        out[source, 0], out[source, 1] = plane, smooth(energy)

    list(map_blocks(measure, range(len(planes)), job.n_threads))
    return out


def gain_for(samples: Sequence[Plane]) -> float:
    """Return what brings a stack's contrast up to that of the photographs that set our constants.

    It may be dark, or have a stuck pixel or an HDR highlight at the top of its range.
    """
    some = np.concatenate([each.ravel()[:: len(samples) * 29] for each in samples])
    low, high = np.quantile(some, [0.005, 0.995], method="nearest").tolist()
    return max(_LEAST_CONTRAST / (high - low), 1) if high > low else 1


def dim_frames(samples: Sequence[Plane]) -> dict[int, float]:
    """Find frames whose noise might pass for detail in smooth areas, as after a missed flash.

    Nearly all of such a frame is darker than the others' background. With each comes the most that
    its `highlight` can be, unless it holds something of its own.
    """
    middles, tops = np.transpose([np.quantile(x.ravel()[::7], [0.5, 0.99]) for x in samples])
    dark = np.quantile(middles, 0.5, method="higher") / 3
    return {int(at): min(dark, 2 * tops[at]) for at in np.flatnonzero(tops < dark)}


def highlight(plane: Plane, core: Region) -> float:
    return float(smooth(plane)[core].max())


def weights(measured: Sequence[Plane] | Plane, left_out: Sequence[int], n_threads: int) -> Plane:
    """From `sharpness` to each source's share: all or nothing, except near boundaries."""
    kept = [source for source in range(len(measured)) if source not in left_out]
    shares = _shares(Lazy(len(kept), lambda at: measured[kept[at]]), n_threads)
    return np.insert(shares, np.searchsorted(kept, left_out), 0, axis=0) if left_out else shares


def _shares(measured: Sequence[Plane], n_threads: int) -> Plane:
    """For a deep stack's sake, one array with a layer for each source serves every step in turn."""
    small = Lazy(len(measured), lambda source: measured[source][0])
    energies = Lazy(len(measured), lambda source: measured[source][1])
    top = functools.reduce(np.maximum, energies)
    shares = np.empty((len(measured), *top.shape), np.float32)

    def each(function: Callable[[int], Plane]) -> Iterator[Plane]:
        return map_blocks(function, range(len(small)), n_threads)

    def assign(function: Callable[[int], Plane]) -> None:
        for source, values in enumerate(each(function)):
            shares[source] = values

    # Each pixel votes, regions follow the majority, and their boundaries then snap to edges.
    tie = _TIE[0] + _TIE[1] * top
    n_votes = sum(_lead(energy, top, tie) for energy in energies)

    def votes(source: int) -> Plane:
        return _lead(energies[source], top, tie) / n_votes

    guided = guided_filter(functools.reduce(np.add, small) / len(small) - 0.5, *_REGION)
    assign(lambda source: guided(box_mean(votes(source), _VOTE_RADIUS)))
    _share_out(shares, 0.01)
    composite, own_energy = functools.reduce(
        np.add, map(np.multiply, shares, measured, strict=True)
    )
    guided = guided_filter(composite - 0.5, *_EDGE)
    # A hair is outvoted by its surroundings, so a far sharper pixel overrules its region. Near a
    # boundary or border it does not, since the spread of a blurred edge passes for sharpness there.
    lead = top / (own_energy + _FAINT)
    is_interior = _extremes(each(lambda source: box_mean(shares[source], _INTERIOR)))[1] > 0.999
    is_interior[:_INTERIOR] = is_interior[-_INTERIOR:] = False
    is_interior[:, :_INTERIOR] = is_interior[:, -_INTERIOR:] = False
    own = _OWN_VOTE + 3 * _ramp(lead, *_OVERRULING_LEADS) * is_interior
    assign(lambda source: guided(shares[source] + own * votes(source)))
    _share_out(shares, _SOFTNESS)

    # Where no frame is sharper, a patchwork of frames that differ in exposure would blotch.
    dullest, sharpest = _extremes(each(lambda source: box_mean(energies[source], 4)))
    doubt = 1 - box_mean(_ramp((sharpest + _TIE[0]) / (dullest + _TIE[0]), *_CLEAR_RATIOS), 3)
    darkest, brightest = _extremes(each(lambda source: box_mean(small[source], _CALM)))
    doubt *= _ramp(brightest - darkest, *_EXPOSURE_GAPS)

    def calmed(source: int) -> Plane:
        share = shares[source]
        share = share + doubt * (box_mean(box_mean(share, _CALM), _CALM) - share)
        return share * (share > _NEGLIGIBLE)  # Exact zeros spare the reading of a frame.

    assign(calmed)
    return shares


def enlarged(shares: Plane, job: Job) -> Selection:
    """Undo the halvings."""

    def weight(source: int) -> Plane | None:
        if not (share := shares[source]).any():
            return None
        for count in reversed(range(_n_halvings(job.shape))):
            height, width = shape_of(shrunk(job.region, 2**count))
            share = expand(share, job.n_threads)[:height, :width]
        return share

    return Selection(Lazy(len(shares), weight))


def _n_halvings(shape: Sequence[int]) -> int:
    n_pixels = (math.prod(-(-side >> count) for side in shape) for count in range(_MAX_HALVINGS))
    return sum(each > _WORKING_PIXELS for each in n_pixels)


def _ramp(values: Plane, low: float, high: float) -> Plane:
    return np.clip((values - low) / (high - low), 0, 1)


def _extremes(planes: Iterator[Plane]) -> tuple[Plane, Plane]:
    lowest = next(planes)
    highest = lowest.copy()
    for plane in planes:
        np.minimum(lowest, plane, out=lowest)
        np.maximum(highest, plane, out=highest)
    return lowest, highest


def _lead(scores: Plane, top: Plane, margin: Plane | float) -> Plane:
    """Return how far each score lies above `top` less `margin`."""
    leads = scores - top
    leads += margin
    return leads.clip(0, np.inf, out=leads)


def _share_out(scores: Plane, margin: float) -> None:
    """Share each pixel among the sources that score within `margin` of the top."""
    top = scores.max(axis=0)
    for layer in scores:
        layer[:] = _lead(layer, top, margin)
    scores /= scores.sum(axis=0)
