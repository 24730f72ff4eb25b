"""Selection rules. The sources lie along the first axis; unless said, the first wins a tie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._numba.hints import use_widest_vectors
from sparsefuse._numba.jit import inlined, kernel
from sparsefuse._threads import over_rows
from sparsefuse.sparse._codes import Codes, l1_norms
from sparsefuse.transforms._filters import mirror


def mean(values: Sequence[NDArray[Any]] | NDArray[Any]) -> NDArray[Any]:
    total = values[0] + values[1]
    for each in values[2:]:
        total += each
    total /= len(values)
    return total


def max_abs(values: NDArray[Any]) -> NDArray[Any]:
    """Keep, at each position, the value of the largest magnitude."""
    chosen = values[0].copy()
    for rival in values[1:]:
        _keep_larger(chosen.reshape(-1), np.ascontiguousarray(rival).reshape(-1))
    return chosen


def consistent_max(bands: NDArray[np.float32], n_threads: int) -> NDArray[np.float32]:
    """Choose by the largest magnitude in each 3 x 3 window, then by a 3 x 3 vote.

    From Li, Manjunath and Mitra (1995). Borders are mirrored, and a tie goes to the last source.
    """
    fused = np.empty(bands.shape[1:], bands.dtype)

    def choose(rows: slice) -> None:
        _consistent_max(
            bands, rows.start, rows.stop, np.empty((5, bands.shape[2] + 2), bands.dtype), fused
        )

    over_rows(choose, fused.shape, n_threads)
    return fused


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


def take_codes(codes: Codes, winners: NDArray[np.intp]) -> NDArray[Any]:
    """Return, for each signal, the winner's coefficients."""
    return take(codes.coefs, winners.repeat(np.diff(codes.indptr)))


@kernel
def _keep_larger(chosen: NDArray[Any], rival: NDArray[Any]) -> None:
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


@kernel
def _consistent_max(
    bands: NDArray[Any], first: int, stop: int, scratch: NDArray[Any], fused: NDArray[Any]
) -> None:
    """The first three rows of `scratch` hold the winners of the last three rows of the image."""
    use_widest_vectors()
    n_sources, height, width = bands.shape
    columns, best = scratch[3], scratch[4]
    for row in range(first - 1, stop + 1):
        level = mirror(row, height)
        above, below = mirror(level - 1, height), mirror(level + 1, height)
        winners = scratch[(row + 1) % 3]
        best[:] = -1
        for source in range(n_sources):
            top, middle, bottom = bands[source, above], bands[source, level], bands[source, below]
            for x in range(width):
                columns[x + 1] = max(abs(top[x]), abs(middle[x]), abs(bottom[x]))
            _mirror_ends(columns)
            for x in range(width):
                peak, rival, winner = (
                    max(columns[x], columns[x + 1], columns[x + 2]),
                    best[x],
                    winners[x],
                )
                winners[x] = np.float32(source) if peak >= rival else winner
                best[x] = max(peak, rival)
        if row <= first:
            continue
        best[:] = -1
        out, top, middle, bottom = fused[row - 1], scratch[0], scratch[1], scratch[2]
        for source in range(n_sources):
            name, values = np.float32(source), bands[source, row - 1]
            for x in range(width):
                votes = np.float32(top[x] == name) + np.float32(middle[x] == name)
                columns[x + 1] = votes + np.float32(bottom[x] == name)
            _mirror_ends(columns)
            for x in range(width):
                votes, rival = columns[x] + columns[x + 1] + columns[x + 2], best[x]
                value, kept = values[x], out[x]
                out[x] = value if votes >= rival else kept
                best[x] = max(votes, rival)


@inlined
def _mirror_ends(padded: NDArray[Any]) -> None:
    width = len(padded) - 2
    padded[0], padded[width + 1] = padded[mirror(-1, width) + 1], padded[mirror(width, width) + 1]
