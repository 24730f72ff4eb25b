"""OMP on CUDA: one warp a signal, with the steps and stopping rules of `sparse._pursuit`.

There is no int16 screen. Every value that decides a branch is the same in all threads of the warp.
Loops that the warp shares out are 32-bit `while` loops: as ranges they take twice the registers.
"""

import functools
import math
from typing import Any

import numba
import numpy as np
from numpy import int32

from sparsefuse.sparse._layout import DEPENDENCE, ROUNDING
from sparsefuse.sparse.cuda._platform import (
    ROUNDS,
    WARP,
    cuda,
    device_function,
    exchange,
    kernel,
    warp_max,
    warp_sum,
)

ATOMS_AT_ONCE = 4 * WARP
NOT_FINITE = -1
"""The count of a signal that holds NaN or infinity."""


def scratch_size(n_sources: int, n_features: int, n_atoms: int, limit: int) -> int:
    return n_sources * (n_features + n_atoms + 2 * limit + 2) + 2 * limit + limit * (limit + 1) // 2


@functools.cache
def pursuit_kernel(dtype: str, in_shared_memory: bool) -> Any:
    """Return the kernel for a precision. Scratch too large for shared memory lies in `spill`."""
    real: Any = np.dtype(dtype).type
    element = numba.from_dtype(np.dtype(dtype))
    rounding, dependence = (real(each * np.finfo(real).eps) for each in (ROUNDING, DEPENDENCE))
    tiny, zero, one = real(np.finfo(real).tiny), real(0), real(1)

    def pursue(
        signals: Any,
        rows: Any,
        columns: Any,
        gram: Any,
        max_error: Any,
        spill: Any,
        counts: Any,
        indices: Any,
        out: Any,
    ) -> None:
        """Fill `counts`, `indices` (n_signals, limit) and `out` (n_sources, n_signals, limit)."""
        n_sources, n_signals, n_features = signals.shape
        limit, thread = indices.shape[1], cuda.threadIdx.x
        work = cuda.shared.array(0, element) if in_shared_memory else spill[cuda.blockIdx.x]
        targets, work = work[: n_sources * n_features], work[n_sources * n_features :]
        correlations, work = work[: n_sources * len(rows)], work[n_sources * len(rows) :]
        coefs, work = work[: n_sources * limit], work[n_sources * limit :]
        banked, work = work[: n_sources * limit], work[n_sources * limit :]
        energies, steps, work = work[:n_sources], work[n_sources:], work[2 * n_sources :]
        overlaps, alongs, factor = work[:limit], work[limit:], work[2 * limit :]

        for signal in range(cuda.blockIdx.x, n_signals, cuda.gridDim.x):
            support, peak = indices[signal], tiny
            for source in range(n_sources):
                feature = cuda.threadIdx.x
                while feature < int32(n_features):
                    peak = max(peak, abs(signals[source, signal, feature]))
                    feature = int32(feature + WARP)
            unit = real(math.ldexp(one, math.frexp(warp_max(peak))[1] - 1))
            for source in range(n_sources):
                feature = cuda.threadIdx.x
                while feature < int32(n_features):
                    targets[source * n_features + feature] = signals[source, signal, feature] / unit
                    feature = int32(feature + WARP)
            at = cuda.threadIdx.x
            while at < int32(len(coefs)):
                coefs[at] = banked[at] = zero
                at = int32(at + WARP)
            base, total = _measure(targets, energies, zero)
            goal = real((max_error / unit) * (max_error / unit))
            floor = real(math.sqrt(total)) * rounding
            noise, trace, count, is_fresh = floor * floor, zero, 0, True

            while total < math.inf and count < limit:
                if is_fresh:
                    if base <= max(goal, noise):
                        break
                    _correlate(targets, n_sources, columns, correlations, zero)
                n_pending = 0 if is_fresh else count
                atom, score = _best_atom(
                    correlations, n_sources, gram, support, n_pending, coefs, zero
                )
                _find_overlaps(atom, support, count, rows, gram, overlaps, zero)
                distance, growth = _orthogonalise(count, overlaps, alongs, factor, one)
                if score <= floor or distance <= growth * dependence:
                    break

                inverse = one / real(math.sqrt(distance))
                trace += growth * inverse * inverse
                _project(
                    atom, count, inverse, correlations, overlaps, factor, coefs, energies, steps
                )
                if thread == 0:
                    support[count] = atom
                cuda.syncthreads()
                count += 1

                strongest = zero
                for source in range(n_sources):
                    strongest = max(strongest, energies[source])
                doubt = base * (trace + real(4)) * rounding
                if count == limit or strongest + doubt <= goal:
                    break
                is_fresh = len(gram) == 0 or strongest - doubt <= max(goal, base / real(1024))
                if is_fresh:
                    size = base + _rebase(
                        targets, n_sources, rows, support, count, coefs, banked, zero
                    )
                    noise += size * trace * rounding * rounding
                    base = _measure(targets, energies, zero)[0]

            if thread == 0:
                counts[signal] = count if total < math.inf else NOT_FINITE
            for source in range(n_sources):
                slot = cuda.threadIdx.x
                while slot < int32(count):
                    at = source * limit + slot
                    out[source, signal, slot] = (banked[at] + coefs[at]) * unit
                    slot = int32(slot + WARP)
            cuda.syncthreads()

    return (kernel if in_shared_memory else cuda.jit)(pursue)  # The other needs more registers.


