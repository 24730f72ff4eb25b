"""Random coding problems, over shapes, dtypes, scales and degenerate dictionaries."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Problem(NamedTuple):
    signals: np.ndarray
    atoms: np.ndarray
    mask: np.ndarray | None

    @property
    def rounding(self):
        """Relative to a signal's largest correlation. Near twins cost half of the digits."""
        return 1e-4 if self.signals.dtype == np.float32 else 1e-7

    def residuals(self, codes):
        residuals = self.signals - codes.toarray().astype(float) @ self.atoms.astype(float)
        return residuals if self.mask is None else residuals * self.mask


def spoiled(atoms, kind, rng):
    some = rng.integers(len(atoms), size=(3, len(atoms) // 3))
    if kind == "repeated":
        atoms[some[0]] = atoms[some[1]] * rng.choice([-1, 1], (len(some[0]), 1))
    elif kind == "nearly repeated":
        atoms[some[0]] = atoms[some[1]] + 10 ** rng.uniform(-10, -2) * atoms[some[0]]
    elif kind == "dependent":
        atoms[some[0]] = (atoms[some[1]] + atoms[some[2]]) / 2
    elif kind == "coherent":
        atoms = 0.1 * atoms + atoms[0]
    elif kind == "uneven":
        atoms *= 10 ** rng.uniform(-2, 0, (len(atoms), 1)) * (rng.random((len(atoms), 1)) > 0.1)
    elif kind == "whole numbers":
        atoms = np.sign(np.rint(atoms))
    return atoms


KINDS = "plain", "repeated", "nearly repeated", "dependent", "coherent", "uneven", "whole numbers"


@st.composite
def problems(draw, kinds=KINDS, masks=(False, True)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_signals, n_features, n_atoms = (draw(st.integers(1, x)) for x in (30, 70, 140))
    kind, dtype = draw(st.sampled_from(kinds)), draw(st.sampled_from(["f4", "f8"]))
    atoms = spoiled(rng.standard_normal((n_atoms, n_features)), kind, rng)
    signals = rng.standard_normal((n_signals, n_features))
    if kind == "whole numbers":  # These tie.
        signals = np.rint(signals)
    scales = [draw(st.sampled_from([1, 1, 1e-12, 3e9])) for _ in range(2)]
    mask = rng.random(signals.shape) < 0.6 if draw(st.sampled_from(masks)) else None
    return Problem((scales[0] * signals).astype(dtype), (scales[1] * atoms).astype(dtype), mask)
