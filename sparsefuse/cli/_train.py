"""The `train` commands."""

from pathlib import Path
from typing import Any

import click

from sparsefuse._progress import show_progress
from sparsefuse.cli._common import PATH, settings_option, threads_option

_COUNT = click.IntRange(min=1)


@click.group(context_settings={"show_default": True})
def train() -> None:
    """Train on your own images."""


@train.command()
@click.argument("images", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The .npz file to write.")
@click.option("-m", "--method", type=click.Choice(["sae", "ksvd"]), default="sae")
@click.option("--atoms", "n_atoms", type=_COUNT, default=256, help="Atoms to learn.")
@click.option("--patch-size", type=click.IntRange(min=2), default=8, help="Pixels a side.")
@click.option("--patches", "n_patches", type=_COUNT, default=100_000, help="Patches to sample.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@settings_option
@threads_option
def dictionary(images: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Learn a dictionary from image files or folders, for `fuse -p dictionary=FILE`.

    A picture of the atoms and the loss curve are written beside it.
    """
    from sparsefuse.pipeline._training import train_dictionary

    with show_progress():
        written = train_dictionary(images, output, **settings)
    click.echo("\n".join(map(str, written)))


@train.command()
@click.argument("images", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The .npz file to write.")
@click.option("--filters", "n_filters", type=_COUNT, default=32, help="Filters to learn.")
@click.option("--size", type=click.IntRange(min=2), default=8, help="Pixels a side.")
@click.option("--steps", "n_steps", type=_COUNT, default=500, help="Crops to learn from.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@threads_option
def filters(images: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Learn convolutional filters from files or folders, for `fuse -m csr -p filters=FILE`."""
    from sparsefuse.pipeline._training import train_filters

    with show_progress():
        written = train_filters(images, output, **settings)
    click.echo("\n".join(map(str, written)))
