"""How scans are shown by default, by what they are and whatever their order."""

import dataclasses
import enum
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse._tasks import DEFAULT_METHOD
from sparsefuse.fusion._options import Options, colours_of
from sparsefuse.fusion._survey import Survey
from sparsefuse.image import Image, Window
from sparsefuse.methods._base import Method
from sparsefuse.methods._overlay import Overlay
from sparsefuse.methods._uptake import Uptake

_logger = logging.getLogger("sparsefuse")
_SOFT_TISSUE = Window(-160.0, 240.0)
_PEAK = 0.999  # The quantile of a body's voxels that is white, or the last colour
_LEAST_SUV = 5.0  # As the top of the scale, or a scan with no lesion would look full of them
# Uptake's colour starts at the first and is whole after the second: of the scale, and in SUV
_BACKGROUND, _BACKGROUND_SUV = (0.08, 0.12), (1.0, 1.5)
_SIGNIFICANT = 0.25  # Of a signed map's peak
_UPTAKE_COLORMAP = "plasma"  # It is strong in colour from end to end.
_SIGNED_COLOURS = [(0, 1, 1), (0, 0.1, 1), (1, 0, 0), (1, 1, 0)]


class Kind(enum.Enum):
    CT, ANATOMY, UPTAKE, SIGNED, UNKNOWN = range(5)


_KINDS = {"CT": Kind.CT, "MR": Kind.ANATOMY} | dict.fromkeys(["PT", "NM", "RTDOSE"], Kind.UPTAKE)


def is_scan(image: Image) -> bool:
    return image.affine is not None or image.metadata.modality is not None


class Scans(NamedTuple):
    images: Sequence[Image]
    surveys: Sequence[Survey]
    kinds: list[Kind]
    coloured: int | None
    """The source that is shown in colour."""

    @classmethod
    def of(cls, images: Sequence[Image], surveys: Sequence[Survey], options: Options) -> Self:
        kinds = list(map(_kind, images, surveys, strict=True))
        functions = [at for at, x in enumerate(kinds) if x in (Kind.UPTAKE, Kind.SIGNED)]
        is_asked = options.colormap is not None or isinstance(options.configured_method, Overlay)
        if len(functions) == 1:
            return cls(images, surveys, kinds, functions[0])
        unknown = [at for at, each in enumerate(kinds) if each is Kind.UNKNOWN]
        return cls(images, surveys, kinds, [*functions, *unknown, 0][0] if is_asked else None)

    def windows(self, given: Window | Sequence[Window | None]) -> Window | list[Window | None]:
        """Fill in those that were not given. Scans of one kind keep their values."""
        if isinstance(given, Window):
            if self.coloured is None:
                return given
            given = [given if at == self.coloured else None for at in range(len(self.kinds))]
        if len(set(self.kinds)) == 1 and self.coloured is None:
            return list(given)
        return [each or self._window(at) for at, each in enumerate(given)]

    def ct(self) -> int:
        """The source that a CT window is for: the first that is, or else may be, a CT."""
        for kind in Kind.CT, Kind.UNKNOWN:
            if kind in self.kinds:
                return self.kinds.index(kind)
        raise OptionError("--window is for a CT, and no source is one; use --range FILE=LOW:HIGH")

    def reference(self) -> int:
        """The anatomy: the one with most voxels or, if the files do not say, the last."""
        anatomy = [at for at in range(len(self.kinds)) if at != self.coloured][::-1]
        if any(self.kinds[at] is Kind.UNKNOWN for at in anatomy):
            return anatomy[0]
        return max(
            anatomy, key=lambda at: (math.prod(self.images[at].pixels.shape), -self.kinds[at].value)
        )

    def method(self, options: Options, windows: Sequence[Window]) -> Method:
        """Other methods are asked for by name, so fuse as they always do."""
        asked, at = options.configured_method, self.coloured
        is_plain = options.method == DEFAULT_METHOD and not (
            options.method_options or options.denoise
        )
        if at is None or self.images[at].has_colour or not (is_plain or isinstance(asked, Overlay)):
            return asked
        drawing = dataclasses.asdict(asked if isinstance(asked, Overlay) else Overlay())
        drawing.update(source=at, n_sources=len(self.kinds))
        method = Uptake(**drawing)
        image, window, is_signed = self.images[at], windows[at], self.kinds[at] is Kind.SIGNED
        if method.above is None and method.below is None:
            method = _thresholded(method, window, is_signed, image.metadata.unit == "SUV")
        colours = colours_of(options.colormap or _UPTAKE_COLORMAP)
        if is_signed and not options.colormap:
            colours = _two_sided(window)
        limits = {"above": method.above, "below": method.below}
        _logger.info(
            "Showing %s in colour %s, on a scale of %g:%g%s.",
            image.name,
            " and ".join(f"{side} {x:g}" for side, x in limits.items() if x is not None),
            *(_rounded(each, 3) for each in window),
            f" {image.metadata.unit or ''}".rstrip(),
        )
        return dataclasses.replace(
            method, colours=colours, unit=method.unit or image.metadata.unit or ""
        )

    def _window(self, at: int) -> Window | None:
        kind, metadata, values = self.kinds[at], self.images[at].metadata, self.surveys[at].values()
        low, high = float(values.min()), float(values.max())
        if self.images[at].has_colour or not is_scan(self.images[at]) or low == high:
            return None
        if kind is Kind.CT:
            return Window(*metadata.window) if metadata.window else _SOFT_TISSUE
        if kind is Kind.SIGNED:
            return Window(-(peak := max(-low, high)), peak)
        if at != self.coloured and kind is Kind.UNKNOWN and self.coloured is None:
            return None
        low = 0.0 if at == self.coloured and high > 0 else low
        high = float(np.quantile(values[values > low + 0.01 * (high - low)], _PEAK))
        return Window(low, max(high, _LEAST_SUV) if metadata.unit == "SUV" else high)