@device_function
def _measure(targets: Any, energies: Any, zero: Any) -> tuple[Any, Any]:
    """Store each source's energy; return their largest and their sum."""
    n_features, strongest, total = len(targets) // len(energies), zero, zero
    cuda.syncthreads()
    for source in range(len(energies)):
        energy = zero
        feature = cuda.threadIdx.x
        while feature < int32(n_features):
            value = targets[source * n_features + feature]
            energy += value * value
            feature = int32(feature + WARP)
        energy = warp_sum(energy)
        strongest, total = max(strongest, energy), total + energy
        if cuda.threadIdx.x == 0:
            energies[source] = energy
    cuda.syncthreads()
    return strongest, total


@device_function
def _correlate(targets: Any, n_sources: int, columns: Any, correlations: Any, zero: Any) -> None:
    n_features, n_atoms = columns.shape
    for source in range(n_sources):
        atom = cuda.threadIdx.x
        while atom < int32(n_atoms):
            sum0 = sum1 = sum2 = sum3 = zero
            for feature in range(n_features):
                value = targets[source * n_features + feature]
                sum0 += value * columns[feature, atom]
                sum1 += value * columns[feature, atom + WARP]
                sum2 += value * columns[feature, atom + 2 * WARP]
                sum3 += value * columns[feature, atom + 3 * WARP]
            at = source * n_atoms + atom
            correlations[at], correlations[at + WARP] = sum0, sum1
            correlations[at + 2 * WARP], correlations[at + 3 * WARP] = sum2, sum3
            atom = int32(atom + ATOMS_AT_ONCE)
    cuda.syncthreads()


@device_function
def _best_atom(
    correlations: Any,
    n_sources: int,
    gram: Any,
    support: Any,
    n_pending: int,
    coefs: Any,
    zero: Any,
) -> tuple[Any, Any]:
    """Return the atom of the largest summed correlation with the residuals, the first of a tie."""
    n_atoms, limit = gram.shape[1], len(support)
    best_atom, best_score = int32(0), zero
    atom = cuda.threadIdx.x
    while atom < int32(n_atoms):
        score0 = score1 = score2 = score3 = zero
        for source in range(n_sources):
            at = source * n_atoms + atom
            sum0, sum1 = correlations[at], correlations[at + WARP]
            sum2, sum3 = correlations[at + 2 * WARP], correlations[at + 3 * WARP]
            for slot in range(n_pending):
                coef, overlaps = coefs[source * limit + slot], gram[support[slot]]
                sum0, sum1 = sum0 - coef * overlaps[atom], sum1 - coef * overlaps[atom + WARP]
                sum2 -= coef * overlaps[atom + 2 * WARP]
                sum3 -= coef * overlaps[atom + 3 * WARP]
            score0, score1 = score0 + abs(sum0), score1 + abs(sum1)
            score2, score3 = score2 + abs(sum2), score3 + abs(sum3)
        for offset, score in (0, score0), (1, score1), (2, score2), (3, score3):
            if score > best_score:
                best_atom, best_score = int32(atom + offset * WARP), score
        atom = int32(atom + ATOMS_AT_ONCE)
    for turn in range(ROUNDS):
        rival, score = exchange(best_atom, 1 << turn), exchange(best_score, 1 << turn)
        if score > best_score or (score == best_score and rival < best_atom):
            best_atom, best_score = rival, score
    return best_atom, best_score


