"""Which devices the tests can use."""

import importlib.util
import os

import pytest

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
HAS_CUDA_EXTRA = importlib.util.find_spec("numba_cuda") is not None


def has_gpu():
    return HAS_CUDA_EXTRA and importlib.import_module("numba.cuda").is_available()


needs_cuda_extra = pytest.mark.skipif(not HAS_CUDA_EXTRA, reason="needs the cuda extra")
needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs a CUDA GPU; the simulator runs instead")
too_big_to_simulate = pytest.mark.skipif(SIMULATED, reason="too slow for the CUDA simulator")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def sized(full, simulated):
    return simulated if SIMULATED else full
