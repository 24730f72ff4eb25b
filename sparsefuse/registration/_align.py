"""Deciding whether sources need aligning, and by what transform."""

import functools
import itertools
import logging
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import track
from sparsefuse._regions import mosaic
from sparsefuse._threads import map_blocks
from sparsefuse.image import Image, Window
from sparsefuse.image._luma import luma
from sparsefuse.registration._binning import binned, unbinning
from sparsefuse.registration._chains import Links
from sparsefuse.registration._edges import (
    glimpse_spans,
    match_edges,
    matches_in_place,
    may_be_misaligned,
)
from sparsefuse.registration._false_colour import scale_positions
from sparsefuse.registration._intensities import is_blurred, match_intensities
from sparsefuse.registration._picture import fit_picture
from sparsefuse.registration._rigs import Rig
from sparsefuse.registration._similarity import Match, Matrix, Plane, scaling
from sparsefuse.registration._tracking import Bands, bands_of, follow, mismatches
from sparsefuse.registration._transform import Transform
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._warp import displacement, warp

_logger = logging.getLogger("sparsefuse")

_LEAST_SIDE = 48
_MAX_DEGREES = 12
_CONCLUSIVE = 1.5  # PET's edges can just pass, yet lie further out than its intensities.

# In pixels, at the corners. Benchmark pairs that look aligned are out by up to 3.4.
_VISIBLE = 3.5
_GHOSTLY = 0.8  # Aligned frames of different focus reach 0.72.
_MUCH_BETTER = 0.7  # Breathing leaves at most 0.66 of a mismatch; leaning cells, at least 0.75.
_FLAT = 0.002  # Of white: half an 8-bit level
_NEGLIGIBLE = {True: 0.5, False: 1.0}  # By whether the sources share a sensor

_MAX_PIXELS, _PIXELS_AT_ONCE, _KEPT_PIXELS = 2**25, 2**27, 2**22
# A stack's frames match to a small part of a pixel, so need few.
_STACK_PIXELS, _MAX_STACK_BIN, _LEAST_BINNED_SIDE = 2**19, 8, 256
_MAX_READERS = 4  # More would only wait for the one thread that follows the frames.
_MAX_FALSE_COLOUR_PIXELS = 2**22


