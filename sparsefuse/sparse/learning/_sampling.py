"""Drawing training signals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def draw(cumulative: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return sorted indices, drawn with replacement by their cumulative chances."""
    return np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1])
