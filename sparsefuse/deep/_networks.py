"""DenseFuse (Li and Wu, 2019) and U2Fusion (Xu et al., 2020), which share one architecture."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Borders(NamedTuple):
    """Which sides of a tile are the image's own. Each layer mirrors those, and shrinks the rest."""

    left: int = 1
    right: int = 1
    top: int = 1
    bottom: int = 1

    @classmethod
    def of(cls, tile: tuple[slice, slice], shape: Sequence[int]) -> Borders:
        rows, columns = (
            (int(x.start == 0), int(x.stop == n)) for x, n in zip(tile, shape, strict=True)
        )
        return cls(*columns, *rows)

    def trim(self, maps: Tensor, margin: int) -> Tensor:
        left, right, top, bottom = (margin * (1 - side) for side in self)
        return maps[..., top : maps.shape[-2] - bottom, left : maps.shape[-1] - right]

    def mirror(self, maps: Tensor) -> Tensor:
        if maps.is_cuda and maps.requires_grad and all(self):
            return _Mirror.apply(maps)
        return functional.pad(maps, self, "reflect") if any(self) else maps


class _Mirror(torch.autograd.Function):
    """Mirror every side, for training on a GPU.

    There torch's own padding leaves the channels-last order, and sums its gradient in no fixed
    order, so that no two runs agree.
    """

    @staticmethod
    def forward(_: Any, maps: Tensor) -> Tensor:
        n_images, n_channels, height, width = maps.shape
        padded = maps.new_empty(n_images, height + 2, width + 2, n_channels).permute(0, 3, 1, 2)
        padded[..., 1:-1, 1:-1] = maps
        for view in padded, padded.mT:
            view[..., 0], view[..., -1] = view[..., 2], view[..., -3]
        return padded

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> Tensor:
        padded = gradients[0].clone()
        for view in padded, padded.mT:
            view[..., 2].add_(view[..., 0])
            view[..., -3].add_(view[..., -1])
        return padded[..., 1:-1, 1:-1]


WHOLE = Borders()


class _Convolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        """On a GPU, ask this one call for true float32: TF32 is off by several grey levels."""
        layout = self.stride, (0, 0), self.dilation, False, (0, 0), self.groups
        flags = {"benchmark": False, "deterministic": True, "cudnn_enabled": True}
        convolve = torch.ops.aten._convolution.default
        return convolve(input, self.weight, self.bias, *layout, **flags, allow_tf32=False)


class _DenseNetwork(nn.Module):
    """3 x 3 layers: an encoder in which each sees all before it, then a plain decoder."""

    def __init__(self, n_inputs: int, growth: int, depth: int, widths: Sequence[int], leak: float):
        super().__init__()
        self.leak = leak
        fans = [n_inputs, *range(growth, depth * growth, growth)]
        self.encoder = nn.ModuleList(_Convolution(fan, growth, 3) for fan in fans)
        sizes = itertools.pairwise([depth * growth, *widths, 1])
        self.decoder = nn.ModuleList(_Convolution(fan, width, 3) for fan, width in sizes)

    def encode(self, images: Tensor, borders: Borders = WHOLE) -> Tensor:
        """Return the feature maps, with the newest layer's first."""
        maps = self._activate(self.encoder[0](borders.mirror(images)))
        for layer in self.encoder[1:]:
            maps = torch.cat(
                [self._activate(layer(borders.mirror(maps))), borders.trim(maps, 1)], 1
            )
        return maps

    def decode(self, maps: Tensor, borders: Borders = WHOLE) -> Tensor:
        for layer in self.decoder[:-1]:
            maps = self._activate(layer(borders.mirror(maps)))
        return self.decoder[-1](borders.mirror(maps))

    def forward(self, images: Tensor, borders: Borders = WHOLE) -> Tensor:
        return self.decode(self.encode(images, borders), borders)

    def _activate(self, maps: Tensor) -> Tensor:
        return functional.leaky_relu_(maps, self.leak) if self.leak else maps.relu_()


class DenseFuse(_DenseNetwork):
    """An autoencoder of images (N, 1, H, W), on the scale 0 to 1, through 64 feature maps."""

    def __init__(self) -> None:
        super().__init__(1, 16, 4, (64, 32, 16), 0.0)


class U2Fusion(_DenseNetwork):
    """From (N, 2, H, W), visible then infrared on the scale 0 to 1, to their fusion."""

    def __init__(self) -> None:
        super().__init__(2, 44, 6, (128, 64, 32), 0.2)

    def forward(self, images: Tensor, borders: Borders = WHOLE) -> Tensor:
        return torch.tanh(super().forward(images, borders)) / 2 + 0.5
