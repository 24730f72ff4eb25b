"""Finding each source's black and white.

A picture has a scale of its own, whatever its dtype. Raw data has only the range that it spans,
and no few pixels may set that.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._tasks import Task
from sparsefuse.fusion._defects import TELEMETRY_ROWS, widened
from sparsefuse.fusion._survey import Survey
from sparsefuse.image import Image, Layer, Window, full_window
from sparsefuse.image._image import CELSIUS

UNIT, EIGHT_BITS, SIXTEEN_BITS = Window(0.0, 1.0), Window(0.0, 255.0), Window(0.0, 65535.0)
_FEW = 0.0015  # The share of pixels that cannot stretch a range by lying far outside it
_MEASURED = 0.1  # With less of a scene in a camera's calibrated range, the rest is the subject.
_FAR = 4  # Spans of the rest
_NOISE_ONLY, _A_SCENE = 3, 5  # The range of 4 x 4 means, in deviations; white noise has about 2.


class Levels(NamedTuple):
    window: Window
    """What methods see as 0 and 1."""
    is_measured: bool = False
    """Whether that is only the range of this frame's values."""
    picture: Window | None = None
    """The black and white that a viewer would show it with, if it has any."""


def levels_of(
    surveys: Sequence[Survey], task: Task, given: Window | Sequence[Window | None]
) -> list[Levels]:
    scales = [picture_window(each) for each in surveys]
    if task.is_thermal:
        scales = list(map(_scale_in_a_thermal_pair, surveys, scales, strict=True))
    if isinstance(given, Window):
        given = [given if x else None for x in _meant_by_one_range(surveys, scales, task)]
    are_twins = len({(x.extremes.dtype, *x.extremes) for x in surveys}) == 1 < len(surveys)
    if task.same_sensor or are_twins:
        found = _shared_levels(surveys, scales)
    else:
        found = [
            Levels(scale or measured_window(each, task), scale is None, scale)
            for each, scale in zip(surveys, scales, strict=True)
        ]
    return [Levels(x, False, x) if x else y for x, y in zip(given, found, strict=True)]


def picture_window(survey: Survey) -> Window | None:
    """Return None for raw data."""
    dtype = survey.extremes.dtype
    if survey.is_radiometric:
        return None
    if dtype in (np.uint8, np.bool_) or not len(survey.extremes):
        return full_window(dtype)
    (lowest, highest), values = survey.extremes.tolist(), survey.values()
    is_colour = survey.overview.has_colour and survey.chroma() > 0.002 * (highest - lowest)
    if dtype.kind == "f" and not (highest > 1 and _are_multiples(values, 1)):
        if lowest >= 0 and highest <= 1:  # Far under 1, they are a measurement.
            return UNIT if highest > 1 / 64 or _are_multiples(values, 1 / 255) else None
        # Resampling overshoots a little, and a photograph's highlights may be far over white.
        low, high = np.quantile(values, [0.01, 0.75]) if is_colour else survey.supported_extremes()
        return UNIT if low > -0.1 and 1 / 64 < high < 1.1 else None
    if lowest < 0 or highest > SIXTEEN_BITS.high:
        return None
    if highest <= EIGHT_BITS.high:  # In 16 bits, low values may as well be a few counts.
        is_widened = is_colour or highest >= (128 if dtype.itemsize == 2 else 16)
        return EIGHT_BITS if is_widened else None
    if dtype == np.int16:
        return None
    if is_colour or _are_multiples(values, 257):
        return SIXTEEN_BITS
    low, high = _unscattered(survey)  # Data of 14 bits or fewer cannot span this much.
    return SIXTEEN_BITS if high - low >= max(2**14, low) else None


def measured_window(survey: Survey, task: Task) -> Window:
    """A thermal sensor has stuck pixels, whereas a scan's or a stack's peaks are its point."""
    low, high = survey.extremes.tolist() or (0, 1)
    if task.is_thermal:
        low, high = _unscattered(survey := _without_fill(survey))
        if _significance(survey, Window(low, high)) < 1:  # All that there is to see is far out.
            low, high = survey.supported_extremes(_inner_rows(survey))
        if survey.coldest is not None and np.mean(survey.values() > survey.coldest) > _MEASURED:
            low = max(low, survey.coldest)  # A clear sky would take most of the range.
    elif not task.same_sensor:
        values = survey.values().astype(np.float64)
        inner_low, inner_high = np.quantile(values, [1e-4, 1 - 1e-4], method="nearest").tolist()
        reach = _FAR * (inner_high - inner_low) or math.inf
        low = low if inner_low - low < reach else inner_low
        high = high if high - inner_high < reach else inner_high
    return _window(low, high)


