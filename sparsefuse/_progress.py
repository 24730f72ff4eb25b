"""Progress bars. The library reports progress here, and shows it only inside `show_progress`."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

_bar_options: ContextVar[dict[str, Any] | None] = ContextVar("bar_options", default=None)


@contextlib.contextmanager
def show_progress(**tqdm_options: Any) -> Iterator[None]:
    """Show progress bars on standard error for the work done inside this block."""
    token = _bar_options.set(tqdm_options)
    try:
        yield
    finally:
        _bar_options.reset(token)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    options = _bar_options.get()
    if options is None:
        return items
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(items, description, total, **{"bar_format": layout, **options})
