"""Running the networks on images of any size, in tiles that stay in cache."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparsefuse._progress import track
from sparsefuse._regions import Grid, Region, whole
from sparsefuse.deep import _rules as rules
from sparsefuse.deep._device import placed, running, torch_device
from sparsefuse.deep._networks import Borders, DenseFuse, U2Fusion

TILE_SIDES = {"cpu": 128, "cuda": 1024}
_MAX_KEPT_BYTES = 2**30  # Of feature maps, between the refined rule's two passes.

Planes = Sequence[NDArray[np.float32]]


class _Tile(NamedTuple):
    place: tuple[slice, slice]
    with_halo: tuple[slice, slice]
    borders: Borders


def fuse_densefuse(
    network: DenseFuse,
    planes: Planes,
    rule: str,
    device: str,
    n_threads: int,
    energies: NDArray[np.float32] | None = None,
) -> NDArray[np.float32]:
    """`rule` is "add", "l1" or "refined", which may be given a larger image's `energies`."""
    with running(n_threads, device), torch.inference_mode():
        run = _Run(network, planes, device)
        weights = torch.ones(len(planes), device=run.device)
        if rule == "refined":
            totals = run.energies(_MAX_KEPT_BYTES) if energies is None else torch.tensor(energies)
            weights = rules.refined_weights(totals.to(run.device))[..., None, None]
        for index, tile in enumerate(track(run.tiles, "Fusing")):
            maps = run.kept.pop(index) if index in run.kept else run.encode(tile)
            fused = rules.weighted_sum(maps, rules.l1_weights(maps) if rule == "l1" else weights)
            run.paste(tile, run.network.decode(fused, tile.borders))
    return run.result()


def feature_energies(
    network: DenseFuse, planes: Planes, core: Region, device: str, n_threads: int
) -> NDArray[np.float32]:
    """Sum each feature map's squared Laplacian over `core`, for each source."""
    with running(n_threads, device), torch.inference_mode():
        return _Run(network, planes, device, core).energies(0).cpu().numpy()


def fuse_u2fusion(
    network: U2Fusion, planes: Planes, device: str, n_threads: int
) -> NDArray[np.float32]:
    with running(n_threads, device), torch.inference_mode():
        run = _Run(network, planes, device)
        for tile in track(run.tiles, "Fusing"):
            pair = torch.cat([run.cut(tile, 1), run.cut(tile, 0)], 1)
            run.paste(
                tile, run.network(pair.contiguous(memory_format=torch.channels_last), tile.borders)
            )
    return run.result()


class _Run:
    def __init__(
        self, network: Any, planes: Planes, device: str, core: Region | None = None
    ) -> None:
        self.device, self.shape = torch_device(device), planes[0].shape
        self.network = placed(copy.deepcopy(network), self.device)
        # A single row or column cannot be mirrored.
        padding = [(0, int(side == 1)) for side in self.shape]
        self.planes = [
            np.pad(each, padding, "edge") if 1 in self.shape else each for each in planes
        ]
        self.fused = np.empty_like(self.planes[0])
        self.kept: dict[int, list[Tensor]] = {}
        halo, side = len(network.encoder) + len(network.decoder), TILE_SIDES[self.device.type]
        # Short of the edge by less than a halo, a core goes on to it, as into the padding.
        rows, columns = (
            slice(span.start, span.stop if span.stop + halo <= length else length)
            for span, length in zip(core or whole(self.shape), self.fused.shape, strict=True)
        )
        self.tiles = [
            _Tile(place, outer, Borders.of(place, self.fused.shape))
            for place, outer in Grid.even((rows, columns), side).with_halos(halo, self.fused.shape)
        ]

    def encode(self, tile: _Tile) -> list[Tensor]:
        images = (self.cut(tile, source) for source in range(len(self.planes)))
        return [self.network.encode(image, tile.borders) for image in images]

    def energies(self, bytes_to_keep: int) -> Tensor:
        totals = torch.zeros(len(self.planes), 64, device=self.device)
        for index, tile in enumerate(track(self.tiles, "Weighing")):
            maps, area = self.encode(tile), self.fused[tile.place].size
            for source, each in enumerate(maps):
                inner = tile.borders.trim(each, len(self.network.decoder) - 1)
                totals[source] += rules.laplacian_energies(inner, tile.borders)[0] * area
            if (bytes_to_keep := bytes_to_keep - len(maps) * maps[0].nbytes) >= 0:
                self.kept[index] = maps
        return totals

    def cut(self, tile: _Tile, source: int) -> Tensor:
        pixels = torch.from_numpy(self.planes[source][tile.with_halo].copy()).to(self.device)
        return pixels[None, :, :, None].permute(0, 3, 1, 2)

    def paste(self, tile: _Tile, result: Tensor) -> None:
        self.fused[tile.place] = result[0, 0].cpu().numpy()

    def result(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.fused[: self.shape[0], : self.shape[1]])
