"""Gradient transfer fusion.

With s = infrared - visible, it lowers |u - s|_1 + penalty * TV(u) by iteratively reweighted norms
(Rodriguez and Wohlberg, 2009), and returns u + visible. The published method is not the minimum but
the fifth iterate, so the thresholds and the loose inner solve are part of it.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._checks import boolean, non_negative, positive_int
from sparsefuse._numba import simd
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._progress import track
from sparsefuse.methods._base import Fusion, Job, Method, Plane, option

Doubles = NDArray[np.float64]

_LANES = 8
_MAX_STEPS = 500
# Rows of the solver's array: flattened images, with a margin of zeros at both ends.
_WEIGHT, _ACROSS, _DOWN, _SOLUTION, _RESIDUAL, _DIRECTION, _PRODUCT = range(7)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GradientTransfer(Method):
    """The infrared source's intensities with the visible one's gradients. Two sources."""

    paper = "Ma, Chen, Li and Huang (2016), gradient transfer and total variation minimisation"
    infrared_first = True
    bytes_per_pixel = 75

    penalty: float = option(4.0, non_negative, "the weight of the gradients, lambda")
    passes: int = option(5, positive_int, "reweighting passes")
    octave: bool = option(False, boolean, "stop the solver as Octave does, not as MATLAB does")

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        infrared, visible = planes
        target = u = np.subtract(infrared, visible, dtype=np.float64)
        weights = np.full(u.shape, 2 * math.sqrt(0.1))
        for done in track(range(self.passes), "Fusing"):
            if done:
                misfits = np.abs(u - target)
                weights = np.sqrt(np.maximum(misfits, _threshold(misfits, 0.05, 1)) / 2)
            energies = np.diff(u, axis=0, append=u[-1:]) ** 2 + np.diff(u, append=u[:, -1:]) ** 2
            if not (weights.all() and energies.any()):
                break
            floor = _threshold(energies, 0.01, 0) or _threshold(energies, 0.01, 1)
            stiffness = self.penalty * 2 / np.sqrt(np.maximum(energies, floor))
            u = weights * _solve(weights, stiffness, target / weights, u / weights, self.octave)
        return Fusion((u + visible).astype(np.float32))


def _threshold(values: Doubles, share: float, bins_later: int) -> float:
    """Return the centre of the bin, of 1000 from lowest to highest, that passes `share`."""
    low, step = values.min(), np.ptp(values) / 999
    counts = np.bincount(((values - low) / (step or 1) + 0.5).astype(np.intp).reshape(-1))
    return float(low + step * (np.argmax(np.cumsum(counts) > share * values.size) + bins_later))


def _solve(
    weights: Doubles, stiffness: Doubles, right: Doubles, start: Doubles, octave: bool
) -> Doubles:
    """Cut the residual of (I + W D' R D W) v = right to a fifth, by conjugate gradients."""
    width = weights.shape[1]
    margin = simd.padded(width, _LANES)
    system = simd.aligned_zeros((7, simd.padded(weights.size, _LANES) + 2 * margin), np.float64)
    images = system[:, margin : margin + weights.size].reshape(7, -1, width)
    images[_WEIGHT], images[_SOLUTION], images[_DIRECTION] = weights, start, start
    images[_ACROSS, :, :-1], images[_DOWN, :-1] = stiffness[:, :-1], stiffness[:-1]
    _apply(system, width, margin)
    images[_RESIDUAL] = images[_DIRECTION] = right - images[_PRODUCT]
    energy = float(np.sum(images[_RESIDUAL] ** 2))
    # MATLAB's `pcg` caps its tolerance, relative to the right side, at 1. Octave's does not.
    goal = min(energy / 25, math.inf if octave else np.sum(right**2))
    for _ in range(_MAX_STEPS):
        if energy <= goal:
            break
        energy = _step(system, margin, energy, energy / _apply(system, width, margin))
    return images[_SOLUTION]


@kernel
def _apply(system: Doubles, width: int, margin: int) -> float:
    """Multiply the direction by the matrix; return the dot product of the two."""
    total = simd.zeros(system, _LANES)
    for at in range(margin, system.shape[1] - margin, _LANES):
        here = _weighted(system, at)
        pull = _read(system, _ACROSS, at) * (here - _weighted(system, at + 1))
        pull += _read(system, _ACROSS, at - 1) * (here - _weighted(system, at - 1))
        pull += _read(system, _DOWN, at) * (here - _weighted(system, at + width))
        pull += _read(system, _DOWN, at - width) * (here - _weighted(system, at - width))
        direction = _read(system, _DIRECTION, at)
        product = direction + _read(system, _WEIGHT, at) * pull
        simd.store(system, (_PRODUCT, at), product)
        total += direction * product
    return simd.total(total)


@kernel
def _step(system: Doubles, margin: int, energy: float, length: float) -> float:
    """Move along the direction, and choose the next; return the residual's new energy."""
    squares = simd.zeros(system, _LANES)
    for at in range(margin, system.shape[1] - margin, _LANES):
        residual = _read(system, _RESIDUAL, at) - _read(system, _PRODUCT, at) * length
        simd.store(system, (_RESIDUAL, at), residual)
        squares += residual * residual
    kept = simd.total(squares) / energy
    for at in range(margin, system.shape[1] - margin, _LANES):
        direction = _read(system, _DIRECTION, at)
        simd.store(system, (_SOLUTION, at), _read(system, _SOLUTION, at) + direction * length)
        simd.store(system, (_DIRECTION, at), _read(system, _RESIDUAL, at) + direction * kept)
    return simd.total(squares)


@inlined
def _read(system: Doubles, row: int, at: int) -> Doubles:
    return simd.load(system, (row, at), _LANES)


@inlined
def _weighted(system: Doubles, at: int) -> Doubles:
    return simd.load(system, (_WEIGHT, at), _LANES) * simd.load(system, (_DIRECTION, at), _LANES)