def _kind(image: Image, survey: Survey) -> Kind:
    """Where the file does not say, as NIfTI seldom does, Hounsfield units and signs show."""
    if image.has_colour or not is_scan(image):
        return Kind.UNKNOWN
    if image.metadata.modality is not None:
        return _KINDS.get(image.metadata.modality, Kind.UNKNOWN)
    values = survey.values()
    low, high = float(values.min()), float(values.max())
    if image.metadata.is_statistic:
        return Kind.SIGNED if low < 0 else Kind.UPTAKE
    air, tissue = (np.mean(np.abs(values.astype(np.float32) - x) < 120) for x in (-1000, 0))
    if air > 0.02 and tissue > 0.02 and np.mean(np.abs(values + 500.0) < 120) < air:
        return Kind.CT
    peak = max(-low, high)
    is_signed = low < -_SIGNIFICANT * peak and np.median(np.abs(values)) < _SIGNIFICANT * peak
    return Kind.SIGNED if is_signed else Kind.UNKNOWN


def _thresholded(method: Uptake, window: Window, is_signed: bool, is_suv: bool) -> Uptake:
    if is_signed:
        limit = _rounded(_SIGNIFICANT * max(map(abs, window)))
        return dataclasses.replace(method, above=limit, below=-limit)
    start, fade = (share * window.span for share in _BACKGROUND)
    if is_suv:
        start, fade = (each * min(window.span / _LEAST_SUV, 1) for each in _BACKGROUND_SUV)
    return dataclasses.replace(method, above=window.low + _rounded(start), fade=fade)


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def _two_sided(window: Window) -> np.ndarray:
    """Blue to cyan below zero and red to yellow above, wherever zero lies in the window."""
    peak = max(map(abs, window))
    values, knots = np.linspace(*window, 256) / peak, [-1, -1e-9, 0, 1]
    return np.array([np.interp(values, knots, x) for x in np.transpose(_SIGNED_COLOURS)], "f4").T
