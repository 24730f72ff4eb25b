"""The `fuse`, `batch`, `sequence`, `register`, `methods` and `demo` commands."""

import contextlib
import json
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


def _numbers(text: str, option: str, count: int) -> list[float]:
    with contextlib.suppress(ValueError):
        if len(numbers := [float(each) for each in re.split("[,:/ ]+", text.strip())]) == count:
            return numbers
    raise OptionError(f"{option} takes {count} numbers with commas between, got {text!r}")


def _ranges(context: click.Context, parameter: click.Parameter, texts: list[str]) -> list[Any]:
    return [
        (key or None, parse_range(rest))
        for key, _, rest in (each.rpartition("=") for each in texts)
    ]


def _reading_options(function: Callable[..., None]) -> Callable[..., None]:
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


_tile_option = click.option(
    "--tile-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fuse in tiles of this side.  [default: tiles for large images and deep stacks]",
)
_suffix_option = click.option(
    "--suffix", default=".png", show_default=True, help="The format of images written to a folder."
)


def _fusion_options(function: Callable[..., None]) -> Callable[..., None]:
    return with_options(
        function,
        device_option,
        _reading_options,
        click.option(
            "--window",
            metavar="LEVEL,WIDTH",
            callback=lambda context, parameter, text: text and _numbers(text, "--window", 2),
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


def _order(
    first: Path, method: str, options: dict[str, Any], window: list[float] | None, **settings: Any
) -> Any:
    """Sort the values of `_fusion_options`."""
    from sparsefuse.pipeline._files import Order, Reading

    reading = Reading(**{name: settings.pop(name) for name in Reading._fields})
    if window:
        level, width = window
        ranges = [*reading.ranges, ("0", (level - width / 2, level + width / 2))]
        reading = reading._replace(ranges=ranges)
        click.echo(f"Taking {first} as the CT source.", err=True)
    return Order(method, options, settings, reading)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The file to write.")
@click.option("--map", "new_map", type=PATH, help="Also write which frame is sharp at each pixel.")
@click.option("--use-map", "given_map", type=PATH, help="Copy pixels as an edited map says.")
@_fusion_options
@_tile_option
def fuse(
    sources: tuple[Path, ...],
    output: Path,
    new_map: Path | None,
    given_map: Path | None,
    **settings: Any,
) -> None:
    """Fuse two or more images of one scene.

    Give the infrared, CT or PET image first. A folder or a multi-page file is a focus stack.
    NIfTI files and DICOM series are fused into a .nii or .nii.gz file.
    """
    from sparsefuse.pipeline._files import fuse_files

    fuse_files(sources, output, _order(sources[0], **settings), new_map, given_map)
    click.echo(output)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The folder to write into.")
@_suffix_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@_fusion_options
@_tile_option
def batch(
    folders: tuple[Path, ...], output: Path, suffix: str, scheduler: str | None, **settings: Any
) -> None:
    """Fuse the files of the same name in two or more folders, or each stack in one folder.

    Run again, it does only what is missing or out of date.
    """
    from sparsefuse.pipeline._batch import fuse_batch

    counts = fuse_batch(folders, output, _order(folders[0], **settings), suffix, scheduler)
    click.echo(", ".join(f"{counts[kind]} {kind}" for kind in ("fused", "up to date", "failed")))
    if counts["failed"]:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="A video file, or a folder.")
@_suffix_option
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 10_000),
    metavar="RATE",
    help="Of sources that are not videos.  [default: a video's, or 25]",
)
@_fusion_options
def sequence(
    sources: tuple[Path, ...], output: Path, suffix: str, fps: float | None, **settings: Any
) -> None:
    """Fuse videos, folders of frames or multi-page files, frame by frame and without flicker."""
    from sparsefuse.pipeline._sequences import fuse_sequences

    count = fuse_sequences(sources, output, _order(sources[0], **settings), suffix, fps)
    click.echo(f"Fused {count} frames.", err=True)
    click.echo(output)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The .json file to write.")
@click.option(
    "--point",
    "points",
    multiple=True,
    metavar="X1,Y1,X2,Y2",
    help="One place in each source. Give two or more, or none to match the images themselves.",
)
@_reading_options
def register(
    sources: tuple[Path, ...], output: Path, points: tuple[str, ...], **reading: Any
) -> None:
    """Save how a rig's images align, for `fuse --transform`."""
    from sparsefuse.pipeline._files import Reading, register_files

    rows = [_numbers(point, "--point", 2 * len(sources)) for point in points]
    places = [list(zip(row[::2], row[1::2], strict=True)) for row in rows]
    register_files(sources, output, places or None, Reading(**reading))
    click.echo(output)


@click.command()
def methods() -> None:
    """List the fusion methods, with their options and papers."""
    from sparsefuse.methods._table import describe_methods

    formatter = click.HelpFormatter(max_width=100)
    for name, info in describe_methods().items():
        with formatter.section(name + " (default)" * (name == DEFAULT_METHOD)):
            formatter.write_text(info.summary)
            formatter.write_text(f"Paper: {info.paper}")
            rows = [
                (f"-p {key}={'...' if default is None else _as_typed(default)}", meaning)
                for key, (default, meaning) in info.options.items()
            ]
            if rows:
                formatter.write_dl(rows)
    click.echo(formatter.getvalue(), nl=False)


@click.command()
@click.option(
    "-o", "--output", default="sparsefuse-demo", show_default=True, type=PATH, help="A folder."
)
def demo(output: Path) -> None:
    """Make a multi-focus pair and fuse it. Needs no download."""
    from sparsefuse.pipeline._demo import run_demo

    for name, psnr in run_demo(output).items():
        click.echo(f"{name:5}  {psnr:.1f} dB against the truth")
    click.echo(f"See {output / 'comparison.png'}")


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


COMMANDS = [fuse, batch, sequence, register, methods, demo]
