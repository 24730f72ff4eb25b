"""The program. Only here, where the process is ours, are process-wide settings changed."""

import atexit
import ctypes
import gc
import platform

from sparsefuse.cli import main

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run() -> None:
    atexit.register(gc.freeze)  # Collecting Numba's modules would be a quarter of a short run.
    if platform.libc_ver()[0] == "glibc":
        # Reuse freed blocks, or each plane costs a page fault for every 4 KB. See mallopt(3).
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**26)
    main(prog_name="sparsefuse")


if __name__ == "__main__":
    run()
