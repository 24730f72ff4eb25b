"""Signals to learn from, read a part at a time so that memory does not grow with their number."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from sparsefuse import _checks
from sparsefuse.sparse._signals import Signals

MIN_SAMPLE = 2**16
"""A learner that holds its signals keeps all of this many, and more if it has many atoms."""


class Stored:
    """An array, a memory map or a sparse array: any row can be read at any time."""

    def __init__(self, signals: Any) -> None:
        self._rows, _, is_single = _checked(signals)
        shape = self._rows.shape[is_single:]
        if is_single or 0 in shape:
            raise ValueError(
                f"signals must have shape (n_signals, n_features), and not be empty; got {shape}"
            )
        (self.n_signals, self.n_features), self.dtype = shape, _checks.float_dtype(self._rows)

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[NDArray[Any]]:
        """Yield samples without end."""
        while True:
            yield self.sample(size, rng)

    def sample(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        """Return that many at random, or all if there are no more."""
        rows = self._rows
        if size < self.n_signals:
            # One from each of equal stretches: `rng.choice` may list all the rows to avoid repeats.
            edges = rng.integers(self.n_signals) + np.arange(size + 1) * self.n_signals // size
            rows = rows[rng.integers(edges[:-1], edges[1:]) % self.n_signals]
        return _dense(rows, self.dtype)


class Streamed:
    """Batches of any sizes, which are read once and in order."""

    n_signals = math.inf

    def __init__(self, batches: Iterable[Any]) -> None:
        rest = (rows for each in batches if (rows := _checked(each).rows).shape[0])
        if (first := next(rest, None)) is None or not first.shape[1]:
            raise ValueError("signals must not be empty; an iterator can be read only once")
        self.n_features, self.dtype = first.shape[1], _checks.float_dtype(first)
        self._parts = itertools.chain(iter([first]), rest)

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[NDArray[Any]]:
        """Yield the signals, cut anew into batches of this size."""
        batch, count = np.empty((size, self.n_features), self.dtype), 0
        for rows in self._parts:
            if rows.shape[1] != self.n_features:
                raise ValueError(
                    f"each batch must have shape (n_signals, {self.n_features}), as the first "
                    f"has; got {rows.shape}{transpose_hint(rows.shape, self.n_features)}"
                )
            start = 0
            while start < rows.shape[0]:
                piece = _dense(rows[start : start + size - count], self.dtype)
                batch[count : count + len(piece)] = piece
                start, count = start + len(piece), count + len(piece)
                if count == size:
                    yield batch
                    batch, count = np.empty_like(batch), 0
        if count:
            yield batch[:count]

    def sample(self, size: int, rng: np.random.Generator) -> NDArray[Any]:
        """Read to the end, and keep each signal with the same chance (reservoir sampling)."""
        batches = self.batches(size, rng)
        kept, n_seen = next(batches), size
        for batch in batches:
            places = rng.integers(n_seen + 1 + np.arange(len(batch)))
            kept[places[places < size]] = batch[places < size]
            n_seen += len(batch)
        return kept


def training_set(signals: Any) -> Stored | Streamed:
    if isinstance(signals, Stored | Streamed):
        return signals
    return Streamed(signals) if is_stream(signals) else Stored(signals)


def is_stream(signals: Any) -> bool:
    is_array = isinstance(signals, Sequence) or hasattr(signals, "shape")
    return isinstance(signals, Iterable) and not is_array


def refuse_mask(array: Any, name: str) -> None:
    if any(map(np.ma.is_masked, array if isinstance(array, Sequence) else [array])):
        raise ValueError(f"{name} must have no masked values; fill them, or drop their rows")


def transpose_hint(shape: tuple[int, ...], n_features: int) -> str:
    return ". Atoms and signals are rows, so try the transpose" * (shape[0] == n_features)


def _checked(signals: Any) -> Signals:
    refuse_mask(signals, "signals to learn from")
    if isinstance(signals, Sequence) and signals and np.ndim(signals[0]) == 2:
        raise ValueError(
            "signals must have shape (n_signals, n_features); for a list of batches, pass "
            "iter(batches)"
        )
    return Signals.of(signals)


def _dense(rows: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    rows = np.asarray(rows.toarray() if issparse(rows) else rows, dtype)
    _checks.require_finite(rows, "signals")
    return rows
