"""Where and how torch runs."""

import contextlib
from collections.abc import Iterator
from typing import Any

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
def torch_settings(n_threads: int) -> Iterator[None]:
    """Use `n_threads`, and true float32 on a GPU: shorter floats are off by several grey levels."""
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(before)
