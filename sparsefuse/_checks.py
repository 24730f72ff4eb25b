"""Argument checks shared by the public functions."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sparsefuse._errors import OptionError


def positive_int(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise OptionError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def non_negative(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise OptionError(f"{name} must be a finite number of at least 0, got {value!r}")
    return float(value)


def one_of(value: Any, choices: Collection[str], name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value


def untracked(value: Any) -> Any:
    """A torch tensor that requires a gradient refuses to be read as an array."""
    return value.detach() if getattr(value, "requires_grad", False) else value


def real_array(
    value: ArrayLike, name: str, axes: tuple[str, ...], convert: Callable[[Any], Any] = np.asarray
) -> NDArray[Any]:
    """Return `value` as an array of real numbers with one dimension for each name in `axes`."""
    array = convert(untracked(value))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), got {array.shape}")
    return array


def require_finite(array: NDArray[Any], name: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise not_finite(name)


def not_finite(name: str) -> ValueError:
    return ValueError(f"found NaN or infinity in {name}")


def float_dtype(array: NDArray[Any]) -> np.dtype[Any]:
    """Return the precision to compute in: float32 for short floats, otherwise float64."""
    is_short = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.dtype(np.float32 if is_short else np.float64)


def kernel_array(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `array` in one order and writable, so that a kernel is compiled once a dtype."""
    return np.require(array, dtype, ["C", "ALIGNED", "WRITEABLE"])


def float_plane(image: ArrayLike) -> NDArray[Any]:
    plane = real_array(image, "image", ("height", "width"))
    if plane.size == 0:
        raise ValueError(f"image must not be empty, got shape {plane.shape}")
    require_finite(plane, "image")
    return kernel_array(plane, float_dtype(plane))


def boolean(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be true or false, got {value!r}")
    return bool(value)


def seed(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise OptionError(f"{name} must be a whole number of at least 0, got {value!r}")
    return int(value)


def known_options(given: Collection[str], known: Collection[str], owner: str) -> None:
    if unknown := [name for name in given if name not in known]:
        offer = f"its options are {', '.join(known)}" if known else "it has none"
        raise OptionError(f"{owner} has no option {unknown[0]!r}; {offer}")


def positive(value: Any, name: str) -> float:
    if non_negative(value, name) == 0:
        raise OptionError(f"{name} must be above 0")
    return float(value)


def counts_up_to(limit: int, lowest: int = 1) -> Callable[[Any, str], tuple[int, ...]]:
    """Return a check for a list with a small whole number for each level of a transform."""

    def check(value: Any, name: str) -> tuple[int, ...]:
        counts = np.atleast_1d(np.asarray(value, object))
        if not 1 <= len(counts) <= 12 or any(
            each not in range(lowest, limit + 1) for each in counts
        ):
            raise OptionError(
                f"{name} must list a whole number from {lowest} to {limit} for each of 1 to 12 "
                f"levels, such as [2,4]; got {value!r}"
            )
        return tuple(map(int, counts))

    return check
