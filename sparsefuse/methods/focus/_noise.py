"""The noise against which a stack's sharpness is measured."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sparsefuse.methods._base import Plane

_LEAST_SHARE = 0.002  # Of the stack's contrast: about what rounding to 8 bits adds


def stack_noise(samples: Sequence[Plane], deviations: Iterable[float]) -> float:
    """It scales with the frames, so a dark stack is fused as a bright one is."""
    some = np.concatenate([each.ravel()[:: len(samples) * 7] for each in samples])
    low, high = np.quantile(some, [0.005, 0.995], method="nearest").tolist()
    usual = float(np.quantile(list(deviations), 0.5, method="lower"))
    return math.hypot(usual, _LEAST_SHARE * (high - low or 1), 1e-7)
