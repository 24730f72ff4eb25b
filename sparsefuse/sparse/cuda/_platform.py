"""The one place that imports Numba's CUDA target, and CuPy. In the simulator NumPy stands in."""

import functools
import importlib
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefuse._extras import require

require("numba_cuda", "cuda")
require("cupy", "cuda")

from numba import cuda as _cuda  # noqa: E402

cuda: Any = _cuda
SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
WARP = 2 if SIMULATED else 32
"""Threads in a block. The simulator gives each a Python thread, so it gets few."""

xp: Any = importlib.import_module("numpy" if SIMULATED else "cupy")
to_host: Any = np.asarray if SIMULATED else xp.asnumpy
csr_matrix: Any = pkgutil.resolve_name(
    f"{'scipy' if SIMULATED else 'cupyx.scipy'}.sparse:csr_matrix"
)
MAX_REGISTERS = 128
"""The fewest with which the kernels do not spill. Sixteen warps then fit on a multiprocessor."""

kernel = cuda.jit if SIMULATED else cuda.jit(max_registers=MAX_REGISTERS)
device_function = cuda.jit(device=True)


def require_gpu() -> None:
    if not cuda.is_available():
        raise OSError("there is no usable CUDA GPU; check `nvidia-smi`, or use the cpu device")


@functools.cache
def max_blocks() -> int:
    """Return enough one-warp blocks to fill the card; each loops over its share of the work."""
    return 2 if SIMULATED else 48 * cuda.get_current_device().MULTIPROCESSOR_COUNT


def launch(function: Any, n_blocks: int, *arguments: Any, shared_bytes: int = 0) -> None:
    """Run a kernel to its end, so that CuPy may follow on any stream."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", ".*under-utilization")
        function[min(n_blocks, max_blocks()), WARP, 0, shared_bytes](*arguments)
    cuda.synchronize()


def _shuffle(value: Any, distance: int) -> Any:
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)


def _simulated_shuffle(value: Any, distance: int) -> Any:
    slots = cuda.shared.array(WARP, np.float64)
    slots[cuda.threadIdx.x] = value
    cuda.syncthreads()
    other = type(value)(slots[cuda.threadIdx.x ^ distance])
    cuda.syncthreads()
    return other


exchange: Callable[[Any, int], Any] = device_function(_simulated_shuffle if SIMULATED else _shuffle)
"""Return the value of the thread whose index differs in the bit `distance`."""
ROUNDS = WARP.bit_length() - 1


@device_function
def warp_sum(value: Any) -> Any:
    """Every thread gets the same bits, so branches on the result never diverge."""
    for turn in range(ROUNDS):
        value += exchange(value, 1 << turn)
    return value


@device_function
def warp_max(value: Any) -> Any:
    for turn in range(ROUNDS):
        value = max(value, exchange(value, 1 << turn))
    return value
