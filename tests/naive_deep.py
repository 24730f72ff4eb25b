"""DenseFuse as plain eager float32 PyTorch, on whole images."""

import torch
from torch.nn import functional


def convolve(layer, maps):
    return functional.conv2d(
        functional.pad(maps, (1, 1, 1, 1), "reflect"), layer.weight, layer.bias
    )


@torch.no_grad()
def densefuse(network, images, method):
    """Fuse 8-bit grey images into unrounded levels."""
    features = []
    for image in images:
        maps = convolve(network.encoder[0], torch.tensor(image / 255).float()[None, None]).relu()
        for layer in network.encoder[1:]:
            maps = torch.cat([convolve(layer, maps).relu(), maps], 1)
        features.append(maps)
    features = torch.cat(features)
    weights = 1
    if method == "refined-densefuse":
        kernel = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]).expand(64, 1, 3, 3)
        laplacians = functional.conv2d(
            functional.pad(features, (1, 1, 1, 1), "reflect"), kernel, groups=64
        )
        energies = laplacians.square().mean((2, 3), keepdim=True)
        weights = torch.softmax((energies / energies.mean(0)).nan_to_num(), 0)
    elif method == "densefuse-l1":
        norms = features.abs().sum(1, keepdim=True)
        weights = norms / norms.sum(0)
    maps = (weights * features).sum(0, keepdim=True)
    for layer in network.decoder[:-1]:
        maps = convolve(layer, maps).relu()
    fused = convolve(network.decoder[-1], maps)[0, 0]
    if method != "refined-densefuse":
        fused = (fused - fused.min()) / (fused.max() - fused.min())
    return 255 * fused.clamp(0, 1).numpy()
