"""The `fuse`, `methods` and `demo` commands."""

import json
from pathlib import Path
from typing import Any

import click

from sparsefuse._names import DEFAULT_METHOD
from sparsefuse.cli._common import PATH, device_option, settings_option, task_option, threads_option


@click.command()
@click.argument("sources", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The file to write.")
@click.option(
    "-m", "--method", default=DEFAULT_METHOD, show_default=True, help="See `sparsefuse methods`."
)
@settings_option
@task_option
@threads_option
@device_option
def fuse(
    sources: tuple[Path, ...], output: Path, method: str, options: dict[str, Any], **settings: Any
) -> None:
    """Fuse two or more images of one scene.

    Give the infrared, CT or PET image first.
    """
    from sparsefuse.pipeline._files import fuse_files

    fuse_files(sources, output, method, options, **settings)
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


COMMANDS = [fuse, methods, demo]
