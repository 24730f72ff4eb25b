"""Where and how torch runs, without touching its process-wide settings."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import threadpoolctl
import torch


def torch_device(name: str | None) -> torch.device:
    """None takes a GPU where there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise OSError(
            "torch finds no usable CUDA GPU; install its CUDA build, or use the cpu device"
        )
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def placed(network: Any, device: torch.device) -> Any:
    """Move a network to `device`, in the memory order that convolves fastest."""
    return network.to(device, memory_format=torch.channels_last)


@contextlib.contextmanager
def running(n_threads: int, device: str) -> Iterator[None]:
    """Use `n_threads` and float32. OpenMP's count and autocast belong to the calling thread."""
    torch.get_num_threads()  # A thread's first call would otherwise reset the count.
    with _openmp().limit(limits=n_threads), torch.autocast(device, enabled=False):
        yield


@functools.cache
def _openmp() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")
