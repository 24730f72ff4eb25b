"""Placing images that were matched in pairs, across the pairs that failed to match."""

import collections
from collections.abc import Callable, Mapping

import numpy as np

from sparsefuse.registration._similarity import Matrix

_LONGEST_BRIDGE = 3


class Links:
    """Matches between images. Each matrix leads from the first of a pair to the second."""

    def __init__(self, matches: Mapping[tuple[int, int], Matrix | None]) -> None:
        self._from: dict[int, dict[int, Matrix]] = collections.defaultdict(dict)
        self._tried: set[frozenset[int]] = set()
        for (fixed, moving), matrix in matches.items():
            self._add(fixed, moving, matrix)

    def placed(self, root: int) -> dict[int, Matrix]:
        """Return the matrix from `root` to each image that links lead to."""
        matrices, queue = {root: np.eye(3)}, [root]
        for here in queue:
            for there, matrix in self._from[here].items():
                if there not in matrices:
                    matrices[there] = matrix @ matrices[here]
                    queue.append(there)
        return matrices

    def bridge(self, n_frames: int, match: Callable[[int, int], Matrix | None]) -> None:
        """Join a stack's loose ends: past a dark frame, or last to first if its numbers wrapped."""
        for step in range(1, _LONGEST_BRIDGE + 1):
            for fixed in range(n_frames):
                pair = fixed, (fixed + step) % n_frames
                is_loose = all(len(self._from[each]) < 2 for each in pair)
                if is_loose and set(pair) not in self._tried and pair[1] not in self.placed(fixed):
                    self._add(*pair, match(*pair))

    def _add(self, fixed: int, moving: int, matrix: Matrix | None) -> None:
        self._tried.add(frozenset((fixed, moving)))
        if matrix is not None:
            self._from[fixed][moving], self._from[moving][fixed] = matrix, np.linalg.inv(matrix)
