"""Deciding whether sources need aligning, and by what transform."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._regions import Region, mosaic, whole
from sparsefuse._threads import map_blocks, spans
from sparsefuse.io._transform_files import Transform
from sparsefuse.methods._base import Plane
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._layers import layer_of
from sparsefuse.pipeline._planes import Planes, ends
from sparsefuse.pipeline._runner import Images, Runner
from sparsefuse.pipeline._setup import Setup
from sparsefuse.transforms._chains import Links
from sparsefuse.transforms._false_colour import scale_positions
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._registration import glimpse_spans, match_edges, may_be_misaligned
from sparsefuse.transforms._similarity import Match, Matrix
from sparsefuse.transforms._tones import is_blurred, match_tones
from sparsefuse.transforms._warp import displacement, warp

_logger = logging.getLogger("sparsefuse")

_LEAST_SIDE = 48
_MAX_DEGREES = 12
_CONCLUSIVE = 1.5  # PET's edges can just pass, yet lie further out than its tones.

# In pixels, at the corners. Benchmark pairs that look aligned are out by up to 3.4.
_VISIBLE = 3.5
_GHOSTLY = 0.8  # Aligned frames of different focus reach 0.72.
_NEGLIGIBLE = {True: 0.5, False: 1.0}  # By whether the sources share a sensor

_PIXELS_AT_ONCE = 2**27
_MAX_FALSE_COLOUR_PIXELS = 2**22


def find_matrices(
    planes: Planes, names: Sequence[str], reference: int, same_sensor: bool, n_threads: int
) -> NDArray[np.float64]:
    if min(min(shape) for shape in planes.shapes) < _LEAST_SIDE:
        raise ValueError(f"images under {_LEAST_SIDE} pixels a side are too small to align")
    placed = _linked(planes, reference, same_sensor, n_threads).placed(reference)
    if lost := [index for index in range(len(planes)) if index not in placed]:
        nearest = _nearest(lost, reference)
        raise ValueError(
            f"found no reliable alignment of {names[nearest]} with {names[reference]}; give "
            "control points with `sparsefuse register --point`, or fuse without aligning"
        )
    return _matrices(placed, planes, reference, same_sensor)


def _linked(planes: Planes, reference: int, same_sensor: bool, n_threads: int) -> Links:
    """A stack's frames are matched with their neighbours, whose focus is most like their own."""
    pairs = [
        (index + int(np.sign(reference - index)) if same_sensor else reference, index)
        for index in range(len(planes))
        if index != reference
    ]
    n_workers = min(n_threads, len(pairs), _PIXELS_AT_ONCE // math.prod(planes.shapes[reference]))

    def match(fixed: int, moving: int) -> Matrix | None:
        found = find_similarity(planes, fixed, moving, same_sensor, n_threads // n_workers)
        degrees = abs(np.degrees(np.arctan2(found.matrix[1, 0], found.matrix[0, 0])))
        return found.matrix if found.confidence >= 1 and degrees <= _MAX_DEGREES else None

    matches = map_blocks(lambda pair: match(*pair), pairs, n_workers)
    links = Links(dict(zip(pairs, track(matches, "Aligning", len(pairs)), strict=True)))
    if same_sensor:
        links.bridge(len(planes), match)
    return links


def _matrices(
    placed: dict[int, Matrix], planes: Planes, reference: int, same_sensor: bool
) -> NDArray[np.float64]:
    """A frame that has no place takes the nearest frame's."""
    nearest = [_nearest(placed, index) for index in range(len(planes))]
    matrices = np.array([placed[at] for at in nearest]) @ np.linalg.inv(placed[nearest[reference]])
    for matrix, shape in zip(matrices, planes.shapes, strict=True):
        is_alike = shape == planes.shapes[reference]
        if is_alike and displacement(matrix, shape) < _NEGLIGIBLE[same_sensor]:
            matrix[:] = np.eye(3)
    return matrices


def _nearest(indices: Iterable[int], to: int) -> int:
    return min(indices, key=lambda index: abs(index - to))


def find_similarity(
    planes: Planes, fixed: int, moving: int, same_sensor: bool, n_threads: int
) -> Match:
    """Match by edges, or by tones where a source is too blurred to have any."""
    found = match_edges(planes[fixed], planes[moving], same_sensor=same_sensor, n_threads=n_threads)
    if same_sensor or found.confidence >= _CONCLUSIVE:
        return found
    values = _values(planes, fixed), _values(planes, moving)
    # Between sharp images, tones would let one patient's skull pass for another's.
    return match_tones(*values, n_threads) if any(map(is_blurred, values)) else found


def _values(planes: Planes, index: int) -> Plane:
    """Return what a source in false colour measured, or else its luma."""
    image, positions = planes.images[index], None
    if len(image.shape) == 3 and math.prod(image.shape[:2]) <= _MAX_FALSE_COLOUR_PIXELS:
        pixels = layer_of(image[whole(image.shape)]).pixels
        positions = scale_positions(pixels) if pixels.ndim == 3 else None
    return planes[index] if positions is None else positions


def looks_misaligned(runner: Runner, setup: Setup, shapes: Sequence[tuple[int, ...]]) -> Any:
    """Take a quick look at a few places in a few frames of a stack."""
    if min(shapes[0][:2]) < 96:
        return False
    rows, columns = map(glimpse_spans, shapes[0][:2])
    frames = ends(len(shapes))
    reads = [
        (runner.views([(index, region)]), index, region)
        for index in frames
        for region in itertools.product(rows, columns)
    ]
    pieces = list(runner.map("Looking", _pixels, reads, n_workers=1))
    return runner.call(_disagree, setup, frames, pieces, len(columns))


def _pixels(images: Images, index: int, region: Region, n_threads: int) -> NDArray[Any]:
    return layer_of(images[index][region]).pixels


def _disagree(setup: Setup, frames: list[int], pieces: list[NDArray[Any]], n_columns: int) -> bool:
    if setup.task != "focus":
        return False
    planes = (
        luma(mosaic(pieces[span], n_columns), setup.windows[index], 1)
        for index, span in zip(frames, spans(len(pieces), len(pieces) // len(frames)), strict=True)
    )
    return any(itertools.starmap(may_be_misaligned, itertools.combinations(planes, 2)))


def transform_if_needed(
    planes: Planes, names: Sequence[str], reference: int, n_threads: int
) -> Transform | None:
    """Align a same-sensor stack only if it would otherwise come out ghosted."""
    links = _linked(planes, reference, True, n_threads)
    placed = max(map(links.placed, [reference, *ends(len(planes))]), key=len)
    if len(placed) <= len(planes) / 2:
        others = set(ends(len(planes))) - {reference}
        if any(_mismatch(planes[reference], planes[i], np.eye(3)) > _GHOSTLY for i in others):
            _logger.warning("The frames differ, but no alignment fits; fusing them as they are.")
        return None
    if lost := [name for index, name in enumerate(names) if index not in placed]:
        _logger.warning("No alignment fits %s; leave out what does not belong.", ", ".join(lost))
    found = _matrices(placed, planes, reference, True)
    anchor = _nearest(placed, reference)
    others = {sorted(placed)[at] for at in ends(len(placed))} - {anchor}
    furthest = max(displacement(matrix, planes.shapes[0]) for matrix in found)
    before, after = (
        sum(_mismatch(planes[anchor], planes[i], matrices[i]) for i in others)
        for matrices in ([np.eye(3)] * len(planes), found)
    )
    # A match may suit one depth of the scene at the cost of the others.
    if furthest < _VISIBLE or after > 0.9 * before:
        return None
    furthest *= planes.scales[reference]
    _logger.info("Aligning frames that are up to %.0f pixels apart (--no-align refuses).", furthest)
    return planes.transform(found, reference)


def _mismatch(fixed: Plane, moving: Plane, matrix: NDArray[np.float64]) -> float:
    """Compare smoothed gradients where both are in view: 0 if they are alike, 1 if unrelated."""
    stride = max(max(fixed.shape) // 512, 1)
    grow, shape = np.diag([stride, stride, 1]), fixed[::stride, ::stride].shape
    view, inside = warp(moving, matrix @ grow, shape)
    a, b = (
        np.array(np.gradient(box_mean(x, 2))) * inside for x in (fixed[::stride, ::stride], view)
    )
    return float(1 - np.sum(a * b) / (np.sqrt(np.sum(a * a) * np.sum(b * b)) or 1))


def transform_from_points(
    points: ArrayLike, sizes: list[tuple[int, int]], reference: int
) -> Transform:
    """Two points give a similarity; more, an affine map."""
    from skimage.transform import estimate_transform

    places = np.asarray(points, float)
    if places.ndim != 3 or places.shape[1:] != (len(sizes), 2) or len(places) < 2:
        raise OptionError(f"give two or more points, each with x and y in all {len(sizes)} sources")
    if not ((places >= -0.5) & (places <= sizes)).all():
        raise OptionError("a point lies outside its image; give x before y, in the sources' order")
    kind, matrices = "similarity" if len(places) == 2 else "affine", []
    for theirs in places.swapaxes(0, 1):
        if np.linalg.svd(theirs - theirs.mean(axis=0))[1][min(len(places) - 2, 1)] < 2:
            raise OptionError("the points lie too close together, or along one line")
        fitted = estimate_transform(kind, places[:, reference], theirs)
        misses = fitted.residuals(places[:, reference], theirs)
        if misses.max() > 0.05 * np.ptp(theirs, axis=0).max():
            raise ValueError(
                f"the points do not agree: one is {misses.max():.0f} pixels from the best fit"
            )
        matrices.append(fitted.params.round(12))
    return Transform(np.array(matrices), sizes, reference)
