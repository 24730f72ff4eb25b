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
_VOTE_RADIUS = 6
_REGION = 8, 0.01  # Guided filters' radii and regularisation
_EDGE = 3, 0.025
_OWN_VOTE = 0.6
_SOFTNESS = 0.8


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
    support = each(lambda x: guided_filter(guide, x, *_EDGE), regions + _OWN_VOTE * votes)
    weights = _shares(support, support.max(axis=0), _SOFTNESS)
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


def _shares(scores: NDArray[np.float32], top: Plane, margin: Plane | float) -> NDArray[np.float32]:
    """Share each pixel among the sources that score within `margin` of the top."""
    shares = scores - top
    shares += margin
    np.maximum(shares, 0, out=shares)
    shares /= shares.sum(axis=0)
    return shares
