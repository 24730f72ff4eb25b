"""Compiling kernels, keeping them on disk, and running them.

Numba compiles and CuPy launches. Kernels so run in order on CuPy's current stream, and a cached one
needs no compiler.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

from sparsefuse.io._files import replacing
from sparsefuse.sparse.cuda._platform import SIMULATED, WARP, cuda, xp

Kernel = Callable[..., None]
_logger = logging.getLogger("sparsefuse")
_DIGEST_SIZE = hashlib.sha256().digest_size


def launch(kernel: Kernel, n_threads: int, *arguments: Any, shared_bytes: int = 0) -> None:
    """Run at least `n_threads`, in blocks of one warp.

    Arguments are contiguous arrays, which arrive as pointers, NumPy scalars, None, and named
    tuples of those.
    """
    n_blocks = -(-n_threads // WARP)
    if SIMULATED:
        # The simulator copies and wraps arrays that it can see, so it is shown none.
        body = functools.partial(cuda.jit(kernel), *map(_flattened, arguments))
        cuda.jit(lambda: _quietly(body))[n_blocks, WARP, 0, shared_bytes]()
    else:
        loaded = _loaded(kernel, tuple(map(numba_type, arguments)), xp.cuda.Device().id)
        loaded((n_blocks,), (WARP,), tuple(_leaves(arguments)), shared_mem=shared_bytes)


def numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(numba_type, value)), type(value))
    if value is None:
        return numba.types.none
    element = numba.from_dtype(value.dtype)
    return element if isinstance(value, np.generic) else numba.types.CPointer(element)


def compile_kernel(
    kernel: Kernel, signature: tuple[Any, ...], capability: str
) -> tuple[bytes, str]:
    """Return the machine code for a capability such as "90", and the assembler's report."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    cc = divmod(int(capability), 10)
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=cc, launch_bounds=WARP)
    ptx = ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], kernel.__name__)
    # The driver could assemble it too, but only if it is as new as the toolkit.
    options = LinkerOptions(arch=f"sm_{capability}", ptxas_options=["-v"], no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()


def machine_code(kernel: Kernel, signature: tuple[Any, ...], capability: str) -> bytes:
    """Compile, or read an earlier result. Its file is named for all that it depends on."""
    key = repr((kernel.__name__, signature, capability, _toolchain_digest()))
    path = _cache_folder() / f"{kernel.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return code
    _logger.info("Compiling %s for this GPU; later runs reuse it.", kernel.__name__)
    code, _ = compile_kernel(kernel, signature, capability)
    with contextlib.suppress(OSError):  # An unwritable cache costs only the next run's time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


@functools.cache
def _loaded(kernel: Kernel, signature: tuple[Any, ...], device: int) -> Any:
    module = xp.cuda.Module()
    module.load(machine_code(kernel, signature, xp.cuda.Device(device).compute_capability))
    return module.get_function(kernel.__name__)


def _cache_folder() -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(root), "sparsefuse")


@functools.cache
def _toolchain_digest() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = numba.__version__ + importlib.metadata.version("numba-cuda")
    return hashlib.sha256(sources + versions.encode()).hexdigest()


def _leaves(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, tuple) else [value]


def _quietly(function: Kernel) -> None:
    with np.errstate(all="ignore"):
        function()


def _flattened(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_flattened, value))
    return value.reshape(-1, copy=False) if isinstance(value, np.ndarray) else value
