"""Which pixel values are black and white."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError


class Window(NamedTuple):
    low: float
    high: float


DataRange = float | tuple[float, float] | Sequence[float | tuple[float, float] | None] | None


@functools.cache
def full_window(dtype: np.dtype[Any]) -> Window:
    if dtype.kind in "iu":
        return Window(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return Window(0.0, 1.0)


def given_windows(data_range: DataRange, dtypes: Sequence[np.dtype[Any]]) -> list[Window | None]:
    """Read `data_range`: a list with an entry for each image, or one entry for the deep ones."""
    n_images, is_mixed = len(dtypes), any(dtype != np.uint8 for dtype in dtypes)
    is_pair = (
        isinstance(data_range, tuple)
        and len(data_range) == 2
        and all(isinstance(bound, numbers.Real) for bound in data_range)
    )
    entries: Any = data_range
    if is_pair or not isinstance(data_range, Sequence):
        entries = [None if is_mixed and dtype == np.uint8 else data_range for dtype in dtypes]
    if len(entries) != n_images:
        raise OptionError(f"data_range must list one range for each of the {n_images} sources")
    return [None if entry is None else _checked(entry) for entry in entries]


def source_windows(
    images: Sequence[NDArray[Any]],
    given: Sequence[Window | None],
    *,
    same_sensor: bool,
    all_raw: bool = False,
) -> list[Window]:
    """Pictures use their dtype's whole range; raw data, the range that it really spans."""
    windows = list(given)
    for index, image in enumerate(images):
        if windows[index] is not None:
            continue
        group = [index]
        if same_sensor:
            group = [
                i for i, each in enumerate(images) if each.dtype == image.dtype and not given[i]
            ]
        window = full_window(image.dtype)
        if all_raw or not all(is_picture(images[member]) for member in group):
            low = min(float(images[member].min()) for member in group)
            high = max(float(images[member].max()) for member in group)
            if not same_sensor:
                low, high = _without_outliers(image, low, high)
            elif twin := [
                each for each in images if each.dtype != image.dtype and is_picture(each)
            ]:
                low, high = _scale_like(images[index], twin[0]) or (low, high)
            window = Window(low, high if high > low else low + max(1, abs(low)))
        for member in group:
            windows[member] = window
    return [window for window in windows if window]


def output_window(dtype: np.dtype[Any], windows: Sequence[Window], reference: int) -> Window:
    """Sources on one scale keep it. Otherwise values mean nothing, so use all that there are."""
    if dtype.kind == "u" and len(set(windows)) > 1:
        return full_window(dtype)
    return windows[reference]


def is_picture(image: NDArray[Any]) -> bool:
    """Whether the image is 8-bit, 16-bit at a picture's scale, or floats from 0 to 1."""
    if image.dtype in (np.uint8, np.bool_):
        return True
    if image.dtype == np.uint16:
        # Data of 14 bits or fewer cannot span this much. Multiples of 257 are 8-bit values.
        return np.ptp(image) >= 2**14 or not any((x % 257).any() for x in (image[::16], image))
    return image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1


def _scale_like(image: NDArray[Any], picture: NDArray[Any]) -> tuple[float, float] | None:
    """Return the usual range, if any, that makes raw data as bright as a picture of its scene."""
    brightness = float(picture.mean()) / full_window(picture.dtype).high
    for bits in 8, 10, 12, 14, 16:
        if image.min() >= 0 and math.isclose(image.mean() / (2**bits - 1), brightness, rel_tol=0.1):
            return 0.0, 2.0**bits - 1
    return None


def require_overlap(
    images: Sequence[NDArray[Any]], given: Sequence[Window | None], names: Sequence[str]
) -> None:
    """Refuse a source that lies wholly outside its given window."""
    for image, window, name in zip(images, given, names, strict=True):
        if window is None:
            continue
        low, high = float(image.min()), float(image.max())
        is_white = np.mean(image >= window.high) > 0.999  # But for dead pixels
        if low < high and (high <= window.low or is_white):
            raise OptionError(
                f"{name} holds values around {np.median(image):g}, wholly outside its range of "
                f"{window.low:g} to {window.high:g}; give the range in the file's own units"
            )


def _without_outliers(image: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """Keep a few dead or stuck pixels from flattening everything else."""
    sample = image.reshape(-1)[:: image.size // 2**19 | 1].astype(np.float64)
    inner_low, inner_high = np.quantile(sample, [1e-4, 1 - 1e-4], method="nearest").tolist()
    reach = 4 * (inner_high - inner_low) or math.inf
    return (
        low if inner_low - low < reach else inner_low,
        high if high - inner_high < reach else inner_high,
    )


def _checked(entry: Any) -> Window:
    try:
        low, high = (0, entry) if isinstance(entry, numbers.Real) else entry
        window = Window(float(low), float(high))
        if -math.inf < window.low < window.high < math.inf:
            return window
    except (TypeError, ValueError):
        pass
    raise OptionError(f"data_range must be a positive number or (low, high), got {entry!r}")
