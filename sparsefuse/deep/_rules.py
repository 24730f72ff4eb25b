"""Ways to fuse feature maps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparsefuse.deep._networks import WHOLE, Borders


def laplacian_energies(maps: Tensor, borders: Borders = WHOLE) -> Tensor:
    """Return each map's mean squared four-neighbour Laplacian (Eq. 3), of shape (N, channels)."""
    padded = borders.mirror(maps)
    laplacians = padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]
    laplacians += padded[..., 2:, 1:-1]
    laplacians += padded[..., :-2, 1:-1]
    return laplacians.sub_(padded[..., 1:-1, 1:-1], alpha=4).square().mean((-2, -1))


def refined_weights(energies: Tensor) -> Tensor:
    """Turn energies of shape (n_sources, channels) into weights (Eqs. 4 and 8).

    A channel that is dead in every source gets equal weights.
    """
    means = energies.mean(0)
    return torch.softmax(energies / torch.where(means > 0, means, 1), 0)


def weighted_sum(maps: Sequence[Tensor], weights: Tensor) -> Tensor:
    fused = maps[0] * weights[0]
    for each, weight in zip(maps[1:], weights[1:], strict=True):
        fused.addcmul_(each, weight)
    return fused


def l1_weights(maps: Sequence[Tensor]) -> Tensor:
    """Weigh each pixel's sources by the l1 norms of their features, which are not negative."""
    norms = torch.stack([each.sum(1, keepdim=True) for each in maps]) + 1e-20
    return norms / norms.sum(0)
