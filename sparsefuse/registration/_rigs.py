"""Matching a thermal camera with a visible one, from one pair of images or many."""

import itertools
import math

import numpy as np

from sparsefuse.registration._fields import Shots
from sparsefuse.registration._similarity import Match, Matrix, overlap, scale_of
from sparsefuse.registration._surfaces import SIMILARITY, Surfaces
from sparsefuse.registration._sweep import THUMBNAIL_PIXELS, rough_matches

_N_STARTS = 5
_MAX_PIXELS = 400 * 300
_MAX_ENLARGEMENT = 1.5
_MIN_PROMINENCE = 8.0


def match_rig(first: Shots, second: Shots, near: Matrix | None = None) -> Match:
    def climbed(matrix: Matrix, n_pixels: float) -> Matrix:
        return surfaces(matrix, n_pixels).best_matrix(SIMILARITY)

    def surfaces(matrix: Matrix, n_pixels: float) -> Surfaces:
        low, high = overlap(matrix, first[0].shape, second[0].shape)
        finest = max(1, 1 / scale_of(matrix)) / _MAX_ENLARGEMENT
        return Surfaces(
            first, second, matrix, max(math.sqrt(np.prod(high - low) / n_pixels), finest)
        )

    middling = 4 * THUMBNAIL_PIXELS
    starts = itertools.islice(rough_matches(first, second, near), _N_STARTS)
    matrix = max(
        (climbed(x, middling) for x in starts), key=lambda x: surfaces(x, middling).prominence()
    )
    matrix = climbed(matrix, _MAX_PIXELS)
    return Match(matrix, surfaces(matrix, _MAX_PIXELS).prominence() / _MIN_PROMINENCE)
