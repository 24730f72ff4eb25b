"""The constants that benchmarks/fit_stacks.py fitted, for a stack of any depth."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sparsefuse.io._dictionaries import SHIPPED, load_arrays
from sparsefuse.methods._base import Plane
from sparsefuse.methods.focus._bands import Scoring

FINE_ROWS, COARSE_ROWS = [0, 1, 2, 3], [4, 5, 5, 5, 6]
"""Each level's row of constants. The last of each list is for what the bands leave."""
MARGINS = 6, 3, 2, 0, 0, 0, 0
LOGARITHMS = slice(4, 8)
"""The columns that are stored as such."""
N_REFINED, N_LAYERS = 5, 3


class Constants(NamedTuple):
    fine: list[Scoring]
    coarse: list[Scoring]
    networks: list[list[Plane]]
    """From the finest level on."""


def depth_shares(n_frames: int) -> tuple[float, float]:
    """Return how much a stack is like one of three frames or fewer; and else like 8, not 64."""
    fewness, shallowness = (8 - n_frames) / 5, math.log(64 / n_frames, 8)
    return min(max(fewness, 0), 1), min(max(shallowness, 0), 1)


@functools.lru_cache(maxsize=8)
def constants_for(n_frames: int) -> Constants:
    arrays, (fewness, shallowness) = load_arrays(SHIPPED / "focus.npz"), depth_shares(n_frames)

    def between(name: str) -> Any:
        return arrays[name][0] + shallowness * arrays[name][1]

    table = fewness * arrays["few"] + (1 - fewness) * between("scoring")
    table[:, LOGARITHMS] = np.exp(table[:, LOGARITHMS])
    rows = [Scoring._make([*row, x]) for row, x in zip(table.tolist(), MARGINS, strict=True)]
    networks = [
        [between(f"layer{N_LAYERS * level + at}") for at in range(N_LAYERS)]
        for level in range(N_REFINED * (fewness < 1))
    ]
    for layers in networks:
        layers[-1] *= 1 - fewness
    return Constants([rows[x] for x in FINE_ROWS], [rows[x] for x in COARSE_ROWS], networks)
