"""Selection rules. Each takes the sources along its first axis; a tie goes to the first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._jit import kernel
from sparsefuse.sparse._codes import Codes, l1_norms


def max_abs(values: NDArray[Any]) -> NDArray[Any]:
    """Keep, at each position, the value of the largest magnitude."""
    chosen = values[0].copy()
    for rival in values[1:]:
        keep_larger(chosen.reshape(-1), np.ascontiguousarray(rival).reshape(-1))
    return chosen


def max_l1(codes: Codes) -> NDArray[np.intp]:
    """Return, for each signal, the source whose code has the largest l1 norm."""
    return largest(l1_norms(codes))


def largest(activities: NDArray[Any]) -> NDArray[np.intp]:
    """Return `activities.argmax(axis=0)` for a matrix, many times faster for few rows."""
    winners = np.empty(activities.shape[1], np.intp)
    _find_largest(activities, winners)
    return winners


def take(values: NDArray[Any], winners: NDArray[np.intp]) -> NDArray[Any]:
    """Return `values[winners[i], i]` for each i."""
    rows = winners * len(winners) + np.arange(len(winners))
    return values.reshape(-1, *values.shape[2:]).take(rows, axis=0)


@kernel
def keep_larger(chosen: NDArray[Any], rival: NDArray[Any]) -> None:
    for index in range(len(chosen)):
        chosen[index] = rival[index] if abs(rival[index]) > abs(chosen[index]) else chosen[index]


@kernel
def _find_largest(activities: NDArray[Any], winners: NDArray[np.intp]) -> None:
    for index in range(len(winners)):
        winner, best = 0, activities[0, index]
        for source in range(1, len(activities)):
            winner += (activities[source, index] > best) * (source - winner)
            best = max(best, activities[source, index])
        winners[index] = winner
