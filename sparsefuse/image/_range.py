"""Which pixel values are black and white."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsefuse._errors import OptionError


class Window(NamedTuple):
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low


DataRange = float | tuple[float, float] | Sequence[float | tuple[float, float] | None] | None


@functools.cache
def full_window(dtype: np.dtype[Any]) -> Window:
    if dtype.kind in "iu":
        return Window(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return Window(0.0, 1.0)


def given_windows(data_range: DataRange, n_sources: int) -> Window | list[Window | None]:
    """Read `data_range`: a list with an entry for each source, or one that names none."""
    is_pair = (
        isinstance(data_range, tuple)
        and len(data_range) == 2
        and all(isinstance(bound, numbers.Real) for bound in data_range)
    )
    if data_range is None:
        return [None] * n_sources
    if is_pair or not isinstance(data_range, Sequence):
        return _checked(data_range)
    if len(data_range) != n_sources:
        raise OptionError(f"data_range must list one range for each of the {n_sources} sources")
    return [None if entry is None else _checked(entry) for entry in data_range]


def _checked(entry: Any) -> Window:
    try:
        low, high = (0, entry) if isinstance(entry, numbers.Real) else entry
        window = Window(float(low), float(high))
        if -math.inf < window.low < window.high < math.inf:
            return window
    except TypeError, ValueError:
        pass
    raise OptionError(f"data_range must be a positive number or (low, high), got {entry!r}")
