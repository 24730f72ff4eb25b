"""The one process-wide setting that makes fusion faster. Only a process's owner should ask."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # See mallopt(3).


def reuse_memory() -> None:
    """Have the process keep up to 64 MB of freed memory, to use again.

    glibc otherwise gives it back at once, and each plane of a small image then costs a page fault
    for every 4 KB. This affects all code in the process, so the library never does it by itself;
    the `sparsefuse` command does. It does nothing on other systems.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        mallopt(_M_ARENA_MAX, 1)  # What one thread frees then serves another.
