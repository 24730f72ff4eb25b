"""The options that the fusing commands share."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sparsefuse._errors import OptionError
from sparsefuse._names import DEFAULT_METHOD
from sparsefuse.cli._common import (
    PATH,
    device_option,
    parse_range,
    settings_option,
    task_option,
    threads_option,
    with_options,
)


def parse_numbers(text: str, option: str, count: int) -> list[float]:
    with contextlib.suppress(ValueError):
        if len(numbers := [float(each) for each in re.split("[,:/ ]+", text.strip())]) == count:
            return numbers
    raise OptionError(f"{option} takes {count} numbers with commas between, got {text!r}")


def _ranges(context: click.Context, parameter: click.Parameter, texts: list[str]) -> list[Any]:
    return [
        (key or None, parse_range(rest))
        for key, _, rest in (each.rpartition("=") for each in texts)
    ]


def reading_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        threads_option,
        click.option(
            "--max-pixels",
            type=click.IntRange(min=1),
            metavar="N",
            help="Refuse a larger file.  [default: 300 million; for TIFF, 100 billion]",
        ),
        click.option(
            "--range",
            "ranges",
            multiple=True,
            metavar="[SOURCE=]LOW:HIGH",
            callback=_ranges,
            help="Black and white, for one source or all the deep ones. Repeatable.",
        ),
        click.option(
            "--reference",
            metavar="SOURCE",
            help="Whose grid, depth and metadata the result takes: a path, or an index from 0.",
        ),
        task_option,
    )


tile_option = click.option(
    "--tile-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fuse in tiles of this side.  [default: tiles for large images and deep stacks]",
)
suffix_option = click.option(
    "--suffix", default=".png", show_default=True, help="The format of images written to a folder."
)


def fusion_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        device_option,
        reading_options,
        click.option(
            "--window",
            metavar="LEVEL,WIDTH",
            callback=lambda context, parameter, text: text and parse_numbers(text, "--window", 2),
            help="The CT window of the first source.",
        ),
        click.option(
            "--colormap", metavar="NAME", help="Colour the first source, as with inferno."
        ),
        click.option(
            "--transform", type=PATH, help="An alignment that `sparsefuse register` saved."
        ),
        click.option("--denoise", is_flag=True, help="Estimate the noise and remove it."),
        click.option(
            "--align/--no-align", default=None, help="[default: only a stack that needs it]"
        ),
        settings_option,
        click.option(
            "-m",
            "--method",
            default=DEFAULT_METHOD,
            show_default=True,
            help="See `sparsefuse methods`.",
        ),
    )


def order_from(
    first: Path, method: str, options: dict[str, Any], window: list[float] | None, **settings: Any
) -> Any:
    """Sort the values of `fusion_options`."""
    from sparsefuse.pipeline._orders import Order, Reading

    reading = Reading(**{name: settings.pop(name) for name in Reading._fields})
    if window:
        level, width = window
        ranges = [*reading.ranges, ("0", (level - width / 2, level + width / 2))]
        reading = reading._replace(ranges=ranges)
        click.echo(f"Taking {first} as the CT source.", err=True)
    return Order(method, options, settings, reading)
