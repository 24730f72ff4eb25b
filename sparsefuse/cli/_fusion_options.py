"""The options that the fusing commands share."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import click

from sparsefuse._errors import OptionError
from sparsefuse._tasks import DEFAULT_METHOD
from sparsefuse.cli._common import (
    PATH,
    device_option,
    overwrite_option,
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


max_pixels_option = click.option(
    "--max-pixels",
    type=click.IntRange(min=1),
    metavar="N",
    help="Refuse a larger file.  [default: 300 million; for TIFF, 100 billion]",
)
location_option = click.option(
    "--keep-location",
    is_flag=True,
    help="Keep the GPS position and a drone's attitude, as for mapping.",
)


def reading_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        overwrite_option,
        threads_option,
        max_pixels_option,
        click.option(
            "--range",
            "ranges",
            multiple=True,
            metavar="[SOURCE=]LOW:HIGH",
            callback=_ranges,
            help="Black and white, for one source or all the deep ones; in °C for a FLIR file. "
            "Repeatable.",
        ),
        click.option(
            "--reference",
            metavar="SOURCE",
            help="Whose grid, depth and metadata the result takes: a path, or an index from 0.",
        ),
        task_option,
        click.option(
            "--series",
            multiple=True,
            metavar="WHICH",
            help="From a DICOM study: a series' number, modality or description. Repeatable.",
        ),
        click.option(
            "--different-patients", is_flag=True, help="Allow scans whose patient IDs differ."
        ),
    )


crop_option = click.option("--crop", is_flag=True, help="Trim to what every source covers.")
tile_option = click.option(
    "--tile-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fuse in tiles of this side.  [default: tiles for large images and deep stacks]",
)
suffix_option = click.option(
    "--suffix",
    default=".png",
    show_default=True,
    callback=lambda context, parameter, text: "." + text.lstrip("."),
    help="The format of images written to a folder.",
)


def fusion_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        device_option,
        location_option,
        reading_options,
        click.option(
            "--window",
            metavar="LEVEL,WIDTH",
            callback=lambda context, parameter, text: text and parse_numbers(text, "--window", 2),
            help="The window of the CT.  [default: its own, or 40,400]",
        ),
        click.option("--colorbar", is_flag=True, help="Add the scale. Implies -m overlay."),
        click.option(
            "--below",
            type=float,
            metavar="T",
            help="Colour only what is colder. Implies -m overlay.",
        ),
        click.option(
            "--above",
            type=float,
            metavar="T",
            help="Colour only what is warmer. Implies -m overlay.",
        ),
        click.option(
            "--colormap", metavar="NAME", help="Colour the first source, as with inferno."
        ),
        click.option(
            "--transform", type=PATH, help="An alignment that `sparsefuse register` saved."
        ),
        click.option("--denoise", is_flag=True, help="Estimate the noise and remove it."),
        click.option(
            "--align/--no-align",
            default=None,
            help="[default: a stack or volumes that need it, and images of different sizes]",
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


def options_from(
    ranges: list[Any],
    method: str = "average",
    options: dict[str, Any] | None = None,
    above: float | None = None,
    below: float | None = None,
    colorbar: bool = False,
    **settings: Any,
) -> Any:
    """Turn the values of `fusion_options`, or of `reading_options` alone, into `Options`."""
    from sparsefuse.cli._rehearsal import rehearsing
    from sparsefuse.fusion._options import Options

    drawing = {"above": above, "below": below, "colorbar": colorbar or None}
    if drawing := {name: value for name, value in drawing.items() if value is not None}:
        if method not in (DEFAULT_METHOD, "overlay"):
            raise OptionError(f"--{min(drawing)} is for -m overlay, not {method}")
        method, options = "overlay", (options or {}) | drawing
    if method == DEFAULT_METHOD:
        click.get_current_context().with_resource(rehearsing(settings.get("n_threads")))
    plain = [bounds for source, bounds in ranges if source is None]
    if 0 < len(plain) < len(ranges):
        raise OptionError("name the source of each range, as in --range FILE=LOW:HIGH")
    data_range = plain[0] if len(plain) == 1 else plain or dict(ranges) or None
    return Options(method, options or {}, data_range=data_range, **settings)