class Aligner:
    """Matches images as whole planes. Large ones are binned."""

    def __init__(
        self,
        images: Sequence[Image],
        windows: Sequence[Window],
        reference: int,
        same_sensor: bool,
        n_threads: int,
        is_thermal: bool | None = None,
    ) -> None:
        self.images, self.windows, self.reference = images, windows, reference
        self.same_sensor, self.n_threads = same_sensor, n_threads
        if is_thermal is None:
            is_thermal = not same_sensor and len({x.shape for x in images}) > 1
        self.is_thermal = is_thermal
        self._root = (
            len(images) - 1 if is_thermal else reference
        )  # What the others are matched with
        # A pair's frames share little sharp detail, and a search copes better with that.
        self.is_stack = same_sensor and len(images) > 2 and len({x.shape for x in images}) == 1
        self.scales = scales = [_bin_size(each.shape, self.is_stack) for each in images]
        self.shapes = [
            (x.shape[0] // n, x.shape[1] // n) for x, n in zip(images, scales, strict=True)
        ]
        n_kept = max(_KEPT_PIXELS * scales[0] ** 2 // math.prod(images[0].shape), 3)
        self.plane = functools.lru_cache(n_kept)(
            lambda at: binned(images[at], windows[at], scales[at])
        )

    def transform(self, homography: bool | None = None, more: Iterable[Aligner] = ()) -> Transform:
        """Place every image, or raise. `more` have other shots from the same cameras."""
        if min(map(min, self.shapes)) < _LEAST_SIDE:
            raise ValueError(f"images under {_LEAST_SIDE} pixels a side are too small to align")
        shots = itertools.chain([self], more)
        leading = list(itertools.islice(shots, 2))
        is_rig = homography or len(leading) > 1 or (self.is_thermal and len(set(self.shapes)) > 1)
        # Images of one size mostly show one view, where a narrow search is surer than a wide one.
        placed = {} if is_rig else self._links().placed(self._root)
        if is_rig or (self.is_thermal and len(placed) < len(self.images)):
            planes = (each._planes() for each in itertools.chain(leading, shots))
            placed = Rig(planes, self.n_threads).placed(homography)
        if lost := [index for index in range(len(self.images)) if index not in placed]:
            fixed = _nearest(placed, self.reference)
            raise ValueError(
                f"found no reliable alignment of {self.images[_nearest(lost, fixed)].name} with "
                f"{self.images[fixed].name}; give control points with `sparsefuse register "
                "--point`, or fuse without aligning"
            )
        return self._at_full_size(self._matrices(placed))

    def refined(self, start: Transform) -> Transform:
        """Improve a rough transform between sensors, or return it if no match is reliable.

        A match is first sought within 15% of its scale and place, then anywhere: a camera's record
        may not allow for its zoom.
        """
        rig, root = Rig([self._planes()], self.n_threads), start.reference
        matrices, growths = start.matrices.astype(float), list(map(unbinning, self.scales))
        for at, near in enumerate(self._binned(start)):
            matches = (rig.match(root, at, guess) for guess in (near, None) if at != root)
            if (found := next((x for x in matches if x is not None), None)) is not None:
                matrices[at] = growths[at] @ found @ np.linalg.inv(growths[root])
        is_same = np.array_equal(matrices, start.matrices)
        return start if is_same else start._replace(matrices=matrices)

    def picture(self, transform: Transform) -> NDArray[np.uint8]:
        """Show how the images lie on the reference."""
        return fit_picture(list(self._planes()), list(self._binned(transform)), self.reference)

    def transform_if_needed(self) -> Transform | None:
        """Align a stack only if it would otherwise come out ghosted."""
        if not self._may_be_misaligned():
            return None
        ends, links = _ends(range(len(self.images))), self._links()
        placed = max(map(links.placed, [self.reference, *ends]), key=len)
        if len(placed) <= len(self.images) / 2:
            if any(self._mismatch(self.reference, x, np.eye(3)) > _GHOSTLY for x in ends):
                _logger.warning(
                    "The frames differ, but no alignment fits; fusing them as they are."
                )
            return None
        self._refuse_strays(placed)
        found = self._matrices(placed)
        furthest = max(self._distances(found))
        if furthest < _VISIBLE or not self._helps(found, sorted(placed)):
            return None
        if lost := ", ".join(x.name for at, x in enumerate(self.images) if at not in placed):
            _logger.warning("No alignment fits %s; each lies as its neighbour does.", lost)
        _logger.info("Aligning frames up to %.0f pixels apart (--no-align refuses).", furthest)
        return self._at_full_size(found)

    def _may_be_misaligned(self) -> bool:
        """Spare a stack that seems to be in place from searches, and from warnings if they fail."""
        if min(self.images[0].shape) < 2 * _LEAST_SIDE:
            return False
        if not self.is_stack or math.prod(self.images[0].shape) > _PIXELS_AT_ONCE:
            return self._looks_misaligned()
        steps = list(self._trail.values())
        known = (each for each in steps if each is not None)
        places = list(itertools.accumulate(known, lambda place, step: step @ place))
        if len(places) == len(steps):
            return True
        return max(self._distances(places), default=0) >= _VISIBLE or self._looks_misaligned()

    def _distances(self, matrices: Iterable[Matrix]) -> list[float]:
        return [displacement(matrix, self.shapes[0]) * self.scales[0] for matrix in matrices]

    def _helps(self, matrices: NDArray[np.float64], placed: list[int]) -> bool:
        """Are the ends, or the frames about a jolt, much more alike once aligned?

        A match may suit one depth of the scene at the cost of the others, and a trail may only
        have followed a structure that leans through the stack.
        """

        def step(fixed: int, moving: int) -> Matrix:
            return matrices[moving] @ np.linalg.inv(matrices[fixed])

        def is_better(fixed: int, others: Iterable[int]) -> bool:
            ours, before, after = self._bands(fixed), [], []
            for moving in others:
                before.append(mismatches(ours, theirs := self._bands(moving), np.eye(3)))
                after.append(mismatches(ours, theirs, step(fixed, moving)))
            # Frames must end up alike, not merely less opposed.
            limits = _MUCH_BETTER * np.minimum(before, _GHOSTLY).sum(axis=0)
            return bool(np.any(np.sum(after, axis=0) < limits))

        anchor = _nearest(placed, self.reference)
        ends = set(_ends(placed)) - {anchor}
        if not self.is_stack or np.mean([x is None for x in self._trail.values()]) > 0.25:
            # A search can lay what is sharp in one frame on what is sharp in the next.
            before = sum(self._mismatch(anchor, index, np.eye(3)) for index in ends)
            return sum(self._mismatch(anchor, x, step(anchor, x)) for x in ends) <= 0.9 * before
        if is_better(anchor, ends):
            return True
        jolts = self._distances(itertools.starmap(step, itertools.pairwise(placed)))
        at = int(np.argmax(jolts))
        return jolts[at] >= _VISIBLE and is_better(placed[at], [placed[at + 1]])

    def _refuse_strays(self, placed: Collection[int]) -> None:
        """A frame may be too dark or blurred to match, but then shows nothing of its own."""
        for index in sorted(set(range(len(self.images))).difference(placed)):
            step = max(min(self.shapes[index]) // 16, 1)
            own, near = (
                box_mean(self.plane(at), step)[::step, ::step].ravel()
                for at in (index, _nearest(placed, index))
            )
            if own.std() > near.std() / 2 > _FLAT and np.corrcoef(own, near)[0, 1] < 0.6:
                raise ValueError(
                    f"{self.images[index].name} shows another view than the rest of the stack; "
                    "leave it out, or give --no-align"
                )

    def _looks_misaligned(self) -> bool:
        """Take a quick look at a few places in a few frames."""
        if min(self.images[0].shape) < 2 * _LEAST_SIDE:
            return False
        rows, columns = map(glimpse_spans, self.images[0].shape)

        def glimpse(index: int) -> Plane:
            pieces = [self.images[index].read(x).pixels for x in itertools.product(rows, columns)]
            return luma(mosaic(pieces, len(columns)), self.windows[index])

        glimpses = map(glimpse, _ends(range(len(self.images))))
        return any(itertools.starmap(may_be_misaligned, itertools.combinations(glimpses, 2)))

    @functools.cached_property
    def _trail(self) -> dict[tuple[int, int], Matrix | None]:
        """Follow a stack's frames from neighbour to neighbour, whose focus is most like theirs."""
        pairs = list(itertools.pairwise(indices := range(len(self.images))))
        steps = follow(map_blocks(self._bands, indices, min(self.n_threads, _MAX_READERS)))
        return dict(zip(pairs, track(steps, "Aligning", len(pairs)), strict=True))

    def _links(self) -> Links:
        """Search for every match that a stack's trail does not give."""
        root = self._root
        towards_root = (
            (index + int(np.sign(root - index)) if self.same_sensor else root, index)
            for index in range(len(self.images))
            if index != root
        )
        known = self._trail if self.is_stack else dict.fromkeys(towards_root)
        pairs = [pair for pair, matrix in known.items() if matrix is None]
        most = _PIXELS_AT_ONCE // min(math.prod(self.images[root].shape), _MAX_PIXELS)
        n_workers = min(self.n_threads, len(pairs) or 1, most)
        match = functools.partial(self._match, n_threads=self.n_threads // n_workers)
        matches = map_blocks(lambda pair: match(*pair), pairs, n_workers)
        links = Links(known | dict(zip(pairs, track(matches, "Matching", len(pairs)), strict=True)))
        if self.same_sensor:
            links.bridge(len(self.images), match)
        return links

    def _match(self, fixed: int, moving: int, n_threads: int) -> Matrix | None:
        """Match by edges, or by intensities where a source is too blurred to have any."""
        planes = self.plane(fixed), self.plane(moving)
        found = match_edges(*planes, same_sensor=self.same_sensor, n_threads=n_threads)
        if not self.same_sensor and found.confidence < _CONCLUSIVE:
            values = self._measured(fixed), self._measured(moving)
            # Between sharp images, intensities would let one patient's skull pass for another's.
            found = match_intensities(*values, n_threads) if any(map(is_blurred, values)) else found
        if self.same_sensor and self._agree_in_place(fixed, moving, found):
            return np.eye(3)
        degrees = abs(np.degrees(np.arctan2(found.matrix[1, 0], found.matrix[0, 0])))
        return found.matrix if found.confidence >= 1 and degrees <= _MAX_DEGREES else None

    def _agree_in_place(self, fixed: int, moving: int, found: Match) -> bool:
        """Frames of a periodic subject also match a stripe away, or anywhere along the stripes."""
        shape = self.shapes[fixed]
        is_small = found.confidence >= 1 and displacement(found.matrix, shape) < _VISIBLE
        if is_small or shape != self.shapes[moving]:
            return False
        is_as_good = matches_in_place(self.plane(fixed), self.plane(moving), found.matrix)
        return is_as_good and self._mismatch(fixed, moving, np.eye(3)) < _GHOSTLY

    def _bands(self, index: int) -> Bands:
        """Blur mixes light, so in a photograph's own tones bright shapes would seem to swell."""
        is_photograph = self.images[index].has_colour or self.images[index].dtype == np.uint8
        return bands_of(self.plane(index) ** 2 if is_photograph else self.plane(index))

    def _measured(self, index: int) -> Plane:
        """Return what a source in false colour measured, or else its luma."""
        image, positions = self.images[index], None
        if image.has_colour and math.prod(image.shape) <= _MAX_FALSE_COLOUR_PIXELS:
            positions = scale_positions(image.read().pixels)
        return self.plane(index) if positions is None else positions

    def _matrices(self, placed: dict[int, Matrix]) -> NDArray[np.float64]:
        """A frame that has no place takes the nearest frame's."""
        matrices = np.array([placed[_nearest(placed, at)] for at in range(len(self.images))])
        matrices = matrices @ np.linalg.inv(matrices[self.reference])
        matrices /= matrices[:, 2:, 2:]
        for matrix, shape, scale in zip(matrices, self.shapes, self.scales, strict=True):
            is_alike = shape == self.shapes[self.reference]
            if is_alike and displacement(matrix, shape) * scale < _NEGLIGIBLE[self.same_sensor]:
                matrix[:] = np.eye(3)
        return matrices

    def _planes(self) -> Iterable[Plane]:
        return map(self.plane, range(len(self.images)))

    def _binned(self, transform: Transform) -> NDArray[np.float64]:
        growths = np.array(list(map(unbinning, self.scales)))
        return np.linalg.inv(growths) @ transform.matrices @ growths[transform.reference]

    def _at_full_size(self, matrices: NDArray[np.float64]) -> Transform:
        growths = np.array(list(map(unbinning, self.scales)))
        matrices = growths @ matrices @ np.linalg.inv(growths[self.reference])
        return Transform(matrices, [each.shape[::-1] for each in self.images], self.reference)

    def _mismatch(self, fixed: int, moving: int, matrix: Matrix) -> float:
        """Compare smoothed gradients where both are in view: 0 if alike, 1 if unrelated."""
        stride = max(max(self.shapes[fixed]) // 512, 1)
        target = self.plane(fixed)[::stride, ::stride]
        view, inside = warp(self.plane(moving), matrix @ scaling(stride), target.shape)
        a, b = (np.array(np.gradient(box_mean(x, 2))) * inside for x in (target, view))
        return float(1 - np.sum(a * b) / (np.sqrt(np.sum(a * a) * np.sum(b * b)) or 1))


def _bin_size(shape: tuple[int, int], is_stack: bool) -> int:
    least, wanted = (
        math.ceil(math.sqrt(math.prod(shape) / x)) for x in (_MAX_PIXELS, _STACK_PIXELS)
    )
    return max(least, min(wanted, _MAX_STACK_BIN, min(shape) // _LEAST_BINNED_SIDE) * is_stack)


def _ends(frames: Sequence[int]) -> list[int]:
    """Return the first, middle and last."""
    return sorted({frames[0], frames[len(frames) // 2], frames[-1]})


def _nearest(indices: Iterable[int], to: int) -> int:
    return min(indices, key=lambda index: abs(index - to))
