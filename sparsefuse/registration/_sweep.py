"""Rough matches of two cameras, from thumbnails, over every ratio of their fields of view."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sparsefuse.registration._fields import Shots, edge_field
from sparsefuse.registration._similarity import (
    Matrix,
    centre_of,
    distinct,
    scale_of,
    scaling,
    similarity,
)

_THUMBNAIL_PIXELS = 128 * 96
_STEP = 1.04  # Half a step moves a thumbnail's corner by 1.6 pixels.
_ANGLES = np.radians([-3, 0, 3])
_WIDEST = 4.0  # How many times wider one camera's view may be than the other's
_REACH = 0.35  # Between their centres, of the narrower view's longer side
_NEAR_RATIO, _NEAR_REACH = 1.15, 0.15

Scored = tuple[float, Matrix]


def rough_matches(first: Shots, second: Shots, near: Matrix | None = None) -> Iterator[Matrix]:
    """Yield matrices from the first camera to the second that lie apart, best first."""
    shapes = first[0].shape, second[0].shape
    even = math.sqrt(math.prod(shapes[1]) / math.prod(shapes[0]))
    start = similarity(even, *map(centre_of, shapes)) if near is None else near
    ratio, reach = (_WIDEST, _REACH) if near is None else (_NEAR_RATIO, _NEAR_REACH)
    forth, back = _slider(first, second, reach), _slider(second, first, reach)
    n_steps, middle, found = round(math.log(ratio, _STEP)), centre_of(shapes[0]), []
    for zoom in _STEP ** np.arange(-n_steps, n_steps + 1):
        matrix = start @ similarity(zoom, middle, middle)
        if scale_of(matrix) <= even:
            found.append(forth(matrix))
        else:
            score, inverse = back(np.linalg.inv(matrix))
            found.append((score, np.linalg.inv(inverse)))
    return distinct(found, shapes[0])


def _slider(narrow: Shots, wide: Shots, reach: float) -> Callable[[Matrix], Scored]:
    """Return a function that gives a matrix its best turn and shift.

    The narrower view always has as many pixels, so scores at different scales can be compared.
    """
    from scipy import fft

    step = math.sqrt(math.prod(narrow[0].shape) / _THUMBNAIL_PIXELS)
    shape = tuple(math.ceil(side / step) for side in narrow[0].shape)
    margin = round(reach * max(shape))
    canvas = tuple(fft.next_fast_len(side + 2 * margin, real=True) for side in shape)
    grow, middle = scaling(step), centre_of(shape)
    turns = [grow @ similarity(np.exp(1j * angle), middle, middle) for angle in _ANGLES]
    ours = np.array([[edge_field(each, turn, shape) for turn in turns] for each in narrow])
    spectra = fft.fft2(ours, canvas).conj()
    energies = fft.rfft2(abs(ours[:, len(turns) // 2]) ** 2, canvas).conj()
    shifts = np.s_[..., : 2 * margin + 1, : 2 * margin + 1]

    def slide(matrix: Matrix) -> Scored:
        view = matrix @ grow @ similarity(1, complex(margin, margin), 0)
        theirs = np.array([edge_field(each, view, canvas) for each in wide])
        products = fft.ifft2((spectra * fft.fft2(theirs)[:, np.newaxis]).sum(axis=0))[shifts].real
        chance = fft.irfft2((energies * fft.rfft2(abs(theirs) ** 2)).sum(axis=0), canvas)[shifts]
        scores = products / np.sqrt(chance.clip(0) + 0.1 * chance.max() + 1e-9)
        turn, y, x = np.unravel_index(scores.argmax(), scores.shape)
        return scores.max(), view @ similarity(1, 0, complex(x, y)) @ np.linalg.inv(turns[turn])

    return slide
