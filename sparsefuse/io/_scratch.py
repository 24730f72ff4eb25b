"""The scratch file that takes what memory cannot."""

import contextlib
import math
import mmap
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import LazyRaster, Raster
from sparsefuse.io._files import writing

KEPT_BYTES = 2**26
"""What one fusion holds in memory before it turns to its scratch file."""
LARGE_PIXELS = 2**26
"""An image of more pixels is never held whole, if its format allows."""


def read_part(
    file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], index: Any
) -> NDArray[Any]:
    """Copy part of an array that lies in a file. A lasting map would fill memory with its pages."""
    lead = offset % mmap.ALLOCATIONGRANULARITY
    size = lead + math.prod(shape) * dtype.itemsize
    pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset - lead)
    return np.ndarray(shape, dtype, pages, lead)[index].astype(dtype.newbyteorder("="))


class Scratch:
    """Keeps arrays: the first in memory, and the rest in a nameless file, which no kill leaves."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.room = folder, KEPT_BYTES
        self._file: Any = None
        self._lock = threading.Lock()

    def keep(self, array: Raster) -> Raster:
        if not isinstance(array, np.ndarray):  # It is not in memory.
            return array
        with self._lock:
            if array.nbytes <= self.room:
                self.room -= array.nbytes
                return array
            with writing(f"a scratch file in {self.folder or tempfile.gettempdir()}"):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                    weakref.finalize(self, _discard, self._file)
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
        layout = array.shape, array.dtype
        return LazyRaster(*layout, lambda index: read_part(self._file, offset, *layout, index))


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # A full disk refuses the last of the buffer.
        file.close()