def followed(surveys: Sequence[Survey], levels: Sequence[Levels], task: Task) -> list[Window]:
    """Return the windows that these later frames would have, by the same kind of range."""
    free = [measured_window(x, task) for x, y in zip(surveys, levels, strict=True) if y.is_measured]
    if task.same_sensor and free:
        free = [Window(min(x.low for x in free), max(x.high for x in free))] * len(free)
    return [free.pop(0) if each.is_measured else each.window for each in levels]


def significance(survey: Survey, levels: Levels, task: Task) -> float:
    """Return 0 for raw data that is only a sensor's noise, rising to 1 for a scene."""
    if survey.is_radiometric or not (levels.is_measured and task.is_thermal):
        return 1.0
    return _significance(survey, _window(*survey.supported_extremes(_inner_rows(survey))))


def output_window(
    dtype: np.dtype[Any], own: np.dtype[Any], levels: Sequence[Levels], reference: int
) -> Window:
    """Return the values of `dtype` that 0 and 1 become, if the reference's dtype is `own`."""
    window, _, picture = levels[reference]
    is_shared, full = len({each.window for each in levels}) == 1, full_window(dtype)
    if dtype == own:  # Sources on one scale keep it. Otherwise values mean nothing, so use all.
        is_kept = is_shared or dtype.kind != "u" or window in (EIGHT_BITS, SIXTEEN_BITS)
        return window if is_kept else full
    if is_shared and picture:
        return Window(*(full.low + (x - picture.low) * full.span / picture.span for x in window))
    return full


def require_overlap(survey: Survey, levels: Levels, image: Image) -> None:
    """Refuse a source that lies wholly outside its given window, which hints at a wrong unit."""
    values, window = survey.values(), levels.window
    is_white = np.mean(values >= window.high) > 0.999  # But for dead pixels
    if values.min() < values.max() and (values.max() <= window.low or is_white):
        fact = (
            f"{image.name} holds values around {np.median(values):g}, wholly outside its range of "
            f"{window.low:g} to {window.high:g}"
        )
        if image.metadata.thermal_unit != CELSIUS:
            raise OptionError(f"{fact}; give the range in the file's own units")
        logging.getLogger("sparsefuse").warning("%s %s.", fact, CELSIUS)


def _shared_levels(surveys: Sequence[Survey], scales: Sequence[Window | None]) -> list[Levels]:
    """Frames of one dtype share a window that holds all their values, so that those are kept."""
    found: dict[Any, Levels] = {}
    dtypes = [each.extremes.dtype for each in surveys]
    for dtype in set(dtypes):
        group = [at for at, each in enumerate(dtypes) if each == dtype]
        bounds = np.concatenate([surveys[at].extremes for at in group]).tolist() or [0]
        window, known = _window(min(bounds), max(bounds)), [x for at in group if (x := scales[at])]
        picture = max(known, key=lambda x: x.high) if known else None
        twins = [
            (x, y)
            for x, y in zip(surveys, scales, strict=True)
            if y and x.extremes.dtype.itemsize < dtype.itemsize
        ]
        picture = (twins and _scale_like(surveys[group[0]], *twins[0])) or picture
        if picture and picture.low <= min(bounds) and max(bounds) <= picture.high:
            found[dtype] = Levels(picture, False, picture)
            continue
        if len(known) < len(group) and not (picture == UNIT and window.high < 2):
            # Dark counts are shown dark, unless they ride on a pedestal as thermal ones do.
            picture = SIXTEEN_BITS if dtype == np.uint16 and window.low <= window.span else None
        found[dtype] = Levels(window, True, picture)
    return [found[dtype] for dtype in dtypes]


def _scale_like(survey: Survey, twin: Survey, scale: Window) -> Window | None:
    """Return the usual range, if any, that makes a frame as bright as a picture of its scene."""
    white = survey.values().mean() * scale.high / (twin.values().mean() or math.inf)
    whites = (2.0**bits - 1 for bits in (8, 10, 12, 14, 16))
    return next((Window(0.0, x) for x in whites if math.isclose(white, x, rel_tol=0.1)), None)


