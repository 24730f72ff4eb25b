"""Obeying a decision map that someone has painted on."""

from typing import Any

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse.methods._base import Composite, Job
from sparsefuse.methods.focus._stack import Stack
from sparsefuse.transforms._filters import box_mean

REACH = 64
"""A stroke is seen only where it changed the map. It is taken to go on this far in its own grey."""


def require_map(indices: Any, n_frames: int, shape: tuple[int, int]) -> None:
    if indices.shape != shape:
        raise ValueError(f"decision_map must have the sources' shape, {shape}, not {indices.shape}")
    if not set(np.unique(indices).tolist()) <= set(range(n_frames)):
        raise OptionError(f"decision_map must hold whole numbers from 0 to {n_frames - 1}")


def retouch(fused: Composite, given: Any, stack: Stack, job: Job) -> None:
    """Copy a frame wherever it was painted in."""
    from scipy.ndimage import label

    assert fused.indices is not None
    is_changed = given != fused.indices
    for index in np.unique(given[is_changed]).astype(int).tolist():
        is_chosen = given == index
        regions, is_painted = label(is_chosen, np.ones((3, 3)))[0], is_chosen & is_changed
        is_copied = np.isin(regions, regions[is_painted])
        is_copied &= box_mean(np.float32(1) * is_painted, REACH) > 0
        planes, cover = stack.read(index, job, is_matched=False)
        channels = planes[-stack.n_channels :]
        np.copyto(
            fused.channels,
            channels,
            where=is_copied if cover is None else is_copied & (cover > 0.5),
        )
        fused.indices[is_chosen] = index
