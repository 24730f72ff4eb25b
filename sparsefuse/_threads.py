"""Running serial, GIL-free kernels over blocks of work."""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar

from sparsefuse._checks import positive_int

_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
"""Those of the pools that this thread works for."""


def thread_count(n_threads: int | None) -> int:
    """Return `n_threads`, or for None the number of cores that this process may use."""
    if n_threads is not None:
        return positive_int(n_threads, "n_threads")
    return os.process_cpu_count() or 1


def map_blocks[Block, Result](
    function: Callable[[Block], Result], blocks: Iterable[Block], n_threads: int | None
) -> Iterator[Result]:
    """Yield `function(block)` in order, with a bounded number of results waiting.

    The pool lives for one call, because a lasting one hangs in a forked child. After an error or
    Ctrl-C, its threads give up at the next block of any loop of their own.
    """
    n_workers = min(thread_count(n_threads), operator.length_hint(blocks, 2**30))
    if n_workers <= 1:
        yield from map(function, until_stopped(blocks))
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(n_workers, initializer=_stops.set, initargs=((*_stops.get(), stop),))
    pending: deque[Future[Result]] = deque()
    try:
        for block in until_stopped(blocks):
            pending.append(pool.submit(function, block))
            if len(pending) > 4 * n_workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def until_stopped[Block](items: Iterable[Block]) -> Iterator[Block]:
    """Yield the items for as long as this thread's work is wanted."""
    stops = _stops.get()
    for item in items:
        if stops and any(stop.is_set() for stop in stops):
            raise CancelledError
        yield item


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def over_rows(function: Callable[[slice], object], shape: Sequence[int], n_threads: int) -> None:
    """Call `function` on bands of an image's rows, each long enough to be worth a thread."""
    if (n_bands := -(-shape[0] * shape[1] // 2**18)) <= (1 if n_threads > 1 else 2):
        function(slice(0, shape[0]))
        return
    for _ in map_blocks(function, spans(shape[0], -(-shape[0] // n_bands)), n_threads):
        pass
