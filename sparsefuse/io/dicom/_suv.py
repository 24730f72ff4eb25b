"""Body-weight SUV, after QIBA's vendor-neutral pseudocode.

SUV = concentration x weight / dose, with the dose decayed to the time that the pixels stand for.
"""

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import Any

from sparsefuse.io.dicom._frames import Frame, moment, stamped

_logger = logging.getLogger("sparsefuse")
_HOUR, _DAY = 3600, 86400
_UNITS = {"BQML": "Bq/ml", "CNTS": "counts", "CPS": "counts/s", "CM2ML": "SUVbsa"}
_PHILIPS = 0x7053, "Philips PET Private Group"
_GE = 0x0009, "GEMS_PETD_01"


class _NoSuvError(Exception):
    """Says why, with no value from the file."""


def pet_scale(frames: Sequence[Frame], name: str) -> tuple[str | None, dict[Frame, float]]:
    """Return a PET series' unit, and what brings each frame's rescaled values to it."""
    first = frames[0]
    stated, kind = first.get("Units"), first.get("SUVType", "BW")
    try:
        if stated == "GML" and kind == "BW":
            return "SUV", {}
        if stated == "GML":
            raise _NoSuvError("it is normalised by another measure of the body")
        if stated == "CNTS" and all((scales := {x: _philips(x, 0x00) for x in frames}).values()):
            return "SUV", scales
        scales = {x: _philips(x, 0x09) if stated == "CNTS" else stated == "BQML" for x in frames}
        if not all(scales.values()):
            raise _NoSuvError("it is not stated to be in Bq/ml")
        if "ATTN" not in (first.words("CorrectedImage") or ["ATTN"]):
            raise _NoSuvError("it is not corrected for attenuation")
        return "SUV", {x: scales[x] * factor for x, factor in _factors(frames).items()}
    except _NoSuvError as reason:
        unit = f"SUV{kind.lower()}" if stated == "GML" else _UNITS.get(stated)
        _logger.info("Keeping %s in %s, not SUV: %s.", name, unit or "its own unit", reason)
        return unit, {}


def _factors(frames: Sequence[Frame]) -> dict[Frame, float]:
    first = frames[0]
    (drug, *_) = first.get("RadiopharmaceuticalInformationSequence", [{}])
    grams, dose = (
        1000 * first.number("PatientWeight"),
        float(drug.get("RadionuclideTotalDose") or 0),
    )
    # Outside these, the value was entered in grams or MBq, or not at all.
    if not 0 < grams < 1e6:
        raise _NoSuvError("it lacks a plausible weight")
    if not 1e5 <= dose < 1e11:
        raise _NoSuvError("it lacks a plausible dose")
    if (correction := first.get("DecayCorrection")) == "ADMIN":
        return dict.fromkeys(frames, grams / dose)
    half_life = float(drug.get("RadionuclideHalfLife") or 0)
    if not half_life > 0 or correction not in ("START", "NONE"):
        raise _NoSuvError("it lacks the half-life, or the kind of decay correction")

    def factor(time: float | None) -> float:
        return grams / dose * 2 ** (_since_injection(time, drug, half_life) / half_life)

    if correction == "START":
        return dict.fromkeys(frames, factor(_start(frames, half_life)))
    return {each: factor(_mean_time(each, half_life)) for each in frames}


def _start(frames: Sequence[Frame], half_life: float) -> float | None:
    """The series' time, unless processing has moved that to after the acquisition."""
    first = min(frames, key=lambda each: each.acquired or math.inf)
    series = moment(
        first.get("SeriesDate") or first.get("AcquisitionDate"), first.get("SeriesTime")
    )
    if series is not None and series <= (first.acquired or math.inf):
        return series
    if stamp := _private(first, _GE, 0x0D):
        return stamped(stamp)
    if (offset := first.number("FrameReferenceTime")) and (mean := _mean_time(first, half_life)):
        return mean - offset / 1000
    return first.acquired


def _mean_time(frame: Frame, half_life: float) -> float | None:
    """When the activity was its mean over the frame."""
    rate, start = math.log(2) / half_life, frame.acquired
    if start is None or (decay := rate * frame.number("ActualFrameDuration") / 1000) <= 0:
        return None
    return start + math.log(decay / -math.expm1(-decay)) / rate


def _since_injection(time: float | None, drug: Any, half_life: float) -> float:
    dated = stamped(drug.get("RadiopharmaceuticalStartDateTime") or "")
    injected = dated or moment(None, drug.get("RadiopharmaceuticalStartTime"))
    if time is None or injected is None:
        raise _NoSuvError("it lacks the time of the injection or of the scan")
    # Anonymisers shift some dates and not others, so the clock alone counts if the tracer cannot
    # last a day. A dynamic scan may start just before its injection.
    elapsed = time - injected
    if half_life < 4 * _HOUR:
        elapsed = (elapsed + _HOUR) % _DAY - _HOUR
    if not -min(_HOUR, 2 * half_life) < elapsed < 8 * half_life:
        raise _NoSuvError("its times of injection and scan do not fit together")
    return elapsed


def _philips(frame: Frame, element: int) -> float:
    """Element 0 scales to SUV, and 9 to Bq/ml."""
    return float(_private(frame, _PHILIPS, element) or 0)


def _private(frame: Frame, block: tuple[int, str], element: int) -> Any:
    with contextlib.suppress(KeyError):
        return frame.header.private_block(*block)[element].value
    return None
