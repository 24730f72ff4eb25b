"""From a FLIR sensor's counts to temperatures."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ZERO_CELSIUS = 273.15
# The logarithm of the water in saturated air, in g/m³, by powers of its temperature in °C
_SATURATION = 1.5587, 6.939e-2, -2.7816e-4, 6.8455e-7


class Radiometry(NamedTuple):
    """A camera's calibration and its operator's settings, in kelvin, metres and fractions."""

    emissivity: float
    distance: float
    reflected: float
    air: float
    window: float
    window_transmission: float
    humidity: float
    r1: float
    b: float
    f: float
    alpha1: float
    alpha2: float
    beta1: float
    beta2: float
    x: float
    coldest: float
    """Of the range that it is calibrated for."""
    o: float
    r2: float

    @property
    def is_usable(self) -> bool:
        """Cameras that do not measure leave the constants at zero."""
        positive = self.r1, self.r2, self.b, self.emissivity, self.window_transmission
        return bool(np.isfinite(self).all()) and min(positive) > 0

    def celsius(self, counts: NDArray[np.uint16]) -> NDArray[np.float32]:
        """Take away what the surroundings add to the signal, and invert Planck's law.

        It is NaN where they alone would give more than was measured.
        """
        with np.errstate(all="ignore"):
            signal, half = np.arange(2.0**16), self._transmission(self.distance / 2)
            # From the camera outwards. Each layer emits what it does not pass on.
            for share, kelvin in (
                (half, self.air),
                (self.window_transmission, self.window),
                (half, self.air),
                (self.emissivity, self.reflected),
            ):
                signal = (signal - (1 - share) * self._signal(kelvin)) / share
            kelvins = self.b / np.log(self.r1 / (self.r2 * (signal + self.o)) + self.f)
            table = (kelvins - ZERO_CELSIUS).astype(np.float32)
        table[~((signal + self.o > 0) & (kelvins > 0) & np.isfinite(table))] = np.nan
        return table[counts]

    def _signal(self, kelvin: float) -> Any:
        return self.r1 / (self.r2 * (np.exp(np.divide(self.b, kelvin)) - self.f)) - self.o

    def _transmission(self, metres: float) -> Any:
        water = self.humidity * np.exp(np.polyval(_SATURATION[::-1], self.air - ZERO_CELSIUS))
        first, second = (
            np.exp(-np.sqrt(metres) * (alpha + beta * np.sqrt(water)))
            for alpha, beta in ((self.alpha1, self.beta1), (self.alpha2, self.beta2))
        )
        return self.x * first + (1 - self.x) * second
