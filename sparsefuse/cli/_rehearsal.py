"""Compiling on two cores, though Numba compiles only one kernel at a time in a process.

The default method starts with its sparse stage, which takes longest to compile. Meanwhile a second
process fuses tiny images without that stage, and so leaves the later kernels in the cache. Nothing
waits for it: the job compiles whatever it does not find.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from sparsefuse._numba.jit import before_filling_cache
from sparsefuse._threads import thread_count


@contextlib.contextmanager
def rehearsing(n_threads: int | None = None) -> Iterator[None]:
    """Within this, the first kernel that is missing from the cache starts the second process."""

    def start() -> None:
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

    with contextlib.ExitStack() as cleanup:
        if thread_count(n_threads) > 1:
            before_filling_cache.append(start)
            cleanup.callback(before_filling_cache.remove, start)
        yield


def _rehearse() -> None:
    from sparsefuse.fusion._arrays import fuse

    first, second = np.random.default_rng(0).integers(256, size=(2, 128, 128, 3), dtype=np.uint8)
    for task in "infrared", "focus":
        fuse([first, second], task=task, align=False, sparse=False, n_threads=1)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(19)  # With no core to spare, it would only delay the job.
    _rehearse()
