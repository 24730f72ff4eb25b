"""Running serial, GIL-free kernels over blocks of work."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sparsefuse._checks import positive_int

Block = TypeVar("Block")
Result = TypeVar("Result")


def thread_count(n_threads: int | None) -> int:
    """Return `n_threads`, or for None the number of cores that this process may use."""
    if n_threads is not None:
        return positive_int(n_threads, "n_threads")
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_blocks(
    function: Callable[[Block], Result], blocks: Sequence[Block], n_threads: int | None
) -> Iterator[Result]:
    """Yield `function(block)` in order, with a bounded number of results waiting.

    The pool lives for one call, because a lasting one hangs in a forked child.
    """
    n_workers = min(thread_count(n_threads), len(blocks))
    if n_workers <= 1:
        yield from map(function, blocks)
        return
    pool = ThreadPoolExecutor(n_workers)
    pending: deque[Future[Result]] = deque()
    try:
        for block in blocks:
            pending.append(pool.submit(function, block))
            if len(pending) > 4 * n_workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def over_rows(function: Callable[[slice], object], shape: Sequence[int], n_threads: int) -> None:
    """Call `function` on bands of an image's rows, each long enough to be worth a thread."""
    for _ in map_blocks(function, spans(shape[0], max(2**18 // shape[1], 1)), n_threads):
        pass
