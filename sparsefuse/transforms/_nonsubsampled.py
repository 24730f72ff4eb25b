"""What NSCT and NSST share: a nonsubsampled pyramid whose levels are split by direction.

All filters are zero-phase, so each is a real frequency response. The pyramid's border is symmetric,
which multiplies the DCT; the directional filters' is periodic, which multiplies the DFT.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from sparsefuse import _checks
from sparsefuse._numba.jit import kernel
from sparsefuse._threads import over_rows

_ROOT2 = math.sqrt(2)
# Coefficients of x, x**2 and x**3, with p(x) q(x) + p(1 - x) q(1 - x) = 1.
P = 2 * _ROOT2 - 1, 2 - 2 * _ROOT2, 0.0
Q = 6 * _ROOT2 - 7, 20 - 14 * _ROOT2, 8 * _ROOT2 - 12


class Decomposition(NamedTuple):
    """A transformed image. Every band has the image's shape."""

    low: NDArray[Any]
    levels: list[NDArray[Any]]
    """From coarse to fine, each of shape (n_directions, height, width)."""


class Pyramid(NamedTuple):
    """Filters as polynomials: low-pass ones in x = m(w1) m(w2), high-pass ones in 1 - x."""

    m: Callable[[NDArray[Any]], NDArray[Any]]
    """Of cos(w / 2) ** 2."""
    analysis: tuple[Sequence[float], Sequence[float]]
    synthesis: tuple[Sequence[float], Sequence[float]]


class Bank(Protocol):
    n_directions: int

    def responses(self, n_threads: int, *, synthesis: bool) -> Iterator[NDArray[Any]]:
        """Yield each direction's response on the grid of `rfft2`."""


class Frame:
    """A transform for one shape, which handles one band at a time to spare memory."""

    def __init__(self, pyramid: Pyramid, banks: Sequence[Bank], n_threads: int) -> None:
        self.pyramid, self.n_threads = pyramid, n_threads
        self.banks = banks[::-1]  # Finest first, the order in which bands come.
        self.n_details = sum(bank.n_directions for bank in banks)

    def analyse(self, images: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Yield each band of a stack of images: the directions of each level, then the low band."""
        shape, workers = images.shape[1:], self.n_threads
        lows = fft.dctn(images, axes=(1, 2), workers=workers)
        del images
        for level, bank in enumerate(self.banks):
            highs = np.empty_like(lows)
            for low, high in zip(lows, highs, strict=True):
                self._split(low, level, self.pyramid.analysis, high)
            highs = fft.idctn(highs, axes=(1, 2), workers=workers, overwrite_x=True)
            spectra = fft.rfft2(highs, workers=workers)
            del highs
            filtered = np.empty_like(spectra)
            for response in bank.responses(workers, synthesis=False):
                for spectrum, out in zip(spectra, filtered, strict=True):
                    self._multiply(spectrum, response, out, add=False)
                # In two steps, since `irfft2` would copy its input.
                columns = fft.ifft(filtered, axis=1, workers=workers, overwrite_x=True)
                yield fft.irfft(columns, shape[1], workers=workers)
        yield fft.idctn(lows, axes=(1, 2), workers=workers, overwrite_x=True)

    def synthesise(self, bands: Iterable[NDArray[Any]]) -> NDArray[Any]:
        """Rebuild one image from its bands, in the order of `analyse`."""
        remaining, workers = iter(bands), self.n_threads
        for level, bank in enumerate(self.banks):
            for direction, response in enumerate(bank.responses(workers, synthesis=True)):
                band = next(remaining)
                part = fft.rfft2(band, workers=workers)
                if direction == 0:
                    spectrum = np.zeros_like(part)
                self._multiply(part, response, spectrum, add=True)
            if level == 0:
                total, low_gain, high_gain = (
                    np.zeros_like(band),
                    np.ones_like(band),
                    np.empty_like(band),
                )
            self._split(low_gain, level, self.pyramid.synthesis, high_gain)
            high = fft.irfft2(spectrum, band.shape, workers=workers)
            high_gain *= fft.dctn(high, workers=workers, overwrite_x=True)
            total += high_gain
        low_gain *= fft.dctn(next(remaining), workers=workers)
        total += low_gain
        return fft.idctn(total, workers=workers, overwrite_x=True)

    def decompose(self, image: NDArray[Any]) -> Decomposition:
        bands = (stack[0] for stack in self.analyse(image[np.newaxis]))
        levels = [np.array([next(bands) for _ in range(bank.n_directions)]) for bank in self.banks]
        return Decomposition(next(bands), levels[::-1])

    def recompose(self, parts: Decomposition) -> NDArray[Any]:
        return self.synthesise(
            [*(band for level in parts.levels[::-1] for band in level), parts.low]
        )

    def _split(self, low: NDArray[Any], level: int, filters: Any, high: NDArray[Any]) -> None:
        """Put the high-passed DCT `low` in `high`, and low-pass it in place."""
        rows, columns = (
            self.pyramid.m(np.cos(2**level * np.pi * np.arange(n) / (2 * n)) ** 2).astype(low.dtype)
            for n in low.shape
        )
        polynomials = np.array(filters, low.dtype)
        over_rows(
            lambda at: _split(rows[at], columns, polynomials, low[at], high[at]),
            low.shape,
            self.n_threads,
        )

    def _multiply(
        self, spectrum: NDArray[Any], response: NDArray[Any], out: NDArray[Any], *, add: bool
    ) -> None:
        values, results = spectrum.view(response.dtype), out.view(response.dtype)
        over_rows(
            lambda at: _multiply(values[at], response[at], add, results[at]),
            out.shape,
            self.n_threads,
        )


def checked_parts(decomposition: tuple[ArrayLike, Sequence[ArrayLike]]) -> Decomposition:
    low = _checks.float_plane(decomposition[0])
    levels = [_checks.kernel_array(np.asarray(level), low.dtype) for level in decomposition[1]]
    if not levels or any(level.shape[1:] != low.shape for level in levels):
        raise ValueError(
            f"each level must have shape (n_directions, {low.shape[0]}, {low.shape[1]})"
        )
    return Decomposition(low, levels)


def frequencies(shape: Sequence[int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the angular frequencies of the rows and columns of `rfft2`."""
    return 2 * np.pi * fft.fftfreq(shape[0]), 2 * np.pi * fft.rfftfreq(shape[1])


@kernel
def _split(
    rows: NDArray[Any],
    columns: NDArray[Any],
    filters: NDArray[Any],
    low: NDArray[Any],
    high: NDArray[Any],
) -> None:
    one = low.dtype.type(1)
    a, b, c = filters[0, 0], filters[0, 1], filters[0, 2]
    d, e, f = filters[1, 0], filters[1, 1], filters[1, 2]
    for row in range(len(rows)):
        factor = rows[row]
        for column in range(len(columns)):
            x, value = factor * columns[column], low[row, column]
            low[row, column] = value * x * (a + x * (b + x * c))
            high[row, column] = value * (one - x) * (d + (one - x) * (e + (one - x) * f))


@kernel
def _multiply(values: NDArray[Any], response: NDArray[Any], add: bool, out: NDArray[Any]) -> None:
    """Scale complex values, seen as pairs of floats."""
    for row in range(len(out)):
        for column in range(out.shape[1] // 2):
            gain = response[row, column]
            real, imaginary = values[row, 2 * column] * gain, values[row, 2 * column + 1] * gain
            if add:
                real, imaginary = real + out[row, 2 * column], imaginary + out[row, 2 * column + 1]
            out[row, 2 * column], out[row, 2 * column + 1] = real, imaginary
