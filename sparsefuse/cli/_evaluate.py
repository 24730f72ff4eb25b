"""The `score` and `compare` commands."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from sparsefuse._errors import OptionError
from sparsefuse._tasks import DEFAULT_METHOD
from sparsefuse.cli._common import (
    PATH,
    data_range_option,
    device_option,
    overwrite_option,
    parse_settings,
    task_option,
    threads_option,
)

_metrics_option = click.option(
    "--metrics",
    metavar="NAMES",
    help="Metrics or sets, with commas between. The sets: default, itfsae, densefuse, focus, all.",
)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("--fused", required=True, type=PATH, help="The image to score.")
@click.option("--truth", type=PATH, help="The ideal result; adds PSNR and SSIM.")
@_metrics_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with null where undefined.")
@data_range_option
@task_option
@threads_option
def score(sources: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Measure how well an image fuses its sources."""
    from sparsefuse.evaluation._score import score_files
    from sparsefuse.metrics._table import METRICS

    scores = score_files(sources, **settings)
    if as_json:
        click.echo(
            json.dumps({name: x if math.isfinite(x) else None for name, x in scores.items()})
        )
        return
    for name, value in scores.items():
        text = "undefined" if math.isnan(value) else f"{value:.6f}"
        direction = "higher" if METRICS[name].higher_is_better else "lower "
        click.echo(f"{name:9} {text:>12}  {direction} is better  {METRICS[name].meaning}")


@click.command()
@click.argument("dataset", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The folder for the report.")
@click.option(
    "-m",
    "--method",
    "methods",
    multiple=True,
    metavar="[LABEL=]METHOD[:NAME=VALUE]...",
    help=f"Methods to run, with commas or repeated.  [default: {DEFAULT_METHOD}, if no --external]",
)
@click.option(
    "--external",
    "externals",
    multiple=True,
    metavar="LABEL=DIR",
    help="Results made elsewhere, named as their scenes. Repeatable.",
)
@_metrics_option
@click.option("--exclude", multiple=True, metavar="SCENE", help="Leave a scene out. Repeatable.")
@click.option("--align", is_flag=True, help="Align each scene's sources first.")
@click.option("--first", metavar="FOLDER", help="Which of two folders is infrared, CT or PET.")
@data_range_option
@task_option
@threads_option
@device_option
@overwrite_option
def compare(
    dataset: tuple[Path, ...],
    output: Path,
    methods: tuple[str, ...],
    externals: tuple[str, ...],
    **settings: Any,
) -> None:
    """Run methods over a dataset, score them, and write tables and a page to look at.

    DATASET is a folder of SCENE/a.*, b.* and truth.*; a folder with two folders such as ir/ and
    vi/; or one pair, as a folder or as its files.
    """
    from sparsefuse.evaluation._compare import compare
    from sparsefuse.evaluation._tables import plain_table

    entries = [entry for each in methods for entry in re.split(r",(?![^\[]*\])", each)]
    specs = _labelled(map(_parse_method, entries or [DEFAULT_METHOD] * (not externals)))
    folders = _labelled(map(_parse_external, externals))
    comparison = compare(dataset, output, specs, externals=folders, **settings)
    click.echo(plain_table(comparison))
    click.echo(f"See {output / 'index.html'}")
    if comparison.failures:
        raise click.ClickException(f"the report lacks what failed ({len(comparison.failures)})")


def _parse_method(entry: str) -> tuple[str, tuple[str, dict[str, Any]]]:
    # A colon starts an option only before NAME=, so Windows paths pass.
    head, *settings = re.split(r":(?=[\w-]+=)", entry.strip())
    label, _, name = head.rpartition("=")
    return label or entry.strip(), (name, parse_settings(settings))


def _parse_external(entry: str) -> tuple[str, Path]:
    label, equals, folder = entry[1:].partition("=")
    if not (equals and folder):
        raise OptionError(f"--external must be LABEL=DIR, got {entry!r}")
    return entry[0] + label, Path(folder).expanduser()


def _labelled(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    labelled: dict[str, Any] = {}
    for label, value in entries:
        if labelled.setdefault(label, value) != value:
            raise OptionError(f"the label {label!r} is used twice")
    return labelled


COMMANDS = [score, compare]
