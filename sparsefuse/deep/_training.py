"""Training DenseFuse with the Sobel loss, in a way that survives interruption."""

import dataclasses
import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparsefuse._progress import track
from sparsefuse._threads import spans
from sparsefuse.deep._device import placed, running, torch_device
from sparsefuse.deep._loss import SobelLoss
from sparsefuse.deep._networks import DenseFuse
from sparsefuse.deep._weights import blank, get_parameters, set_parameters
from sparsefuse.image import Raster
from sparsefuse.io._dictionaries import load_arrays, save_arrays
from sparsefuse.io._files import reading

_logger = logging.getLogger("sparsefuse")
_SECONDS_BETWEEN_SAVES = 10
_CROPS_FOR_BIAS = 256


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    crop: int
    step: int
    batch_size: int
    learning_rate: float
    validation: float
    seed: int


class Trainer:
    """`history` has each finished epoch's training and validation loss."""

    def __init__(
        self,
        planes: Sequence[Raster],
        settings: Hyperparameters,
        state_path: Path,
        device: str | None,
    ) -> None:
        self.planes = [plane for plane in planes if min(plane.shape) >= settings.crop]
        if len(self.planes) < 2:
            raise ValueError(
                f"training needs two or more images of {settings.crop} pixels a side or more"
            )
        self.settings, self.state_path, self.device = settings, state_path, torch_device(device)
        rng = np.random.default_rng(settings.seed)
        order = rng.permutation(len(self.planes))
        n_held_out = min(max(round(settings.validation * len(order)), 1), len(order) - 1)
        self.held_out, self.crops = (
            self._corners(order[:n_held_out]),
            self._corners(order[n_held_out:]),
        )
        self.network = placed(_initial_network(rng), self.device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), settings.learning_rate)
        self.history: list[Any] = []
        self.n_batches_done, self.loss_sum = 0, 0.0
        self.best: dict[str, NDArray[Any]] = {}

        stored = repr(settings).replace("Hyperparameters", "Recipe")  # As format 1 has it
        digest = hashlib.sha256(stored.encode())
        for plane in self.planes:
            digest.update(plane[:, :].data)
        self.fingerprint = digest.hexdigest()
        if state_path.exists():
            self._load()

    @property
    def best_epoch(self) -> int:
        return int(np.argmin([losses[1] for losses in self.history])) + 1 if self.history else 0

    def epochs(self, limit: int, patience: int, n_threads: int) -> Iterator[None]:
        """Train, and pause after each epoch."""
        while len(self.history) < min(limit, self.best_epoch + patience):
            with running(n_threads, self.device.type):
                self._train_one_epoch()
                self._finish_epoch()
            yield

    def _train_one_epoch(self) -> None:
        epoch, saved_at = len(self.history) + 1, time.monotonic()
        crops = np.random.default_rng([self.settings.seed, epoch]).permutation(self.crops)
        batches = spans(len(crops), self.settings.batch_size)[self.n_batches_done :]
        for batch in track(batches, f"Epoch {epoch}"):
            self.optimizer.zero_grad()
            for images in self._pieces(crops[batch]):
                loss = SobelLoss()(self.network(images), images) * len(images)
                (loss / len(crops[batch])).backward()
                self.loss_sum += loss.item()
            self.optimizer.step()
            self.n_batches_done += 1
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                self._save()
                saved_at = time.monotonic()

    @torch.no_grad()
    def _finish_epoch(self) -> None:
        # The loss sees brightness only at a crop's border, so fit the last layer's gain and bias.
        sample = list(self._pieces(self.crops[:: -(-len(self.crops) // _CROPS_FOR_BIAS)]))
        outputs, targets = (
            torch.cat(each).flatten() for each in (list(map(self.network, sample)), sample)
        )
        covariance = torch.cov(torch.stack([outputs, targets]).double())
        gain = (covariance[1, 1] / covariance[0, 1]).nan_to_num(1, 1, 1)
        last = self.network.decoder[-1]
        last.weight.mul_(gain)
        last.bias.copy_((last.bias - outputs.mean()) * gain + targets.mean())
        total = sum(
            SobelLoss()(self.network(x), x).item() * len(x) for x in self._pieces(self.held_out)
        )
        losses = self.loss_sum / len(self.crops), total / len(self.held_out)
        if not np.isfinite(losses).all():
            raise ValueError("training diverged; lower the learning rate")
        self.history.append(losses)
        self.n_batches_done, self.loss_sum = 0, 0.0
        if self.best_epoch == len(self.history):
            self.best = get_parameters(self.network)
        self._save()
        _logger.info(
            "Epoch %d: training loss %.3g, validation loss %.3g", len(self.history), *losses
        )

    def _corners(self, indices: NDArray[Any]) -> NDArray[np.int64]:
        crop, step = self.settings.crop, self.settings.step
        return np.array(
            [
                (index, top, left)
                for index in indices
                for top in range(0, self.planes[index].shape[0] - crop + 1, step)
                for left in range(0, self.planes[index].shape[1] - crop + 1, step)
            ]
        )

    def _pieces(self, corners: NDArray[np.int64]) -> Iterator[Tensor]:
        """Yield a batch in pieces, which on a CPU are small enough to stay in cache."""
        size = self.settings.crop
        pixels = 2**14 if self.device.type == "cpu" else 2**20
        for piece in spans(len(corners), max(pixels // size**2, 1)):
            crops = np.array(
                [self.planes[i][y : y + size, x : x + size] for i, y, x in corners[piece]]
            )
            yield torch.from_numpy(crops)[..., None].permute(0, 3, 1, 2).to(self.device)

    def _save(self) -> None:
        adam = {
            f"adam/{index}/{name}": value.cpu().numpy()
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        save_arrays(
            self.state_path,
            fingerprint=self.fingerprint,
            history=np.reshape(self.history, (-1, 2)),
            n_batches_done=self.n_batches_done,
            loss_sum=self.loss_sum,
            **get_parameters(self.network, "latest/"),
            **self.best,
            **adam,
        )

    def _load(self) -> None:
        with reading(self.state_path):
            arrays = load_arrays(self.state_path)
        if arrays.get("fingerprint") != self.fingerprint:
            raise ValueError(
                f"{self.state_path} is from a run with other images or settings; "
                "delete it, or choose another output"
            )
        set_parameters(self.network, arrays, "latest/")
        self.best = {name: arrays[name] for name in self.network.state_dict() if name in arrays}
        self.history = arrays["history"].tolist()
        self.n_batches_done, self.loss_sum = (
            int(arrays["n_batches_done"]),
            float(arrays["loss_sum"]),
        )
        adam = self.optimizer.state_dict()
        for key in (key for key in arrays if key.startswith("adam/")):
            _, index, name = key.split("/")
            adam["state"].setdefault(int(index), {})[name] = torch.from_numpy(arrays[key])
        self.optimizer.load_state_dict(adam)
        _logger.info("Resuming from %s, after %d epochs.", self.state_path, len(self.history))


@torch.no_grad()
def _initial_network(rng: np.random.Generator) -> DenseFuse:
    """Start from centre taps alone. The loss is nearly blind to the finest detail, so it would be
    slow to repair what random kernels do to it.

    Hidden biases stay zero. The network then scales with its input, and so is as exact on black,
    which photographs lack, as on grey.
    """
    network = blank(DenseFuse)
    for layer in (each for each in network.modules() if isinstance(each, torch.nn.Conv2d)):
        n_out, n_in, _, _ = layer.weight.shape
        layer.weight.zero_()
        layer.weight[:, :, 1, 1] = torch.from_numpy(rng.normal(0, (2 / n_in) ** 0.5, (n_out, n_in)))
        layer.get_parameter("bias").zero_().requires_grad_(n_out == 1)
    return network
