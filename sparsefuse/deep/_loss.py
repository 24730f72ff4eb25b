"""The Sobel loss."""

import torch
from torch import Tensor, nn


class SobelLoss(nn.Module):
    """Half the mean squared difference of both Sobel gradients (the maritime paper's Eq. 7).

    Images have shape (..., height, width). The Sobel filter cannot see a brightness offset or a
    checkerboard, so the difference is padded with zeros, against which both show.

    Examples
    --------
    >>> SobelLoss()(torch.ones(3, 3), torch.ones(3, 3))
    tensor(0.)
    """

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        error = nn.functional.pad(output - target, (1, 1, 1, 1))
        across, down = error[..., 2:] - error[..., :-2], error[..., 2:, :] - error[..., :-2, :]
        across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
        down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
        return torch.mean(across**2 + down**2) / 2
