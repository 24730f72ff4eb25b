"""Running the networks on images of any size, in tiles that stay in cache."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparsefuse._progress import track
from sparsefuse.deep import _rules as rules
from sparsefuse.deep._device import placed, torch_device, torch_settings
from sparsefuse.deep._networks import Borders, DenseFuse, U2Fusion

TILE_SIDES = {"cpu": 128, "cuda": 1024}
_MAX_KEPT_BYTES = 2**30  # Of feature maps, between the refined rule's two passes.

Planes = Sequence[NDArray[np.float32]]


class _Tile(NamedTuple):
    place: tuple[slice, slice]
    with_halo: tuple[slice, slice]
    borders: Borders


def fuse_densefuse(
    network: DenseFuse, planes: Planes, rule: str, device: str, n_threads: int
) -> NDArray[np.float32]:
    """`rule` is "refined", "add" or "l1"."""
    with torch_settings(n_threads), torch.inference_mode():
        run = _Run(network, planes, device)

        def encode(tile: _Tile) -> list[Tensor]:
            return [
                run.network.encode(run.cut(tile, source), tile.borders)
                for source in range(len(planes))
            ]

        kept: dict[int, list[Tensor]] = {}
        weights = torch.ones(len(planes), device=run.device)
        if rule == "refined":
            energies, n_bytes = torch.zeros(len(planes), 64, device=run.device), 0
            for index, tile in enumerate(track(run.tiles, "Weighing")):
                maps = encode(tile)
                for source, each in enumerate(maps):
                    inner = tile.borders.trim(each, len(network.decoder) - 1)
                    area = run.fused[tile.place].size
                    energies[source] += rules.laplacian_energies(inner, tile.borders)[0] * area
                if (n_bytes := n_bytes + len(maps) * maps[0].nbytes) <= _MAX_KEPT_BYTES:
                    kept[index] = maps
            weights = rules.refined_weights(energies)[..., None, None]
        for index, tile in enumerate(track(run.tiles, "Fusing")):
            maps = kept.pop(index) if index in kept else encode(tile)
            fused = rules.weighted_sum(maps, rules.l1_weights(maps) if rule == "l1" else weights)
            run.paste(tile, run.network.decode(fused, tile.borders))
    return run.result()


def fuse_u2fusion(
    network: U2Fusion, planes: Planes, device: str, n_threads: int
) -> NDArray[np.float32]:
    with torch_settings(n_threads), torch.inference_mode():
        run = _Run(network, planes, device)
        for tile in track(run.tiles, "Fusing"):
            pair = torch.cat([run.cut(tile, 1), run.cut(tile, 0)], 1)
            run.paste(
                tile, run.network(pair.contiguous(memory_format=torch.channels_last), tile.borders)
            )
    return run.result()


class _Run:
    def __init__(self, network: Any, planes: Planes, device: str) -> None:
        self.device, self.shape = torch_device(device), planes[0].shape
        self.network = placed(copy.deepcopy(network), self.device)
        # A single row or column cannot be mirrored.
        padding = [(0, int(side == 1)) for side in self.shape]
        self.planes = [
            np.pad(each, padding, "edge") if 1 in self.shape else each for each in planes
        ]
        self.fused = np.empty_like(self.planes[0])
        halo, side = len(network.encoder) + len(network.decoder), TILE_SIDES[self.device.type]
        axes = []
        for length in self.fused.shape:
            count = -(-length // side)
            cuts = itertools.pairwise(index * length // count for index in range(count + 1))
            axes.append(
                [
                    (slice(a, b), slice(max(a - halo, 0), b + halo), int(a == 0), int(b == length))
                    for a, b in cuts
                ]
            )
        self.tiles = [
            _Tile((rows[0], columns[0]), (rows[1], columns[1]), Borders(*columns[2:], *rows[2:]))
            for rows, columns in itertools.product(*axes)
        ]

    def cut(self, tile: _Tile, source: int) -> Tensor:
        pixels = torch.from_numpy(self.planes[source][tile.with_halo].copy()).to(self.device)
        return pixels[None, :, :, None].permute(0, 3, 1, 2)

    def paste(self, tile: _Tile, result: Tensor) -> None:
        self.fused[tile.place] = result[0, 0].cpu().numpy()

    def result(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.fused[: self.shape[0], : self.shape[1]])
