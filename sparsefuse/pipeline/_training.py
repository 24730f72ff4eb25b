"""Training dictionaries, filters and networks from image files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._threads import thread_count
from sparsefuse.io._dictionaries import save_arrays, save_dictionary, save_filters
from sparsefuse.io._files import check_output
from sparsefuse.io._folders import image_files
from sparsefuse.io._plots import atom_picture, plot_losses
from sparsefuse.io._read import read_image
from sparsefuse.io._write import write_image
from sparsefuse.methods._base import Plane
from sparsefuse.methods._csr import base_layer
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._layers import whole_layer
from sparsefuse.pipeline._range import source_windows
from sparsefuse.sparse._filter_learning import learn_filters
from sparsefuse.sparse._learn import train
from sparsefuse.transforms._patches import sample_patches


def train_dictionary(
    inputs: Sequence[Path],
    output: Path,
    *,
    method: str,
    n_atoms: int,
    patch_size: int,
    n_patches: int,
    seed: int,
    n_threads: int | None,
    options: dict[str, Any],
) -> list[Path]:
    """Write the dictionary, a picture of its atoms and its loss curve; return their paths."""
    paths, (picture, curve) = _files(inputs, output, "atoms", "loss")
    rng = np.random.default_rng(seed)
    count = math.ceil(n_patches / len(paths))
    planes = (read_plane(path) for path in track(paths, "Reading"))
    patches = np.concatenate([sample_patches(plane, patch_size, count, rng) for plane in planes])
    if options.get("whiten", True):
        patches -= patches.mean(axis=1, keepdims=True)
    dictionary, losses = train(patches, n_atoms, method, rng, n_threads, options)
    save_dictionary(output, dictionary)
    write_image(picture, atom_picture(dictionary))
    plot_losses(curve, {"training": losses}, "step")
    return [output, picture, curve]


def train_filters(
    inputs: Sequence[Path], output: Path, *, seed: int, **settings: Any
) -> list[Path]:
    """Learn from the images' detail layers, which are what `csr` codes."""
    paths, (picture,) = _files(inputs, output, "atoms")
    planes = (read_plane(path) for path in track(paths, "Reading"))
    details = [plane - base_layer(plane, 1) for plane in planes]
    filters = learn_filters(details, random_state=seed, **settings)
    save_filters(output, filters)
    write_image(picture, atom_picture(filters))
    return [output, picture]


def train_densefuse(
    inputs: Sequence[Path],
    output: Path,
    *,
    epochs: int,
    patience: int,
    device: str | None,
    n_threads: int | None,
    **recipe: Any,
) -> list[Path]:
    from sparsefuse.deep._training import Recipe, Trainer

    paths, (curve,) = _files(inputs, output, "loss")
    planes = [read_plane(path) for path in track(paths, "Reading")]
    trainer = Trainer(
        planes, Recipe(**recipe), output.with_name(f"{output.stem}-resume.npz"), device
    )

    def write() -> None:
        save_arrays(output, **trainer.best)
        training, validation = np.transpose(trainer.history)
        plot_losses(curve, {"training": training, "validation": validation}, "epoch", "log")

    for _ in trainer.epochs(epochs, patience, thread_count(n_threads)):
        write()
    write()  # A resumed run may have had nothing left to do.
    return [output, curve]


def _files(inputs: Sequence[Path], output: Path, *names: str) -> tuple[list[Path], list[Path]]:
    """Return the images to train on, and the paths of the pictures that go beside the output."""
    if output.suffix.lower() != ".npz":
        raise OptionError(f"cannot write {output}: its name must end in .npz")
    pictures = [output.with_name(f"{output.stem}-{name}.png") for name in names]
    earlier = {path.resolve() for path in pictures if output.exists()}
    paths = [path for path in image_files(inputs) if path.resolve() not in earlier]
    for path in output, *pictures:
        check_output(path, [*inputs, *paths])
    return paths, pictures


def read_plane(path: Path) -> Plane:
    image = whole_layer(read_image(path), str(path)).pixels
    return luma(image, source_windows([image], [None], same_sensor=False)[0], 1)
