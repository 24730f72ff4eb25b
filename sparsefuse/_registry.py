"""Tables of methods, metrics and formats, to which other packages add by entry point."""

import functools
import pkgutil
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any


class Registry(MutableMapping[str, Any]):
    """Entries are objects, or "module:name" strings that are imported when first used."""

    def __init__(
        self, group: str, entries: dict[str, Any], spelling: Callable[[str], str] = str
    ) -> None:
        self._group, self._entries, self._spelling = group, entries, spelling

    @functools.cached_property
    def _with_plugins(self) -> dict[str, Any]:
        """Installing a package never changes what one of our own names means."""
        from importlib.metadata import entry_points

        for point in entry_points(group=self._group):
            self._entries.setdefault(
                self._spelling(point.name), f"{point.module}:{point.attr or ''}"
            )
        return self._entries

    def __getitem__(self, name: str) -> Any:
        entry = self._entries.get(name) or self._with_plugins[name]
        if isinstance(entry, str):
            try:
                self._entries[name] = pkgutil.resolve_name(entry)
            except (ImportError, AttributeError) as error:
                raise ValueError(f"cannot load the plug-in {name} ({entry}): {error}") from error
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries or name in self._with_plugins

    def __setitem__(self, name: str, entry: Any) -> None:
        self._entries[self._spelling(name)] = entry

    def __delitem__(self, name: str) -> None:
        del self._with_plugins[name]

    def __iter__(self) -> Iterator[str]:
        yield from self._with_plugins

    def __len__(self) -> int:
        return len(self._with_plugins)

    def __repr__(self) -> str:
        return f"<{self._group}: {', '.join(self)}>"
