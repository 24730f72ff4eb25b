"""How the threads of a block share work. All of them must reach each sum and maximum."""

import importlib
from typing import Any

import numpy as np

from sparsefuse.sparse.cuda._platform import N_TEAMS, SIMULATED, TEAM, WARP, cuda, device_function

ops: Any = importlib.import_module(f"{__package__}.{'_simulated' if SIMULATED else '_intrinsics'}")
ROUNDS = TEAM.bit_length() - 1


@device_function
def team() -> int:
    return cuda.threadIdx.x >> ROUNDS


@device_function
def member() -> int:
    return cuda.threadIdx.x & (TEAM - 1)


@device_function
def team_item(n_items: int) -> tuple[int, bool]:
    """Return the team's item and whether it has one. A spare team shadows the last, read-only."""
    item = cuda.blockIdx.x * N_TEAMS + team()
    return min(item, n_items - 1), item < n_items


@device_function
def thread_item() -> int:
    return cuda.blockIdx.x * WARP + cuda.threadIdx.x


@device_function
def any_team(condition: bool) -> bool:
    """This is also a barrier."""
    return cuda.syncthreads_or(np.int32(condition)) != 0


@device_function
def team_sum(value: Any) -> Any:
    """Every member gets the same bits, so all take the same branches on the result."""
    for turn in range(ROUNDS):
        value += ops.exchange(value, 1 << turn)
    return value


@device_function
def team_max(value: Any) -> Any:
    for turn in range(ROUNDS):
        value = max(value, ops.exchange(value, 1 << turn))
    return value
