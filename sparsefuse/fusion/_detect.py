"""Telling what kind of sources we have: from what their files say, then from thumbnails.

`benchmarks/tasks.py` runs it over every research set.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._tasks import TASKS, Task
from sparsefuse.fusion._levels import Levels, levels_of
from sparsefuse.fusion._survey import Survey
from sparsefuse.image import Image
from sparsefuse.image._luma import luma
from sparsefuse.image._profiles import Conversion, conversions, converted
from sparsefuse.registration._likeness import SAME_VIEW, edge_spectrum, likeness
from sparsefuse.transforms._filters import absolute_laplacian

_SIDE, _CELLS = 64, 16
_CONTRAST_FLOOR = 0.01
_N_FOR_A_STACK = 5  # No rig has so many kinds of sensor.

# Structure differs by 0 between equal images, and 1 between unrelated ones. Frames of one stack
# reach 0.46, and images from two sensors start at 0.66.
_TWINS, _ALIKE, _UNLIKE, _RELATED = 0.25, 0.5, 0.62, 0.8
_COLOURFUL = 0.012  # Photographs by day have 0.018 or more.
_VIVID = 0.12  # Colour scales start here.
_BRACKET = 0.36  # The logarithm of a gain in brightness, of a little over one stop
_SHARPER = 0.4  # The logarithm of a ratio of energies
_SAME_BRIGHTNESS, _BLACK = 0.03, 0.05
_OPEN_RIM, _BLACK_RIM = 0.15, 0.3  # Its black share: up to 0.11 by night, and from 0.32 in scans

Pair = Sequence[NDArray[Any]]


class UnsureError(OptionError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; check the files, or give --task {'|'.join(TASKS)}")


def stated_task(images: Sequence[Image]) -> Task | None:
    if any(each.metadata.modality or each.affine is not None for each in images):
        return Task.MEDICAL
    if len({each.metadata.thermal_unit is None for each in images}) > 1:
        return Task.INFRARED
    return Task.FOCUS if images[0].path and len({x.path for x in images}) == 1 else None


def detected_task(images: Sequence[Image], surveys: Sequence[Survey], is_rig: bool) -> Task:
    """The sources of a rig are known to show one scene, though from different places."""
    chosen = np.linspace(0, len(images) - 1, min(len(images), 9)).round().astype(int).tolist()
    images, surveys = [images[at] for at in chosen], [surveys[at] for at in chosen]
    shared = levels_of(surveys, Task.FOCUS, [None] * len(surveys))
    surveys = list(map(_in_one_space, surveys, shared, conversions(images, images[0]), strict=True))
    planes = _thumbnails(surveys, shared)
    chromas = [x.chroma() / y.window.span for x, y in zip(surveys, shared, strict=True)]
    are_colour = min(chromas) > _COLOURFUL
    are_like_files = len({(x.shape, x.dtype, x.metadata.camera) for x in images}) == 1
    is_photograph = are_colour or not shared[0].is_measured
    if are_like_files and is_photograph and _are_brackets(planes, chromas):
        return Task.FOCUS if _differ_in_focus(surveys, shared, planes) else Task.EXPOSURE
    if are_like_files and len(images) >= _N_FOR_A_STACK:
        return Task.FOCUS

    differences = sorted(map(_difference_in_structure, itertools.pairwise(planes)))
    difference = differences[(len(differences) - 1) // 2]
    if difference < _TWINS and np.ptp(planes, axis=0).mean() < _SAME_BRIGHTNESS:
        return Task.FOCUS
    # Near infrared has a photograph's structure, but neither its colours nor its camera.
    are_like_colours = _agree_in_colour(surveys) if are_colour else max(chromas) < 2 * _COLOURFUL
    if are_like_colours and len({x.metadata.camera for x in images} - {None}) <= 1:
        is_vouched_for = are_like_files and (are_colour or images[0].metadata.camera)
        if difference < (_RELATED if is_vouched_for else _ALIKE):
            return Task.FOCUS
        if difference < _UNLIKE:
            raise UnsureError("the images could be from one camera, or from two")
    if are_colour and not (
        is_rig or difference < _UNLIKE or _are_one_view(surveys, shared, chromas)
    ):
        raise UnsureError("the images are colour photographs that do not show the same view")
    own = levels_of(surveys, Task.MEDICAL, [None] * len(surveys))
    if any(each.is_measured and each.window.low > each.window.span / 2 for each in own):
        return Task.INFRARED  # Thermal counts ride on a pedestal, whereas a scan's start at zero.
    has_photograph = any(_COLOURFUL < each < _VIVID / 2 for each in chromas)
    return _kind_of_sensors(planes if own == shared else _thumbnails(surveys, own), has_photograph)


def _are_brackets(planes: NDArray[Any], chromas: Sequence[float]) -> bool:
    """Each is a step brighter than another, and the same but for that."""
    gains = np.sort(_gains(planes))
    if gains[-1] - gains[0] < _BRACKET or np.median(np.diff(gains)) < 0.1:
        return False
    is_one_kind = min(chromas) > max(chromas) / 20 or max(chromas) < _COLOURFUL
    differences = (_difference_in_structure(_matched(x)) for x in itertools.pairwise(planes))
    return is_one_kind and _black_rim(planes) < _BLACK_RIM and max(differences) < _ALIKE


def _differ_in_focus(surveys: Sequence[Survey], levels: Sequence[Levels], planes: Any) -> bool:
    """Whether the darkest and the brightest frame are each much the sharper somewhere."""
    ends = np.argsort(planes.mean(axis=(1, 2)))[[0, -1]]
    pair = [luma(surveys[at].overview.pixels, levels[at].window) for at in ends]
    energies = np.array(
        [_cells(absolute_laplacian(x.astype(np.float32)) ** 2, 8) for x in _matched(pair)]
    )
    leads = np.subtract(*np.log(energies + _CONTRAST_FLOOR**2))
    low, high = np.quantile(leads, [0.1, 0.9])
    return bool(min(-low, high) > _SHARPER)


def _in_one_space(survey: Survey, levels: Levels, conversion: Conversion | None) -> Survey:
    if not (conversion and levels.picture):
        return survey
    pixels = converted(survey.overview.pixels, levels.picture, conversion)
    return survey._replace(overview=survey.overview._replace(pixels=pixels))


def _are_one_view(
    surveys: Sequence[Survey], levels: Sequence[Levels], chromas: Sequence[float]
) -> bool:
    """If one is as vivid as a colour scale, it takes less to believe so."""
    planes = (luma(surveys[at].overview.pixels, levels[at].window) for at in (0, -1))
    return likeness(*map(edge_spectrum, planes)) > SAME_VIEW * (0.8 if max(chromas) > _VIVID else 1)


def _kind_of_sensors(planes: NDArray[Any], has_photograph: bool) -> Task:
    """A scan lies on a black background."""
    rim, black = _black_rim(planes), np.mean(planes.max(axis=0) < _BLACK)
    if has_photograph or (rim < _OPEN_RIM and black < 2 * _BLACK):
        return Task.INFRARED
    if rim > _BLACK_RIM and black < 0.8:
        return Task.MEDICAL
    raise UnsureError("the images are too dark to tell a night scene, a scan and a specimen apart")


def _thumbnails(surveys: Sequence[Survey], levels: Sequence[Levels]) -> NDArray[Any]:
    """Return small planes, flat wherever any has no data."""
    layers = [each.overview for each in surveys]
    planes = [luma(x.pixels, y.window) for x, y in zip(layers, levels, strict=True)]
    masks = [layer.opacity > 0 for layer in layers if layer.opacity is not None]
    if masks and len({x.shape for x in planes}) == 1 and (seen := np.all(masks, axis=0)).any():
        planes = [np.where(seen, plane, plane[seen].mean()) for plane in planes]
    counts = np.min([plane.shape for plane in planes] + [(_SIDE, _SIDE)], axis=0)
    return np.array([_cells(plane, counts) for plane in planes])


def _cells(plane: NDArray[Any], counts: Any) -> NDArray[np.float64]:
    """Average the plane into cells so large that defocus hardly changes them."""
    rows, lefts, areas = _cell_layout(*plane.shape, *np.minimum(plane.shape, counts).tolist())
    return np.add.reduceat(plane.take(rows, axis=0).sum(axis=0), lefts, axis=1) / areas


@functools.lru_cache(maxsize=64)
def _cell_layout(height: int, width: int, n_rows: int, n_columns: int) -> tuple[NDArray[Any], ...]:
    per_cell = min(-(-height // n_rows), 8)  # Eight rows of a cell are enough.
    rows = (2 * np.arange(n_rows * per_cell) + 1) * height // (2 * n_rows * per_cell)
    edges = np.arange(n_columns + 1) * width // n_columns
    return rows.reshape(n_rows, per_cell).T, edges[:-1], per_cell * np.diff(edges)


def _black_rim(planes: NDArray[Any]) -> float:
    is_black = planes.max(axis=0) < _BLACK
    return float(
        np.concatenate([is_black[0], is_black[-1], is_black[:, 0], is_black[:, -1]]).mean()
    )


def _gains(planes: NDArray[Any]) -> NDArray[Any]:
    """Return each plane's log brightness, where none is blown out."""
    brightest = planes.max(axis=0)
    is_usable = brightest <= max(0.9, np.quantile(np.sort(brightest, axis=None), 0.1))
    return np.log(planes.mean(axis=(1, 2), where=is_usable) + 0.01)