def _meant_by_one_range(
    surveys: Sequence[Survey], scales: Sequence[Window | None], task: Task
) -> list[bool]:
    """It is for raw data; or else for what is deep and not a photograph; or else for all."""
    deep = [each.extremes.dtype != np.uint8 for each in surveys]
    raw = [scale is None and not task.same_sensor for scale in scales]
    grey = [
        x and not (task.is_thermal and y.overview.has_colour)
        for x, y in zip(deep, surveys, strict=True)
    ]
    spans = [measured_window(x, task).span for x, y in zip(surveys, raw, strict=True) if y]
    if spans and max(spans) > _FAR * min(spans):
        raise OptionError(
            "the sources are in different units, so say which one the range is for, as in "
            "--range FILE=LOW:HIGH or data_range=[(low, high), None]"
        )
    return next((each for each in (raw, grey, deep) if any(each)), [True] * len(surveys))


def _scale_in_a_thermal_pair(survey: Survey, scale: Window | None) -> Window | None:
    dtype, highest = survey.extremes.dtype, survey.extremes.max(initial=0)
    if not survey.overview.has_colour:  # Whole degrees, or tenths, are no widened 8-bit picture.
        is_degrees = dtype.itemsize == 2 or (dtype.kind == "f" and highest < 128)
        return None if scale == EIGHT_BITS and is_degrees else scale
    if scale == SIXTEEN_BITS and not _are_multiples(survey.values(), 257):  # A camera's own bits
        return next(Window(0.0, 2.0**x - 1) for x in (10, 12, 14, 16) if highest < 2**x)
    return scale


def _without_fill(survey: Survey) -> Survey:
    """A fill, such as 0 or -9999, is one value over an area, far below all else."""
    pixels, opacity = survey.overview
    if survey.overview.has_colour or np.mean(is_fill := pixels == pixels.min()) < _FEW:
        return survey
    opacity = np.float32(1) * ~widened(is_fill) * (1 if opacity is None else opacity)
    rest = survey._replace(overview=Layer(pixels, opacity))
    low, high = _unscattered(rest) if opacity.any() else (0, 0)
    return rest if low - float(pixels.min()) > high - low > 0 else survey


def _unscattered(survey: Survey) -> tuple[float, float]:
    """Return the extremes but for lone pixels, telemetry, and the few far from the rest."""
    lows, highs = survey.supported(_inner_rows(survey))
    limits = full_window(lows.dtype) if lows.dtype.kind != "f" else (0, math.inf)
    # Padding and saturation may cover any area, so they are no guide to where the scene lies.
    usual = np.flatnonzero((highs != limits[0]) & (highs != limits[1]))
    if not len(usual):
        return float(lows.min()), float(highs.max())
    usual = usual[:: len(usual) // 2**14 + 1]
    inner_low, inner_high = sorted(
        float(np.quantile(x[usual], y)) for x, y in ((lows, _FEW), (highs, 1 - _FEW))
    )
    reach = _FAR * (inner_high - inner_low) or math.inf
    bottom, top = inner_low - reach, inner_high + reach
    rim = np.delete(survey.overview.pixels, _inner_rows(survey), axis=0)
    if np.mean((rim < bottom) | (rim > top) if rim.size else 0) < 0.05:  # Those rows are scene too.
        lows, highs = survey.supported()
    return float(lows[lows >= bottom].min()), float(highs[highs <= top].max())


def _inner_rows(survey: Survey) -> slice:
    return np.s_[TELEMETRY_ROWS:-TELEMETRY_ROWS] if len(survey.overview.pixels) >= 48 else np.s_[:]


def _significance(survey: Survey, window: Window) -> float:
    pixels = np.atleast_3d(survey.overview.pixels)[_inner_rows(survey), :, 0]
    height, width = (side // 4 for side in pixels.shape)
    if min(height, width) < 4 or survey.overview.opacity is not None:
        return 1.0
    values = pixels[: 4 * height, : 4 * width].astype(np.float32).clip(*window)
    steps = np.abs(values[::4, 1:] - values[::4, :-1])
    deviation = steps.mean() * math.sqrt(math.pi) / 2
    rows = values.reshape(height, 4, -1).sum(axis=1)
    means = rows.reshape(height, width, 4) @ np.full(4, 1 / 16, np.float32)
    ratio = np.ptp(means) / max(deviation, 1e-6 * window.span, 1e-30)
    return float(np.clip((ratio - _NOISE_ONLY) / (_A_SCENE - _NOISE_ONLY), 0, 1))


def _are_multiples(values: NDArray[Any], step: float) -> bool:
    def are(some: NDArray[Any]) -> bool:
        return bool(np.abs((counts := some / step) - np.rint(counts)).max() < 1e-3)

    return are(values[::64]) and are(values) and not 0 < values.max() < step / 2


def _window(low: float, high: float) -> Window:
    return Window(float(low), float(high if high > low else low + max(1, abs(low))))
