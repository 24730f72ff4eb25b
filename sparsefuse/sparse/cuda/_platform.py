"""Numba's CUDA target and CuPy, or in the simulator their stand-ins."""

import importlib
import pkgutil
from typing import Any

import numpy as np

from sparsefuse._extras import require

require("numba_cuda", "cuda")
require("cupy", "cuda")

from numba import cuda as _cuda  # noqa: E402

cuda: Any = _cuda
SIMULATED = bool(cuda.config.ENABLE_CUDASIM)

# The simulator gives each thread a Python thread, so it gets few.
TEAM = 2 if SIMULATED else 8
"""Threads that share a signal or a patch."""
N_TEAMS = 2 if SIMULATED else 4
WARP = TEAM * N_TEAMS
"""Threads in a block."""

xp: Any = importlib.import_module("numpy" if SIMULATED else "cupy")
to_host: Any = np.asarray if SIMULATED else xp.asnumpy
device_function = cuda.jit(device=True)


def csr_matrix(*arguments: Any, **options: Any) -> Any:
    """CuPy's sparse module is slow to import, and fusion does not need it."""
    kind = pkgutil.resolve_name(f"{'scipy' if SIMULATED else 'cupyx.scipy'}.sparse:csr_matrix")
    return kind(*arguments, **options)


def require_gpu() -> None:
    if not cuda.is_available():
        raise OSError("there is no usable CUDA GPU; check `nvidia-smi`, or use the cpu device")
