"""Deciding which frame of a focus stack is sharp where."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._threads import map_blocks
from sparsefuse.methods._base import Plane
from sparsefuse.transforms._filters import absolute_laplacian, box_mean, guided_filter, smooth
from sparsefuse.transforms._pyramid import even_sided, expand, reduce

_WORKING_PIXELS = 2**20  # Larger images blur over more pixels, and are decided at a coarser level.
_TIE = 8e-6, 1 / 64  # Energies this close, absolutely plus relatively, share a vote.
_VOTE_RADIUS = 8
_REGION = 8, 0.002  # Guided filters' radii and regularisation
_EDGE = 3, 0.025
_OWN_VOTE = 0.4
_SOFTNESS = 0.8
_FAINT = 2e-4
_OVERRULING_LEADS = 4, 12
_CLEAR_RATIOS = 1.6, 3
_CALM = 24
_EXPOSURE_GAPS = 1 / 255, 2.5 / 255


def focus_weights(planes: Sequence[Plane], n_threads: int) -> NDArray[np.float32]:
    """Return each source's share of each pixel: all or nothing, except near boundaries."""

    def each(function: Callable[..., Plane], *stacks: Iterable[Plane]) -> NDArray[np.float32]:
        return np.array(
            list(
                map_blocks(
                    lambda parts: function(*parts), list(zip(*stacks, strict=True)), n_threads
                )
            )
        )

    shapes = [planes[0].shape]
    while shapes[-1][0] * shapes[-1][1] > _WORKING_PIXELS:
        shapes.append(((shapes[-1][0] + 1) // 2, (shapes[-1][1] + 1) // 2))
    small, energies = each(lambda plane: _sharpness(plane, len(shapes) - 1), planes).swapaxes(0, 1)

    # Each pixel votes, regions follow the majority, and their boundaries then snap to edges.
    top = energies.max(axis=0)
    votes = _shares(energies, top, _TIE[0] + _TIE[1] * top)
    guide = small.mean(axis=0) - 0.5
    support = each(lambda vote: guided_filter(guide, box_mean(vote, _VOTE_RADIUS), *_REGION), votes)
    regions = _shares(support, support.max(axis=0), 0.01)
    guide = np.einsum("sij,sij->ij", regions, small) - 0.5
    # A hair is outvoted by its surroundings, so a far sharper pixel overrules its region. Near a
    # boundary or border it does not, since the spread of a blurred edge passes for sharpness there.
    lead = top / (np.einsum("sij,sij->ij", regions, energies) + _FAINT)
    is_interior = each(lambda region: box_mean(region, 6), regions).max(axis=0) > 0.999
    is_interior[:6] = is_interior[-6:] = is_interior[:, :6] = is_interior[:, -6:] = False
    own = _OWN_VOTE + 3 * _ramp(lead, *_OVERRULING_LEADS) * is_interior
    support = each(lambda x: guided_filter(guide, x, *_EDGE), regions + own * votes)
    weights = _shares(support, support.max(axis=0), _SOFTNESS)

    # Where no frame is sharper, a patchwork of frames that differ in exposure would blotch.
    nearby = each(lambda energy: box_mean(energy, 4), energies) + _TIE[0]
    doubt = 1 - box_mean(_ramp(nearby.max(axis=0) / nearby.min(axis=0), *_CLEAR_RATIOS), 3)
    doubt *= _ramp(np.ptp(each(lambda x: box_mean(x, _CALM), small), axis=0), *_EXPOSURE_GAPS)
    weights += doubt * (each(lambda x: box_mean(box_mean(x, _CALM), _CALM), weights) - weights)
    for height, width in shapes[-2::-1]:
        larger = np.empty((len(planes), 2 * weights.shape[1], 2 * weights.shape[2]), np.float32)
        for weight, out in zip(weights, larger, strict=True):
            expand(weight, n_threads, out)
        weights = larger[:, :height, :width]
    return weights


def _sharpness(plane: Plane, n_halvings: int) -> NDArray[np.float32]:
    """Return the reduced plane, and its Laplacian's energy summed over the levels down to it."""
    energy = np.square(absolute_laplacian(plane))
    for _ in range(n_halvings):
        plane, energy = reduce(even_sided(plane), 1), reduce(even_sided(energy), 1)
        energy += np.square(absolute_laplacian(plane))
    return np.array([plane, smooth(energy)])


def _ramp(values: Plane, low: float, high: float) -> Plane:
    return np.clip((values - low) / (high - low), 0, 1)


def _shares(scores: NDArray[np.float32], top: Plane, margin: Plane | float) -> NDArray[np.float32]:
    """Share each pixel among the sources that score within `margin` of the top."""
    shares = scores - top
    shares += margin
    np.maximum(shares, 0, out=shares)
    shares /= shares.sum(axis=0)
    return shares
