"""The decorators that every Numba kernel uses."""

import functools
import hashlib
import logging
import os
import pickle
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Kernels fill arrays that Python allocated, so they need no reference counting.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_NEWEST_TESTED = 0, 68
_IS_TESTED = numba.version_info.short <= _NEWEST_TESTED
if _IS_TESTED:
    from sparsefuse._numba.compiler import Compiler

    _OPTIONS["pipeline_class"] = Compiler

before_filling_cache: list[Callable[[], object]] = []
"""Called when a process first lacks a kernel, if another process could safely compile it too."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and cannot allocate."""
    # Numba names cache files so, and watches only a kernel's own source, not what it inlines.
    function.__qualname__ += f"_{_kernel_sources_digest()}"
    try:
        dispatcher: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        dispatcher = numba.njit(**_OPTIONS)(function)
    folder, is_first_call = dispatcher.stats.cache_path, True
    if _IS_TESTED:
        # A cached kernel does not need the compiler, which takes 0.15 s and 40 MB to load.
        dispatcher.targetctx = dispatcher.targetctx.subtarget(refresh=lambda: None)
    if _IS_TESTED and folder:
        # Two processes that saved different signatures at once would give them the same number.
        files = dispatcher._cache._cache_file
        files._data_name = lambda _: files._data_name_pattern.format(number=secrets.randbits(48))

    def cache_files() -> list[Path]:
        names = os.listdir(folder) if folder and os.path.isdir(folder) else []
        return [Path(folder, each) for each in names if f".{function.__qualname__}-" in each]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal is_first_call
        if is_first_call and not cache_files():
            _announce_compilation(is_cached=bool(folder))
        is_first_call = False
        try:
            return dispatcher(*arguments)
        except EOFError, pickle.UnpicklingError, OSError:  # A damaged cache, or a full disk
            for path in cache_files():
                path.unlink(missing_ok=True)
            return dispatcher(*arguments)

    return call


def subroutine(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    options |= _OPTIONS | {"no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a small `subroutine`, into each of its callers."""
    return subroutine(function, forceinline=True)


@functools.cache
def _kernel_sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(text for text in sources if b"numba" in text)).hexdigest()[:12]


@functools.cache
def _announce_compilation(is_cached: bool) -> None:
    advice = "to keep them, set NUMBA_CACHE_DIR to a writable folder"
    logging.getLogger("sparsefuse").info(
        "Compiling kernels for this processor; %s.",
        "later runs reuse them" if is_cached else advice,
    )
    if is_cached and _IS_TESTED:
        for notify in before_filling_cache:
            notify()
