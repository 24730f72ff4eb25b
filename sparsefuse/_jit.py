"""The decorators that every Numba kernel uses, and their disk cache."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache

_logger = logging.getLogger("sparsefuse")

# Kernels fill arrays that Python allocated, so they need no reference counting.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and cannot allocate."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:  # No cache folder is writable.
        dispatcher._cache = _NoCache()
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


class _KernelCache(FunctionCache):
    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Numba watches only a kernel's own file, so an upgrade would leave inlined code stale.
        return (*super()._index_key(sig, codegen), _kernel_sources_digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first loads Numba's whole compiler, which cached kernels do not need.
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(sig, target_context)
        if compiled is None:
            _announce_compilation("later runs reuse them")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk should cost only the next run's time.
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compilation("to keep them, set NUMBA_CACHE_DIR to a writable folder")


@functools.cache
def _kernel_sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    kernels = (text for text in sources if b"_jit import" in text or b"numba" in text)
    return hashlib.sha256(b"".join(kernels)).hexdigest()


@functools.cache
def _announce_compilation(outlook: str) -> None:
    _logger.info("Compiling kernels for this processor; %s.", outlook)