@device_function
def _find_overlaps(
    atom: int, support: Any, count: int, rows: Any, gram: Any, overlaps: Any, zero: Any
) -> None:
    slot = cuda.threadIdx.x
    while slot < int32(count):
        if len(gram):
            overlaps[slot] = gram[support[slot], atom]
        else:
            overlaps[slot] = _dot(rows[support[slot]], rows[atom], zero)
        slot = int32(slot + WARP)
    cuda.syncthreads()


@device_function
def _orthogonalise(
    count: int, overlaps: Any, alongs: Any, factor: Any, one: Any
) -> tuple[Any, Any]:
    """Add a row to the factor; return the atom's squared distance from the span, and the row's."""
    explained = growth = zero = one - one
    slot = cuda.threadIdx.x
    while slot < int32(count):
        along = _dot(overlaps[: slot + 1], factor[slot * (slot + 1) // 2 :], zero)
        alongs[slot] = along
        explained += along * along
        slot = int32(slot + WARP)
    cuda.syncthreads()
    other = cuda.threadIdx.x
    while other < int32(count + 1):
        value = one if other == count else zero
        for slot in range(other, count):
            value -= alongs[slot] * factor[slot * (slot + 1) // 2 + other]
        factor[count * (count + 1) // 2 + other] = value
        growth += value * value
        other = int32(other + WARP)
    cuda.syncthreads()
    return one - warp_sum(explained), warp_sum(growth)


@device_function
def _project(
    atom: int,
    count: int,
    inverse: Any,
    correlations: Any,
    overlaps: Any,
    factor: Any,
    coefs: Any,
    energies: Any,
    steps: Any,
) -> None:
    n_sources = len(energies)
    n_atoms, limit = len(correlations) // n_sources, len(overlaps)
    source = cuda.threadIdx.x
    while source < int32(n_sources):
        pending = _dot(overlaps[:count], coefs[source * limit :], inverse - inverse)
        step = (correlations[source * n_atoms + atom] - pending) * inverse
        steps[source] = step
        energies[source] -= step * step
        source = int32(source + WARP)
    cuda.syncthreads()
    slot = cuda.threadIdx.x
    while slot < int32(count + 1):
        at = count * (count + 1) // 2 + slot
        factor[at] *= inverse
        for source in range(n_sources):
            coefs[source * limit + slot] += steps[source] * factor[at]
        slot = int32(slot + WARP)


@device_function
def _rebase(
    targets: Any,
    n_sources: int,
    rows: Any,
    support: Any,
    count: int,
    coefs: Any,
    banked: Any,
    zero: Any,
) -> Any:
    """Replace the targets by their residuals, bank the coefficients, and return those's energy."""
    n_features, energy = rows.shape[1], zero
    for source in range(n_sources):
        feature = cuda.threadIdx.x
        while feature < int32(n_features):
            value = targets[source * n_features + feature]
            for slot in range(count):
                value -= coefs[source * len(support) + slot] * rows[support[slot], feature]
            targets[source * n_features + feature] = value
            feature = int32(feature + WARP)
    cuda.syncthreads()
    at = cuda.threadIdx.x
    while at < int32(len(coefs)):
        energy += coefs[at] * coefs[at]
        banked[at] += coefs[at]
        coefs[at] = zero
        at = int32(at + WARP)
    return warp_sum(energy)


@device_function
def _dot(left: Any, right: Any, total: Any) -> Any:
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def fill_gram(rows: Any, columns: Any, gram: Any) -> None:
    for row in range(cuda.blockIdx.x, len(gram), cuda.gridDim.x):
        atom = cuda.threadIdx.x
        while atom < int32(len(gram)):
            gram[row, atom] = _dot(rows[row], columns[:, atom], gram[row, atom])
            atom = int32(atom + WARP)
