"""The `denoise` and `inpaint` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sparsefuse.cli._common import PATH, overwrite_option, threads_option, with_options
from sparsefuse.cli._fusion_options import location_option, max_pixels_option


def _file_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        overwrite_option,
        threads_option,
        max_pixels_option,
        location_option,
        click.option("-o", "--output", required=True, type=PATH, help="The image to write."),
        click.argument("image", type=PATH),
    )


@click.command()
@click.option(
    "--sigma",
    type=float,
    help="The noise's standard deviation, in the file's own units.  [default: estimated]",
)
@_file_options
def denoise(image: Path, output: Path, sigma: float | None, **settings: Any) -> None:
    """Remove the noise from a grey or colour picture."""
    from sparsefuse.workflows._restore import Restoring

    Restoring(image, output, **settings).denoise(sigma)
    click.echo(output)


@click.command()
@click.option(
    "--mask",
    required=True,
    type=PATH,
    help="A picture of the same size: white where pixels are missing, and black elsewhere.",
)
@_file_options
def inpaint(image: Path, output: Path, mask: Path, **settings: Any) -> None:
    """Fill in a picture's lost pixels, scratches or holes."""
    from sparsefuse.workflows._restore import Restoring

    Restoring(image, output, **settings).inpaint(mask)
    click.echo(output)


COMMANDS = [denoise, inpaint]
