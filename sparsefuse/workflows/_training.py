"""Training dictionaries, filters and networks from image files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._tasks import Task
from sparsefuse._threads import thread_count
from sparsefuse.fusion._levels import levels_of
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import survey
from sparsefuse.image._luma import luma
from sparsefuse.io._dictionaries import load_dictionary, save_arrays
from sparsefuse.io._folders import image_files
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one
from sparsefuse.io._plots import atom_picture, plot_losses
from sparsefuse.io._scratch import Scratch
from sparsefuse.methods._base import Plane
from sparsefuse.methods._csr import base_layer
from sparsefuse.sparse._filter_learning import learn_filters, random_crop
from sparsefuse.sparse.learning._learn import train
from sparsefuse.transforms._patches import sample_patches
from sparsefuse.workflows._outputs import Outputs


class TrainingFiles:
    """The images to train on, the output, and the pictures that go beside it."""

    def __init__(self, inputs: Sequence[Path], output: Path, overwrite: bool, *names: str) -> None:
        if output.suffix.lower() != ".npz":
            raise OptionError(f"cannot write {output}: its name must end in .npz")
        self.output, self.pictures = (
            output,
            {x: output.with_name(f"{output.stem}-{x}.png") for x in names},
        )
        earlier = {path.resolve() for path in self.pictures.values() if output.exists()}
        self.images = [path for path in image_files(inputs) if path.resolve() not in earlier]
        self._outputs = Outputs([*filter(Path.is_file, inputs), *self.images], overwrite)
        for path in output, *self.pictures.values():
            self._outputs.check(path)

    def planes(self) -> Iterator[Plane]:
        for path in track(self.images, "Reading"):
            image = read_one(path, Limits())
            (levels,) = levels_of(survey([image], Runner(1)), Task.MEDICAL, [None])
            yield luma(image.read().pixels, levels.window)

    def write(self, arrays: dict[str, Any], *losses: Any) -> None:
        with self._outputs.open(self.output) as file:
            save_arrays(file, **arrays)
        if path := self.pictures.get("atoms"):
            self._outputs.write_image(path, atom_picture(*arrays.values()))
        if losses:
            with self._outputs.open(self.pictures["loss"]) as file:
                plot_losses(file, *losses)


def train_dictionary(
    files: TrainingFiles,
    *,
    method: str,
    n_atoms: int | None,
    init: Path | None,
    patch_size: int,
    n_patches: int,
    seed: int,
    n_threads: int | None,
    options: dict[str, Any],
) -> None:
    if init is not None:
        options = options | {"init": load_dictionary(init)}
    rng, count = np.random.default_rng(seed), math.ceil(n_patches / len(files.images))
    patches = np.concatenate([sample_patches(x, patch_size, count, rng) for x in files.planes()])
    if options.get("whiten", True) and not options.get("positive_atoms"):
        patches -= patches.mean(axis=1, keepdims=True)
    dictionary, losses = train(patches, n_atoms, method, rng, n_threads, options)
    files.write({"dictionary": dictionary}, {"training": losses}, "step")


def train_filters(files: TrainingFiles, *, seed: int, **settings: Any) -> None:
    """Learn from the images' detail layers, which are what `csr` codes."""
    rng, crops = np.random.default_rng(seed), []
    counts = np.bincount(
        rng.integers(len(files.images), size=settings["n_steps"]), minlength=len(files.images)
    )
    for plane, count in zip(files.planes(), counts, strict=True):  # Only the crops are held.
        detail = plane - base_layer(plane, 1) if count else plane
        crops += [random_crop(detail, rng).copy() for _ in range(count)]
    files.write({"filters": learn_filters(crops, random_state=rng, **settings)})


def train_densefuse(
    files: TrainingFiles, *, epochs: int, patience: int, device: str | None, **settings: Any
) -> None:
    from sparsefuse.deep._training import Hyperparameters, Trainer

    n_threads = thread_count(settings.pop("n_threads"))
    state = files.output.with_name(f"{files.output.stem}-resume.npz")
    planes = list(map(Scratch(files.output.parent).keep, files.planes()))
    trainer = Trainer(planes, Hyperparameters(**settings), state, device)

    def write() -> None:
        training, validation = np.transpose(trainer.history)
        files.write(trainer.best, {"training": training, "validation": validation}, "epoch", "log")

    for _ in trainer.epochs(epochs, patience, n_threads):
        write()
    write()  # A resumed run may have had nothing left to do.