def _matched(pair: Pair) -> Pair:
    """Give the darker plane the brighter's histogram, as another exposure would have it."""
    darker, brighter = sorted(pair, key=np.mean)
    return np.interp(darker, np.sort(darker, axis=None), np.sort(brighter, axis=None)), brighter


def _agree_in_colour(surveys: Sequence[Survey]) -> bool:
    def hues(survey: Survey) -> NDArray[Any]:
        red, green, blue = np.moveaxis(survey.overview.pixels, 2, 0)
        return np.array([_cells(np.subtract(x, green, dtype=np.float32), 8) for x in (red, blue)])

    first, last = hues(surveys[0]), hues(surveys[-1])
    return bool(np.sum((first - last) ** 2) < 0.15 * np.sum(first**2 + last**2))


def _difference_in_structure(pair: Pair) -> float:
    """Compare local contrasts: in place, or at the best small shift, as for a hand-held stack."""

    def compared(planes: Pair, n_cells: int) -> float:
        cells = np.array([_cells(each, n_cells) for each in planes])
        cells /= cells.max() or 1
        # A shared black background would make any two slices look alike.
        first, second = (cells - _blurred(cells))[:, cells.max(axis=0) >= 0.08 * cells.max()]
        return np.std(first - second) / np.sqrt(first.var() + second.var() + _CONTRAST_FLOOR**2)

    if (in_place := compared(pair, _CELLS)) < _TWINS:
        return in_place
    shifted = _shifted_together(*pair)
    return min(in_place, compared(shifted, _CELLS), 1.4 * compared(shifted, _CELLS // 2))


def _shifted_together(*pair: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Crop both to where they overlap at the best small shift."""
    first, second = np.fft.rfft2(pair - _blurred(_blurred(np.array(pair))))
    scores = np.fft.irfft2(first * second.conj(), pair[0].shape)
    steps = [np.arange(-(side // 8), side // 8 + 1) for side in scores.shape]
    near = scores[np.ix_(*steps)]
    peak = np.unravel_index(near.argmax(), near.shape)
    down, across = (each[at] for each, at in zip(steps, peak, strict=True))
    return [
        image[max(y, 0) : len(image) + min(y, 0), max(x, 0) : image.shape[1] + min(x, 0)]
        for image, y, x in ((pair[0], down, across), (pair[1], -down, -across))
    ]


def _blurred(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    return _blur(cells.shape[1]) @ cells @ _blur(cells.shape[2])


@functools.cache
def _blur(length: int) -> NDArray[np.float64]:
    """Return the matrix that averages three neighbours, with the ends replicated."""
    matrix = np.eye(length) + np.eye(length, k=1) + np.eye(length, k=-1)
    return (matrix + np.diag(3 - matrix.sum(axis=1))) / 3
