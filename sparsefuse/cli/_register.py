"""The `register` command."""

import itertools
from pathlib import Path
from typing import Any

import click

from sparsefuse.cli._common import PATH
from sparsefuse.cli._fusion_options import (
    options_from,
    parse_numbers,
    reading_options,
)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The .json file to write.")
@click.option(
    "--point",
    "points",
    multiple=True,
    metavar="X1,Y1,X2,Y2",
    help="One place in each source. Give two or more, or none to match the images themselves. "
    "For volumes, give three or more, with X,Y,Z in millimetres (RAS).",
)
@click.option(
    "--homography/--no-homography",
    default=None,
    help="Allow for perspective.  [default: only where that fits clearly better]",
)
@click.option("--picture", type=PATH, help="Also write an image to check the fit by.")
@reading_options
def register(
    sources: tuple[Path, ...],
    output: Path,
    points: tuple[str, ...],
    homography: bool | None,
    picture: Path | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Save how a rig's images align, for `fuse --transform`.

    SOURCES are an image from each camera, or a folder from each, whose pairs are pooled; or
    volumes, which are registered rigidly.
    """
    from sparsefuse.workflows._register import register_files

    n_axes = 3 if points and points[0].count(",") + 1 == 3 * len(sources) else 2
    rows = [parse_numbers(point, "--point", n_axes * len(sources)) for point in points]
    places = [list(itertools.batched(row, n_axes, strict=True)) for row in rows]
    options = options_from(**settings)
    register_files(sources, output, places or None, options, overwrite, homography, picture)
    click.echo(output)
    if picture:
        click.echo(picture)
