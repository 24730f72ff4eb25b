"""The nonsubsampled shearlet transform (Easley, Labate and Lim, 2008)."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import fft

from sparsefuse import _checks
from sparsefuse._numba.matmul import pad_matrix, product
from sparsefuse._threads import thread_count
from sparsefuse.transforms import _nonsubsampled as shared
from sparsefuse.transforms._nonsubsampled import Decomposition, Frame, P, Pyramid, Q

DIRECTIONS = 8, 8, 16, 16
check_directions = _checks.counts_up_to(64, lowest=2)

_MAXFLAT = Pyramid(lambda c: c * c * (3 - 2 * c), analysis=(P, Q), synthesis=(Q, P))
# The filters are short, so a finer grid of frequencies than this would hardly change them.
_DESIGN_GRID = 128


def nsst(
    image: ArrayLike, directions: Sequence[int] = DIRECTIONS, *, n_threads: int | None = None
) -> Decomposition:
    """Split an image of any size by scale and direction, with Meyer windows on a "maxflat" pyramid.

    Parameters
    ----------
    image : array_like of shape (height, width)
        Float32 is transformed in float32, anything else in float64.
    directions : sequence of int
        For each level from coarse to fine, its number of directions, and so its filters' size.

    Returns
    -------
    decomposition : Decomposition
        Band k of K is centred on the angle 4 (k + 1/2) / K. The angle is 1 + w1 / w2 where
        |w1| <= |w2|, and otherwise 3 - w2 / w1; w1 runs along the row index.
    """
    plane = _checks.float_plane(image)
    directions = check_directions(directions, "directions")
    return shearlets(plane.shape, plane.dtype, directions, thread_count(n_threads)).decompose(plane)


def inverse_nsst(
    decomposition: tuple[ArrayLike, Sequence[ArrayLike]], *, n_threads: int | None = None
) -> NDArray[Any]:
    """Rebuild the image from the result of `nsst`."""
    parts = shared.checked_parts(decomposition)
    directions = check_directions([len(level) for level in parts.levels], "directions")
    frame = shearlets(parts.low.shape, parts.low.dtype, directions, thread_count(n_threads))
    return frame.recompose(parts)


def shearlets(
    shape: Sequence[int], dtype: DTypeLike, directions: Sequence[int], n_threads: int
) -> Frame:
    banks = {count: ShearBank(shape, dtype, count) for count in set(directions)}
    return Frame(_MAXFLAT, [banks[count] for count in directions], n_threads)


class ShearBank:
    """A tight frame of short filters, whose responses are therefore matrices of low rank."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, n_directions: int) -> None:
        self.n_directions = n_directions
        grid = min(shape[0], _DESIGN_GRID), min(shape[1], _DESIGN_GRID)
        taps, downs, acrosses = _filters(grid, n_directions)
        rows, columns = shared.frequencies(shape)
        spectra = np.einsum("kab,bj->kaj", taps, np.exp(-1j * np.outer(acrosses, columns)))
        phases = np.outer(rows, downs)
        self._left = pad_matrix(np.hstack([np.cos(phases), np.sin(phases)]), dtype)
        self._rights = [pad_matrix(np.vstack([each.real, each.imag]), dtype) for each in spectra]
        self._rank, self._extent = 2 * len(downs), np.s_[: len(rows), : len(columns)]
        self._gain = 1 / np.sqrt(sum(np.square(window) for window in self._windows()))

    def responses(self, n_threads: int, *, synthesis: bool) -> Iterator[NDArray[Any]]:
        return (window * self._gain for window in self._windows())

    def _windows(self) -> Iterator[NDArray[Any]]:
        for right in self._rights:
            yield product(self._left, right[: self._rank])[self._extent]


@functools.lru_cache(maxsize=8)
def _filters(grid: tuple[int, int], count: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the tapered windows' taps and offsets, with upper rows folded onto lower ones."""
    w1, w2 = fft.fftfreq(grid[0])[:, np.newaxis], fft.fftfreq(grid[1])
    with np.errstate(all="ignore"):
        angles = np.where(np.abs(w1) <= np.abs(w2), 1 + w1 / w2, 3 - w2 / w1)
    centres = np.arange(count)[:, np.newaxis, np.newaxis] + 0.5
    distances = np.abs((angles * count / 4 - centres + count / 2) % count - count / 2)
    z = np.clip(3 * distances - 1, 0, 1)
    windows = np.cos(np.pi / 2 * z**4 * (35 - 84 * z + 70 * z**2 - 20 * z**3)) ** 2
    windows[:, 0, 0] = 1 / count
    impulses = fft.ifft2(windows).real  # Of the windows' even parts

    reach = count / 2 + 1
    downs = np.arange(min(count // 2 + 1, grid[0] // 2) + 1)
    downs = downs[downs < reach]
    acrosses = np.rint(fft.fftfreq(grid[1]) * grid[1]).astype(int)
    acrosses = acrosses[np.abs(acrosses) < reach]
    folds = np.where(2 * downs % grid[0] == 0, 1, 2)
    taper = np.outer(folds * (1 - downs / reach), 1 - np.abs(acrosses) / reach)
    return impulses[:, downs][:, :, acrosses] * taper, downs, acrosses
