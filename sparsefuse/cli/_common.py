"""What the commands share: errors, notes and options."""

import contextlib
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from sparsefuse._errors import MissingExtraError, OptionError
from sparsefuse._progress import hide_progress, show_progress
from sparsefuse._tasks import DEVICES, TASKS

PATH = click.Path(path_type=Path, readable=False)


class _WrongUsage(click.ClickException):
    exit_code = 2


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Decoders log their doubts about a bad file, which then gets one error of its own.
        if record.name == "sparsefuse":
            click.echo(record.getMessage(), err=True)


class Program(click.Group):
    """Shows the library's notes and progress, and turns its errors into one line each."""

    def invoke(self, ctx: click.Context) -> Any:
        notes, logger = _Notes(), logging.getLogger("sparsefuse")
        level = logger.level
        logger.setLevel(logging.INFO)
        logging.root.addHandler(notes)
        bars = show_progress(delay=1, leave=False) if sys.stderr.isatty() else hide_progress()
        try:
            with bars, warnings.catch_warnings():
                # Theirs are of odd metadata, and may quote a patient's identifiers.
                warnings.filterwarnings("ignore", module=r"PIL\.|pydicom")
                return super().invoke(ctx)
        except OptionError as error:
            raise _WrongUsage(str(error)) from error
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MissingExtraError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("there is not enough memory for this job") from error
        finally:
            logging.root.removeHandler(notes)
            logger.setLevel(level)


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is JSON, such as `4` or `false`, or else text."""
    parsed: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not (name and equals and text):
            raise OptionError(f"an option must be NAME=VALUE, got {setting!r}")
        name = name.replace("-", "_")
        parsed[name] = text
        with contextlib.suppress(ValueError):
            parsed[name] = json.loads(text.lower() if text.isalpha() else text)
        if isinstance(parsed[name], str):
            with contextlib.suppress(ValueError):
                parsed[name] = float(text)  # JSON has no `.5`.
    return parsed


def parse_range(text: str | None) -> float | tuple[float, float] | None:
    """Read HIGH or LOW:HIGH."""
    if text is None:
        return None
    low, _, high = text.replace(",", ":").rpartition(":")
    try:
        return float(low or 0), float(high)
    except ValueError:
        raise OptionError(f"a range must be HIGH or LOW:HIGH, got {text!r}") from None


data_range_option = click.option(
    "--data-range",
    metavar="[LOW:]HIGH",
    callback=lambda context, parameter, value: parse_range(value),
    help="Black and white for deep images. Needed for floats outside 0 to 1.",
)
settings_option = click.option(
    "-p",
    "--param",
    "options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda context, parameter, values: parse_settings(values),
    help="Set one of the method's options. Repeatable.",
)
task_option = click.option(
    "--task", type=click.Choice(TASKS), help="What the sources are.  [default: detected]"
)
threads_option = click.option(
    "--threads",
    "n_threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads to use.  [default: all cores]",
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace even a file that was edited, or that sparsefuse did not write.",
)
device_option = click.option(
    "--device", type=click.Choice(DEVICES), default="cpu", show_default=True, help="Where to run."
)


def with_options(
    function: Callable[..., None], *decorators: Callable[..., Callable[..., None]]
) -> Callable[..., None]:
    """Apply option decorators. The last one comes first in the help."""
    for decorate in decorators:
        function = decorate(function)
    return function
