"""Logarithms and powers of two. The math library's would keep a loop from using vectors."""

import math
from typing import Any

import numpy as np

from sparsefuse._numba.hints import multiply_add
from sparsefuse._numba.jit import inlined

_HALF, _ONE, _LEAST_POWER = (np.float32(each) for each in (0.5, 1, -43))
_ROOT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))
# Series of log2((1 + t) / (1 - t)) / t in t * t, and of 2 ** x, good to 3e-6 where they are used.
_LOG = tuple(np.float32(2 / np.log(2) / power) for power in (1, 3, 5))
_EXP = tuple(np.float32(np.log(2) ** n / math.factorial(n)) for n in range(6))


@inlined
def log2(value: Any) -> Any:
    bits = np.float32(value).view(np.int32)
    power = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    near_one = np.int32(bits - (power << 23)).view(np.float32)
    t = (near_one - _ONE) / (near_one + _ONE)
    series = multiply_add(multiply_add(_LOG[2], t * t, _LOG[1]), t * t, _LOG[0])
    return multiply_add(t, series, np.float32(power))


@inlined
def exp2(value: Any) -> Any:
    value = max(value, _LEAST_POWER)  # Smaller weights would be slow, and count for nothing.
    power = np.int32(value - _HALF)  # The nearest, as the value is not positive
    x = value - np.float32(power)
    series = multiply_add(multiply_add(multiply_add(_EXP[5], x, _EXP[4]), x, _EXP[3]), x, _EXP[2])
    series = multiply_add(multiply_add(series, x, _EXP[1]), x, _EXP[0])
    return series * np.int32((power + 127) << 23).view(np.float32)
