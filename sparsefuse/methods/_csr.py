"""Fusion with convolutional sparse representation."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sparsefuse._checks import positive, positive_int
from sparsefuse.io._dictionaries import load_filters
from sparsefuse.methods import _rules as rules
from sparsefuse.methods._base import Fusion, Job, Method, Plane, option
from sparsefuse.sparse._atoms import unit_rows
from sparsefuse.sparse._convolutional import (
    checked_filters,
    convolutional_decode,
    convolutional_encode,
)
from sparsefuse.transforms._filters import box_mean
from sparsefuse.transforms._nonsubsampled import frequencies


def _filter_bank(value: Any, name: str) -> NDArray[np.float64]:
    filters = checked_filters(
        load_filters(value) if isinstance(value, str | os.PathLike) else value
    )
    return unit_rows(filters.reshape(len(filters), -1)).reshape(filters.shape)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ConvolutionalSparseRepresentation(Method):
    """Each pixel takes its convolutional code from the locally most active source."""

    paper = "Liu, Chen, Ward and Wang (2016), Image fusion with convolutional sparse representation"
    bytes_per_pixel = 180

    filters: Any = option(None, _filter_bank, "a file or array; else the shipped ones")
    penalty: float = option(0.01, positive, "the weight of the l1 norm, lambda")
    radius: int | None = option(None, positive_int, "of the activity window: 9 for focus, else 3")

    def fuse(self, planes: Sequence[Plane], job: Job) -> Fusion:
        filters = load_filters() if self.filters is None else self.filters
        radius = self.radius or (9 if job.task.chooses else 3)
        bases = [base_layer(plane, job.n_threads) for plane in planes]
        for source, (plane, own_base) in enumerate(zip(planes, bases, strict=True)):
            maps = convolutional_encode(
                plane - own_base, filters, self.penalty, n_threads=job.n_threads
            )
            activity = box_mean(np.asarray(sum(map(np.abs, maps))), radius, job.n_threads)
            if source == 0:
                fused, base, best = maps, own_base.copy(), activity
                continue
            wins = activity >= best
            for kept, rival in (fused, maps), (base, own_base), (best, activity):
                np.copyto(kept, rival, where=wins)
        if not job.task.chooses:
            base = rules.mean(bases)
        return Fusion(base + convolutional_decode(fused, filters))


def base_layer(plane: Plane, n_threads: int) -> Plane:
    """Smooth by Tikhonov regularisation of the gradient, with weight 5."""
    padded = np.pad(plane, 16, "symmetric")
    rows, columns = (2 - 2 * np.cos(each, dtype=np.float32) for each in frequencies(padded.shape))
    spectrum = fft.rfft2(padded, workers=n_threads) / (1 + 5 * np.add.outer(rows, columns))
    return fft.irfft2(spectrum, padded.shape, workers=n_threads)[16:-16, 16:-16]
