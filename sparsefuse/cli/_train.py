"""The `train` commands."""

from collections.abc import Callable
from typing import Any

import click

from sparsefuse._progress import show_progress
from sparsefuse._tasks import DEVICES
from sparsefuse.cli._common import (
    PATH,
    overwrite_option,
    settings_option,
    threads_option,
    with_options,
)

_COUNT = click.IntRange(min=1)


@click.group(context_settings={"show_default": True})
def train() -> None:
    """Train on your own images."""


def _training_command(function: Callable[..., None]) -> click.Command:
    function = with_options(
        function,
        overwrite_option,
        threads_option,
        click.option("--seed", type=click.IntRange(min=0), default=0),
        click.option("-o", "--output", required=True, type=PATH, help="The .npz file to write."),
        click.argument("images", nargs=-1, required=True, type=PATH),
    )
    return train.command()(function)


def _run(training: Callable[..., None], settings: dict[str, Any], *pictures: str) -> None:
    from sparsefuse.workflows._training import TrainingFiles

    files = TrainingFiles(*map(settings.pop, ("images", "output", "overwrite")), *pictures)
    with show_progress():
        training(files, **settings)
    click.echo("\n".join(map(str, [files.output, *files.pictures.values()])))


@_training_command
@click.option("-m", "--method", type=click.Choice(["ksvd", "online", "sae"]), default="ksvd")
@click.option(
    "--atoms", "n_atoms", type=_COUNT, show_default="256, or as in --init", help="Atoms to learn."
)
@click.option("--init", type=PATH, help="A dictionary to start from.")
@click.option("--patch-size", type=click.IntRange(min=2), default=8, help="Pixels a side.")
@click.option("--patches", "n_patches", type=_COUNT, default=100_000, help="Patches to sample.")
@settings_option
def dictionary(**settings: Any) -> None:
    """Learn a dictionary from image files or folders, for `fuse -p dictionary=FILE`.

    A picture of the atoms and the loss curve are written beside it.
    """
    from sparsefuse.workflows._training import train_dictionary

    _run(train_dictionary, settings, "atoms", "loss")


@_training_command
@click.option("--filters", "n_filters", type=_COUNT, default=32, help="Filters to learn.")
@click.option("--size", type=click.IntRange(min=2), default=8, help="Pixels a side.")
@click.option("--steps", "n_steps", type=_COUNT, default=500, help="Crops to learn from.")
def filters(**settings: Any) -> None:
    """Learn convolutional filters from files or folders, for `fuse -m csr -p filters=FILE`."""
    from sparsefuse.workflows._training import train_filters

    _run(train_filters, settings, "atoms")


@_training_command
@click.option("--crop", type=click.IntRange(min=2), default=60, help="Pixels a side.")
@click.option("--step", type=_COUNT, default=30, help="Pixels from one crop to the next.")
@click.option("--batch-size", type=_COUNT, default=200)
@click.option("--learning-rate", type=click.FloatRange(0, min_open=True), default=1e-3)
@click.option(
    "--validation",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.1,
    help="The share of images held out.",
)
@click.option("--epochs", type=_COUNT, default=200, help="The most to run.")
@click.option("--patience", type=_COUNT, default=10, help="Epochs to wait for a better one.")
@click.option("--device", type=click.Choice(DEVICES), show_default="a GPU if there is one")
def densefuse(**settings: Any) -> None:
    """Train DenseFuse with the Sobel loss, for `fuse -m refined-densefuse -p weights=FILE`.

    The best epoch and the loss curve are written as it goes. After an interruption, run the same
    command again and it resumes.
    """
    from sparsefuse.workflows._training import train_densefuse

    _run(train_densefuse, settings, "loss")
