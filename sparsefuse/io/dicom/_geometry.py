"""Arranging a series' frames in space and time."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse.io.dicom._frames import Frame

_logger = logging.getLogger("sparsefuse")
_MAX_STRAYS = 3  # A localiser has up to three planes.
_SAME_PLACE = 0.01  # mm
_SLACK = 0.1  # Of a step, for positions that were rounded.


class Stack(NamedTuple):
    frames: list[list[Frame]]
    """By slice, then time."""
    affine: NDArray[np.float64]
    """To LPS. A gantry's tilt shears it."""
    samples: NDArray[np.float64] | None = None
    """If the slices are uneven, where the affine's even ones lie among them."""


def arranged(frames: Sequence[Frame], name: str) -> Stack:
    frames = _without_strays(frames, name)
    first, affine = frames[0], np.eye(4)
    affine[:3] = np.column_stack([first.orientation.T * first.spacing, first.position])
    if not any(each.is_placed for each in frames):
        in_turn = sorted(frames, key=lambda each: (each.number("InstanceNumber"), each.index))
        return Stack([[each] for each in in_turn], affine)
    slices = _by_position(frames)
    positions = np.array([each[0].position for each in slices])
    affine[:3, 3] = positions[0]
    if len(slices) == 1:
        return Stack(slices, affine)

    depths, whole = (positions - positions[0]) @ first.orientation[2], positions[-1] - positions[0]
    drift = positions - positions[0] - np.outer(depths / depths[-1], whole)
    if np.linalg.norm(drift, axis=1).max() > first.spacing[:2].min() / 2:
        raise ValueError("its slices do not lie in one stack; put each stack in its own folder")
    even, step = np.linspace(0, depths[-1], len(slices), retstep=True)
    samples = None
    if np.abs(depths - even).max() > _SLACK * step:
        steps = np.diff(depths)
        thicknesses = np.array([each[0].number("SliceThickness") for each in slices])
        if first.get("GridFrameOffsetVector"):  # A dose grid lists its planes, so has lost none.
            thicknesses[:] = np.inf
        step = _usual_step(steps, thicknesses)
        even, step = np.linspace(0, depths[-1], round(depths[-1] / step) + 1, retstep=True)
        samples = np.interp(even, depths, np.arange(len(slices)))
        note = "The slices of %s are %.3g to %.3g mm apart; interpolating them to %.3g mm."
        _logger.info(note, name, steps.min(), steps.max(), step)
    affine[:3, 2] = whole / (len(even) - 1)
    return Stack(slices, affine, samples)


def _without_strays(frames: Sequence[Frame], name: str) -> list[Frame]:
    """Leave out localisers, and second copies of a file."""
    if any("MOSAIC" in each.words("ImageType") for each in frames):
        raise ValueError("it is a Siemens mosaic; convert it to NIfTI with dcm2niix")
    copies = {(x.get("SOPInstanceUID", x.path), x.index, *x.position): x for x in frames}
    frames = list(copies.values())
    groups: list[list[Frame]] = []
    for frame in [x for x in frames if "LOCALIZER" not in x.words("ImageType")] or frames:
        if group := next((each for each in groups if _are_alike(each[0], frame)), None):
            group.append(frame)
        else:
            groups.append([frame])
    kept = max(groups, key=len)
    if sum(map(len, groups)) - len(kept) > min(_MAX_STRAYS, len(kept) - 1):
        raise ValueError(
            f"its images have {len(groups)} orientations or sizes, so make no one volume; "
            "put each stack in its own folder"
        )
    if n_strays := len(frames) - len(kept):
        note = "Leaving out %d of the images in %s: localisers, or of another orientation or size."
        _logger.warning(note, n_strays, name)
    return kept


def _are_alike(one: Frame, other: Frame) -> bool:
    return bool(
        (one.shape, one.is_placed) == (other.shape, other.is_placed)
        and one.get("SamplesPerPixel") == other.get("SamplesPerPixel")
        and np.abs(one.orientation - other.orientation).max() < 1e-3
        and np.abs(one.spacing[:2] / other.spacing[:2] - 1).max() < 1e-3
    )


def _by_position(frames: Sequence[Frame]) -> list[list[Frame]]:
    depths = np.array([each.position for each in frames]) @ frames[0].orientation[2]
    order = np.argsort(depths, kind="stable")
    cuts = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1
    slices = [[frames[index] for index in group] for group in np.split(order, cuts)]
    if len(counts := set(map(len, slices))) > 1:
        raise ValueError(
            f"it has from {min(counts)} to {max(counts)} images at each position, so some are "
            "missing or repeated"
        )
    if len(slices) == len(frames):
        return slices
    for group in slices:
        if np.ptp([x.position for x in group], axis=0).max() > group[0].spacing[:2].min() / 2:
            raise ValueError("its slices do not lie in one stack; put each stack in its own folder")
    return [sorted(group, key=lambda each: each.turn) for group in slices]


def _usual_step(steps: NDArray[np.float64], thicknesses: NDArray[np.float64]) -> float:
    """Return the finest step that the scan keeps up. Refuse one that only lost slices explain."""
    is_kept_up = np.zeros(len(steps), bool)
    for start in range(len(steps) - 2):
        is_kept_up[start : start + 3] |= np.ptp(steps[start : start + 3]) < _SLACK * steps[start]
    regular, typical = np.flatnonzero(is_kept_up), np.quantile(steps, 0.5, method="lower")
    for index in np.flatnonzero(~is_kept_up):
        nearest = [*regular[regular < index][-1:], *regular[regular > index][:1]]
        expected, covered = max(steps[nearest], default=typical), thicknesses[index : index + 2]
        if steps[index] > max(1.6 * expected, 1.25 * covered.mean()):
            raise ValueError(
                f"slices are missing: after slice {index + 1} of {len(thicknesses)} is a gap of "
                f"{steps[index]:.3g} mm, where the others are {expected:.3g} mm apart; copy the "
                "series again, or keep only the slices on one side of the gap"
            )
    return float(min(steps[regular], default=typical))


def evened(voxels: NDArray[Any], samples: NDArray[np.float64]) -> NDArray[Any]:
    """Interpolate linearly between the slices of a TZYX array."""
    result = np.empty((len(voxels), len(samples), *voxels.shape[2:]), voxels.dtype)
    for time, (index, place) in itertools.product(range(len(voxels)), enumerate(samples)):
        below = min(int(place), voxels.shape[1] - 2)
        share = np.float32(place - below)
        mixed = (1 - share) * voxels[time, below] + share * voxels[time, below + 1]
        result[time, index] = mixed if voxels.dtype.kind == "f" else mixed.round()
    return result
