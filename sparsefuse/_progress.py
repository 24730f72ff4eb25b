"""Progress bars. The library reports progress here, and shows it only inside `show_progress`."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

_bar_options: ContextVar[dict[str, Any] | None] = ContextVar("bar_options", default=None)


def show_progress(**tqdm_options: Any) -> contextlib.AbstractContextManager[None]:
    """Show progress bars on standard error for the work done inside this block."""
    return _using(tqdm_options)


def hide_progress() -> contextlib.AbstractContextManager[None]:
    return _using(None)


@contextlib.contextmanager
def _using(options: dict[str, Any] | None) -> Iterator[None]:
    token = _bar_options.set(options)
    try:
        yield
    finally:
        _bar_options.reset(token)


def track[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    options = _bar_options.get()
    if options is None:
        from sparsefuse._threads import until_stopped

        return until_stopped(items)
    if (total or operator.length_hint(items)) == 1:
        return items
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(items, description, total, **{"bar_format": layout, **options})
