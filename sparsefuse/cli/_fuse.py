"""The `fuse`, `batch`, `sequence`, `methods` and `demo` commands."""

import json
from pathlib import Path
from typing import Any

import click

from sparsefuse._tasks import DEFAULT_METHOD
from sparsefuse.cli._common import PATH, overwrite_option
from sparsefuse.cli._fusion_options import (
    crop_option,
    fusion_options,
    options_from,
    suffix_option,
    tile_option,
)
from sparsefuse.cli._register import register


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The file to write.")
@click.option("--map", "new_map", type=PATH, help="Also write which frame is sharp at each pixel.")
@click.option("--use-map", "given_map", type=PATH, help="Copy the frames painted into that map.")
@click.option("--depth", type=PATH, help="Also write a focus stack's height map, as a TIFF.")
@crop_option
@fusion_options
@tile_option
def fuse(
    sources: tuple[Path, ...],
    output: Path,
    new_map: Path | None,
    given_map: Path | None,
    depth: Path | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Fuse two or more images of one scene.

    Give the infrared, CT or PET image first. A folder or a multi-page file is a focus stack.
    A FLIR camera's radiometric JPEG holds both sources, so may be given alone.
    An ImageJ, OME or CZI file is fused along Z, for each channel, time point and position.
    NIfTI files and DICOM series are fused into a .nii or .nii.gz file.
    """
    from sparsefuse.workflows._fuse import fuse_files

    fuse_files(sources, output, options_from(**settings), new_map, given_map, depth, overwrite)
    click.echo(output)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The folder to write into.")
@click.option(
    "--suffix",
    callback=lambda context, parameter, text: text and "." + text.lstrip("."),
    help="The results' format.  [default: .png, or TIFF for a file that holds a stack]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--trust-names", is_flag=True, help="Do not check pairs by their times and content.")
@click.option(
    "--shared-range", is_flag=True, help="Find one range that holds all the thermal images."
)
@crop_option
@fusion_options
@tile_option
def batch(
    folders: tuple[Path, ...],
    output: Path,
    suffix: str | None,
    scheduler: str | None,
    trust_names: bool,
    shared_range: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Fuse the files of the same name in two or more folders, or what one folder holds.

    In one folder, each stack and each radiometric JPEG gives a result.

    Run again, it does only what is missing or out of date.
    """
    from sparsefuse.workflows._batch import fuse_batch

    options = options_from(**settings)
    counts = fuse_batch(
        folders, output, options, suffix, scheduler, overwrite, trust_names, shared_range
    )
    click.echo(", ".join(f"{counts[kind]} {kind}" for kind in ("fused", "up to date", "failed")))
    if counts["failed"]:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="A video file, or a folder.")
@suffix_option
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 10_000),
    metavar="RATE",
    help="Of sources that are not videos.  [default: a video's, or 25]",
)
@fusion_options
def sequence(
    sources: tuple[Path, ...],
    output: Path,
    suffix: str,
    fps: float | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Fuse videos, folders of frames or multi-page files, frame by frame and without flicker."""
    from sparsefuse.workflows._sequence import fuse_sequences

    count = fuse_sequences(sources, output, options_from(**settings), suffix, fps, overwrite)
    click.echo(f"Fused {count} frames.", err=True)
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
@overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Make a multi-focus pair and fuse it. Needs no download."""
    from sparsefuse.cli._rehearsal import rehearsing
    from sparsefuse.workflows._demo import run_demo

    with rehearsing():
        psnrs = run_demo(output, overwrite)
    for name, psnr in psnrs.items():
        click.echo(f"{name:5}  {psnr:.1f} dB against the truth")
    click.echo(f"See {output / 'comparison.png'}")


def _as_typed(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


COMMANDS = [fuse, batch, sequence, register, methods, demo]
