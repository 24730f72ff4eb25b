"""What a command was asked to do, in terms of files, and how that reads to the library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparsefuse._errors import OptionError
from sparsefuse.pipeline._recipe import Recipe, recipe_for

Ranges = Sequence[tuple[str | None, tuple[float, float]]]
"""Windows, each for the source that its key names. Without keys: one for all, or one each."""


class Reading(NamedTuple):
    """How to read sources, in the terms of the command line."""

    task: str | None = None
    reference: str | None = None
    ranges: Ranges = ()
    max_pixels: int | None = None
    n_threads: int | None = None

    def anchored(self) -> "Reading":
        """Return the same, for a process in another working folder."""

        def absolute(key: str | None) -> str | None:
            return str(Path(key).absolute()) if key and Path(key).is_dir() else key

        ranges = [(absolute(key), window) for key, window in self.ranges]
        return self._replace(reference=absolute(self.reference), ranges=ranges)

    def settings(self, paths: Sequence[Path]) -> dict[str, Any]:
        """Return the library's arguments, for sources that come from `paths`."""
        return {
            "task": self.task,
            "reference": None if self.reference is None else _indices(self.reference, paths)[0],
            "data_range": _data_range(self.ranges, paths),
            "n_threads": self.n_threads,
        }


class Order(NamedTuple):
    """What a command was asked to do, to any number of scenes."""

    method: str
    method_options: dict[str, Any]
    settings: dict[str, Any]
    """For `recipe_for`."""
    reading: Reading

    def recipe(self, **more: Any) -> Recipe:
        return recipe_for(self.method, self.method_options, **self.settings, **more)

    def files(self) -> list[Path]:
        """Return the inputs that options name, such as a dictionary."""
        values = *self.method_options.values(), self.settings["transform"]
        return [Path(each) for each in values if isinstance(each, str | Path)]


def _indices(key: str, paths: Sequence[Path]) -> list[int]:
    """Find the sources that a file, a folder, a file name or an index names."""
    place = Path(key).resolve()
    # A link belongs to its own folder, wherever it leads.
    found = {x for x in paths if x.resolve() == place or x.parent.resolve().is_relative_to(place)}
    if not found and len(named := {path for path in paths if path.name == key}) == 1:
        found = named
    if found:
        return [index for index, path in enumerate(paths) if path in found]
    if not (key.isdecimal() and int(key) < len(paths)):
        raise OptionError(
            f"{key} is neither a source's path, nor its index from 0 to {len(paths) - 1}"
        )
    return [int(key)]


def _data_range(ranges: Ranges, paths: Sequence[Path]) -> Any:
    plain = [window for key, window in ranges if key is None]
    if len(plain) == len(ranges):
        return plain[0] if len(plain) == 1 else plain or None
    if plain:
        raise OptionError("name the source of each range, as in --range FILE=LOW:HIGH")
    named = {index: window for key, window in ranges for index in _indices(key or "", paths)}
    return [named.get(index) for index in range(len(paths))]
