"""Weight files: our `.npz` archives, and the authors' TensorFlow checkpoints. None can run code."""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sparsefuse.deep._networks import DenseFuse, U2Fusion
from sparsefuse.io._dictionaries import SHIPPED, load_arrays
from sparsefuse.io._files import FilePath, reading

U2FUSION_SOURCE = "model/model.ckpt.data-00000-of-00001 of github.com/hanna-xu/U2Fusion"

_DENSEFUSE_DIGESTS = {
    "ce39d286d7b04c1724cabe287c66ff7ce3f550a2386ee049105447f9bef317fb",  # lambda = 10
    "f98c931b21b1977e348627457037cfa73211e882c1cec66cef0010134040aae6",  # lambda = 100
}
_U2FUSION_DIGEST = "e50cada8d4ec92f2577ad5db5d212fba521dffb35d04e00a20364b43512c64c8"


def load_densefuse(path: FilePath = SHIPPED / "densefuse.npz") -> DenseFuse:
    """Read what `sparsefuse train densefuse` wrote, or a checkpoint of DenseFuse's authors.

    By default, read the shipped weights.
    """
    network = blank(DenseFuse)
    with reading(path):
        if _digest(path) in _DENSEFUSE_DIGESTS:
            # Two numbers come first, and each tensor is followed by Adam's two moments. The
            # authors' scale is 0 to 255, which with ReLUs changes only the biases.
            layers = [*network.decoder, *network.encoder]
            _fill(layers, np.fromfile(path, "<f4")[2:], copies=3, scale=255)
        elif zipfile.is_zipfile(path):
            set_parameters(network, load_arrays(path))
        else:
            raise ValueError(
                "it is neither an .npz of `sparsefuse train densefuse`, nor the .data file of the "
                "DenseFuse authors' 1e1 or 1e2 checkpoint"
            )
    return network


def load_u2fusion(path: FilePath) -> U2Fusion:
    """Read the checkpoint of U2Fusion's authors."""
    network = blank(U2Fusion)
    with reading(path):
        if _digest(path) != _U2FUSION_DIGEST:
            raise ValueError(f"it is not {U2FUSION_SOURCE}")
        _fill([*network.encoder, *network.decoder], np.fromfile(path, "<f4"), copies=1, scale=1)
    return network


def get_parameters(network: nn.Module, prefix: str = "") -> dict[str, NDArray[Any]]:
    return {prefix + name: each.cpu().numpy().copy() for name, each in network.state_dict().items()}


def set_parameters(network: nn.Module, arrays: dict[str, NDArray[Any]], prefix: str = "") -> None:
    for name, tensor in network.state_dict().items():
        values = arrays.get(prefix + name)
        if values is None or values.shape != tensor.shape or not np.isfinite(values).all():
            raise ValueError(f"it holds no finite {name} of shape {tuple(tensor.shape)}")
        tensor.copy_(torch.from_numpy(values))


def blank(kind: Any) -> Any:
    """Make a network without drawing from the caller's random numbers."""
    with torch.device("meta"):
        network = kind()
    blank = {name: torch.zeros(each.shape) for name, each in network.state_dict().items()}
    network.load_state_dict(blank, assign=True)
    return network


def _digest(path: FilePath) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@torch.no_grad()
def _fill(layers: list[Any], floats: NDArray[np.float32], copies: int, scale: float) -> None:
    """TensorFlow stores each layer's bias, then its kernel as (row, column, in, out)."""
    values = torch.from_numpy(floats)
    for layer in layers:
        n_out, n_in, _, _ = layer.weight.shape
        layer.bias.copy_(values[:n_out] / scale)
        values = values[copies * n_out :]
        kernel = values[: layer.weight.numel()].reshape(3, 3, n_in, n_out)
        layer.weight.copy_(kernel.permute(3, 2, 0, 1))
        values = values[copies * kernel.numel() :]
