"""How well two scans' edges agree in direction, at one pose or at every shift at once.

It gives the fit its starts, and is a second opinion on the result: mutual information has a peak
for any two volumes, so cannot say whether they show one body. A pose takes the fixed scan's
millimetres to the moving one's.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._itk import itk_image, resampled
from sparsefuse.registration.volumes._scans import Scan
from sparsefuse.registration.volumes._space import corners, moved, shift

Field = NDArray[np.float32]

_PEAK_WIDTH, _FLAT_WIDTH = 5, 7  # In steps
_TINY = 1e-6


def agreement(fixed: Scan, moving: Scan, pose: Matrix, step: float) -> float:
    """Return a score like a z: about 0 by chance, and growing with the edges that are shared."""
    grid, shape = _grid(fixed, _axes(fixed, step))
    ours, theirs = _field(fixed, grid, shape), _field(moving, pose @ grid, shape)
    return float((ours * theirs).sum() / np.sqrt((_energy(ours) * _energy(theirs)).sum() + _TINY))


def best_shifts(fixed: Scan, moving: Scan, step: float, count: int) -> list[Matrix]:
    """Return the poses without a turn that agree best, however far apart the scans lie."""
    grids = [_grid(each, _axes(fixed, step)) for each in (fixed, moving)]
    ours, theirs = _field(fixed, *grids[0]), _field(moving, *grids[1])
    padded = [fft.next_fast_len(x, real=True) for x in np.add(grids[0][1], grids[1][1])]

    def correlation(first: Field, second: Field) -> Field:
        products = (
            fft.rfftn(np.flip(x), padded) * fft.rfftn(y, padded)
            for x, y in zip(first, second, strict=True)
        )
        return fft.irfftn(sum(products), padded)

    energy = correlation(_energy(ours), _energy(theirs)).clip(0)
    # The floor keeps a sliver of overlap from winning by luck.
    scores = correlation(ours, theirs) / np.sqrt(energy + 0.1 * energy.max() + _TINY)
    is_peak = scores == ndimage.maximum_filter(scores, _PEAK_WIDTH)
    places = np.argwhere(is_peak)[np.argsort(-scores[is_peak], kind="stable")[:count]]
    offsets = (places + 1 - grids[0][1])[:, ::-1]
    return [grids[1][0] @ shift(each) @ np.linalg.inv(grids[0][0]) for each in offsets]


def _axes(scan: Scan, step: float) -> Matrix:
    """Those of cubes that lie along the scan's own."""
    axes = scan.affine.copy()
    axes[:3, :3] = step * np.linalg.qr(axes[:3, :3]).Q
    return axes


def _grid(scan: Scan, axes: Matrix) -> tuple[Matrix, tuple[int, ...]]:
    """Return the affine and shape of the box that holds a scan."""
    places = moved(np.linalg.inv(axes) @ scan.affine, corners(scan.voxels.shape))
    sides = np.maximum(np.ptp(places, axis=0).round(3).astype(int), 2)
    return axes @ shift(places.mean(axis=0) - (sides - 1) / 2), tuple(sides[::-1])


def _field(scan: Scan, grid: Matrix, shape: tuple[int, ...]) -> Field:
    """Two fields' product grows with the squared cosine between their edges, whatever the tones."""
    view = resampled(itk_image(scan.voxels), np.linalg.inv(scan.affine) @ grid, shape)
    slopes = np.array(np.gradient(view))
    is_known = np.isfinite(slopes.sum(axis=0))
    slopes[:, ~is_known] = 0
    squares = (slopes**2).sum(axis=0)
    faint = np.sqrt(squares).sum() / max(is_known.sum(), 1)
    z, y, x = slopes / np.sqrt(squares + np.float32(faint**2 + _TINY**2))
    field = np.array(
        [2 * x * y, 2 * y * z, 2 * z * x, x * x - y * y, (x * x + y * y - 2 * z * z) / 3**0.5]
    )
    # Wide flat surfaces, such as skin, run alike in any two bodies; only the departures tell.
    weights = is_known[np.newaxis].astype(np.float32)
    sums, counts = (
        ndimage.uniform_filter(each, _FLAT_WIDTH, mode="constant", axes=(1, 2, 3))
        for each in (field, weights)
    )
    return (field - sums / counts.clip(_TINY)) * weights


def _energy(field: Field) -> Field:
    return (field**2).sum(axis=0, keepdims=True)
