"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010)."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._progress import track
from sparsefuse._threads import spans
from sparsefuse.sparse._codes import Codes, add_atoms
from sparsefuse.sparse._lasso import DEFAULT_PENALTY, lasso_coder
from sparsefuse.sparse._plain import PlainCoder
from sparsefuse.sparse.learning._ksvd import first_atoms, rarely_used, replace_atoms
from sparsefuse.sparse.learning._surrogate import Surrogate
from sparsefuse.sparse.learning._training_set import Stored, training_set

_DEFAULT_N_STEPS = 500
_SIGNALS_PER_BLOCK = 256
_SIGNALS_PER_REVIEW = 32  # For each atom, between looks for those that are going to waste


class OnlineLearner:
    """All that is kept from one batch to the next, so that `train` can be called again."""

    def __init__(self) -> None:
        self._n_seen = self._n_reviewed = 0

    def train(
        self,
        signals: Any,
        n_atoms: int,
        rng: np.random.Generator,
        n_threads: int,
        *,
        init: NDArray[Any] | None = None,
        callback: Callable[[float], object] | None = None,
        n_steps: int | None = None,
        batch_size: int | None = None,
        penalty: float | None = None,
        max_error: float | None = None,
        ridge: float = 0.0,
        positive: bool = False,
        positive_atoms: bool = False,
        forgetting: float = 5.0,
    ) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return the atoms, and each batch's mean objective before it was learned from."""
        signals = training_set(signals)
        if n_steps is not None:
            _checks.positive_int(n_steps, "n_steps")
        elif isinstance(signals, Stored):
            n_steps = _DEFAULT_N_STEPS
        if batch_size is None:
            batch_size = max(512, 4 * n_atoms)
        if penalty is None and max_error is None:
            penalty = DEFAULT_PENALTY
        _checks.non_negative(forgetting, "forgetting")
        _checks.boolean(positive_atoms, "positive_atoms")
        if self._n_seen and init is not None:
            self._surrogate.replace(init)

        losses, settings = [], (penalty, max_error, ridge, positive)
        batches = signals.batches(_checks.positive_int(batch_size, "batch_size"), rng)
        with ThreadPoolExecutor(n_threads - 1) if n_threads > 1 else nullcontext() as pool:
            for batch in track(itertools.islice(batches, n_steps), "Training", n_steps):
                if not self._n_seen:
                    self._start(batch, n_atoms, init, positive_atoms, rng)
                coder = lasso_coder(self._atoms, self._atoms.dtype, len(batch), *settings)
                codes = _coded(batch, coder, pool)
                self._forget(len(batch), signals.n_signals, forgetting)
                error = self._learn_from(batch, codes, positive_atoms)
                losses.append(_loss(codes, error, penalty, ridge))
                if callback:
                    callback(losses[-1])
        return self._atoms.copy(), np.array(losses)

    @property
    def _atoms(self) -> NDArray[Any]:
        return self._surrogate.atoms[: len(self._uses), : self._n_features]

    def _start(
        self,
        batch: NDArray[Any],
        n_atoms: int,
        init: NDArray[Any] | None,
        is_positive: bool,
        rng: np.random.Generator,
    ) -> None:
        self._unit = float(np.abs(batch).max()) or 1.0  # In these units, no square overflows.
        starts = rng.permutation(batch) / self._unit if init is None else init
        self._surrogate = Surrogate.at(first_atoms(starts, n_atoms, is_positive, rng))
        self._uses, self._n_features = np.zeros(n_atoms, np.int64), batch.shape[1]

    def _forget(self, n_new: int, n_signals: float, forgetting: float) -> None:
        """Early codes were found in poor atoms, so the nth signal weighs n ** forgetting.

        Nor is there any use in remembering more signals than there are.
        """
        kept = (self._n_seen / (self._n_seen + n_new)) ** forgetting
        self._surrogate.fade(min(kept, 1 - n_new / n_signals))

    def _learn_from(self, batch: NDArray[Any], codes: Codes, is_positive: bool) -> float:
        """Update the atoms, and return the energy of the batch's residuals before that."""
        surrogate, n_atoms = self._surrogate, len(self._uses)
        signals = np.zeros((len(batch), surrogate.atoms.shape[1]), surrogate.atoms.dtype)
        np.divide(batch, self._unit, out=signals[:, : self._n_features])
        codes = codes._replace(coefs=codes.coefs / self._unit)
        residuals = signals.copy()
        add_atoms(residuals, codes, -codes.coefs[0], surrogate.atoms)
        errors = np.einsum("ij,ij->i", residuals, residuals)

        surrogate.add(signals, codes)
        surrogate.refit(is_positive)
        self._n_seen += len(batch)
        self._uses += np.bincount(codes.indices, minlength=n_atoms)

        if self._n_seen - self._n_reviewed >= _SIGNALS_PER_REVIEW * n_atoms:
            atoms = surrogate.atoms[:n_atoms].copy()
            candidates = signals.clip(0) if is_positive else signals
            replace_atoms(atoms, rarely_used(self._uses), candidates, errors)
            surrogate.replace(atoms)
            self._uses[:], self._n_reviewed = 0, self._n_seen
        return float(errors.sum()) * self._unit * self._unit


def _coded(batch: NDArray[Any], coder: PlainCoder, pool: ThreadPoolExecutor | None) -> Codes:
    """A step is too short to wait for a thread to wake, so this one takes what none has begun."""
    blocks = [batch[np.newaxis, at] for at in spans(len(batch), _SIGNALS_PER_BLOCK)]
    begun = {x: pool.submit(coder.counted, blocks[x]) for x in range(len(blocks) - 1) if pool}
    ours = {
        x: coder.counted(blocks[x])
        for x in reversed(range(len(blocks)))
        if x not in begun or begun[x].cancel()
    }
    parts = [(ours.get(x) or begun[x].result())[0] for x in range(len(blocks))]
    indptrs, indices, coefs = zip(*parts, strict=True)
    counts = np.concatenate([np.diff(each) for each in indptrs])
    indptr = np.cumulative_sum(counts, dtype=np.int32, include_initial=True)
    return Codes(indptr, np.concatenate(indices), np.concatenate(coefs, axis=1))


def _loss(codes: Codes, error: float, penalty: float | None, ridge: float) -> float:
    """Return a signal's mean share of what the lasso minimises."""
    coefs = codes.coefs.astype(np.float64)
    loss = np.abs(coefs).sum()
    if penalty is not None:
        loss = error / 2 + penalty * loss + ridge / 2 * np.square(coefs).sum()
    return float(loss) / (len(codes.indptr) - 1)
