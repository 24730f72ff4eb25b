"""NumPy twins of `_intrinsics`, for Numba's simulator. A pointer is the rest of a flat array."""

from typing import Any

import numpy as np

from sparsefuse.sparse.cuda._platform import N_TEAMS, WARP, cuda, device_function

span = long_span = range
_SLOTS = np.empty(WARP)  # Blocks run one at a time. The simulator's shared arrays can race.


def at(pointer: Any, offset: int) -> Any:
    return pointer[offset:]


def as_integers(pointer: Any) -> Any:
    return pointer.view(np.int32)


def like(pointer: Any, value: Any) -> Any:
    return pointer.dtype.type(value)


@device_function
def shared_memory(pointer: Any) -> Any:
    return cuda.shared.array(0, pointer.dtype)


@device_function
def exchange(value: Any, distance: int) -> Any:
    _SLOTS[cuda.threadIdx.x] = value
    cuda.syncthreads()
    other = type(value)(_SLOTS[cuda.threadIdx.x ^ distance])
    cuda.syncthreads()
    return other


def _places(gap: int) -> list[int]:
    return [row * gap + place for row in range(N_TEAMS) for place in range(N_TEAMS)]


def load_row(pointer: Any) -> Any:
    return pointer[:N_TEAMS].copy()


def load_tile(pointer: Any, gap: int) -> Any:
    return pointer[_places(gap)]


def store_tile(pointer: Any, gap: int, tile: Any) -> None:
    pointer[_places(gap)] = tile


def zero_tile(pointer: Any) -> Any:
    return np.zeros(N_TEAMS**2, pointer.dtype)


def add_outer(tile: Any, weights: Any, values: Any) -> Any:
    return tile + np.multiply.outer(weights, values).ravel()


def add_magnitudes(tile: Any, other: Any) -> Any:
    return tile + abs(other)


def largest(tile: Any, gap: int) -> tuple[int, Any]:
    return _places(gap)[tile.argmax()], tile.max()
