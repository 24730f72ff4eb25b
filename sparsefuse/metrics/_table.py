"""Every metric, by name."""

import math
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._registry import Registry
from sparsefuse.metrics._base import Request


class Metric(NamedTuple):
    """A quality measure.

    `measure` takes a request, whose `sources` and `fused` are 8-bit grey arrays. It returns the
    score, or a dict with the scores of several metrics that share their work.
    """

    meaning: str
    measure: Callable[[Request], Any] | str
    """A function, or its "module:name"."""
    min_side: int = 1
    higher_is_better: bool = True
    pairs_only: bool = False
    needs_truth: bool = False
    """If so, the truth is the request's one source."""


_OURS = "sparsefuse.metrics"
_METRICS = {
    "en": Metric("entropy", f"{_OURS}._statistics:from_histograms"),
    "sd": Metric("standard deviation", f"{_OURS}._statistics:from_histograms"),
    "sf": Metric("spatial frequency", f"{_OURS}._statistics:from_differences", 2),
    "sf4": Metric("spatial frequency with diagonals", f"{_OURS}._statistics:from_differences", 2),
    "ag": Metric("average gradient", f"{_OURS}._statistics:from_differences", 2),
    "mi": Metric("mutual information", f"{_OURS}._statistics:from_histograms"),
    "q_mi": Metric("normalised mutual information", f"{_OURS}._statistics:from_histograms"),
    "scd": Metric(
        "sum of correlations of differences", f"{_OURS}._statistics:scd", pairs_only=True
    ),
    "qabf": Metric("edge preservation", f"{_OURS}._edges:qabf"),
    "qabf_li": Metric("edge preservation, as DenseFuse scores it", f"{_OURS}._edges:qabf"),
    "nabf": Metric("added edges", f"{_OURS}._edges:nabf", 2, higher_is_better=False),
    "ssim_a": Metric("mean SSIM with the sources", f"{_OURS}._structure:ssim"),
    "ms_ssim": Metric("three-scale MEF-SSIM", f"{_OURS}._structure:ssim", 44),
    "fmi_pixel": Metric("mutual information of edge maps", f"{_OURS}._features:fmi", 3),
    "fmi_w": Metric("mutual information of wavelet features", f"{_OURS}._features:fmi"),
    "fmi_dct": Metric("mutual information of DCT features", f"{_OURS}._features:fmi", 3),
    "viff": Metric("visual information fidelity for fusion", f"{_OURS}._fidelity:fidelity", 41),
    "vifp_sum": Metric("summed pixel-domain VIF", f"{_OURS}._fidelity:fidelity", 41),
    "q_y": Metric("Yang's structural similarity", f"{_OURS}._structure:q_y", 7, pairs_only=True),
    "q_cb": Metric("contrast preservation", f"{_OURS}._perception:perceptual"),
    "q_cv": Metric("perceived loss", f"{_OURS}._perception:perceptual", higher_is_better=False),
    "psnr": Metric("PSNR against the truth, in dB", f"{_OURS}._truth:psnr", needs_truth=True),
    "ssim": Metric("SSIM against the truth", f"{_OURS}._truth:ssim", 7, needs_truth=True),
}
METRICS = Registry("sparsefuse.metrics", dict(_METRICS))

SETS = {
    "default": ["qabf", "nabf", "ms_ssim", "ssim_a", "viff", "mi", "en", "sd"],
    "itfsae": ["sd", "mi", "en", "ag", "sf4"],
    "densefuse": ["en", "qabf_li", "scd", "fmi_w", "fmi_dct", "ssim_a", "ms_ssim"],
    "focus": ["q_mi", "qabf", "q_y", "q_cb", "q_cv"],
    "all": [name for name, metric in _METRICS.items() if not metric.needs_truth],
}


def resolve(metrics: str | Iterable[str] | None, n_sources: int, has_truth: bool) -> list[str]:
    """Expand names and sets into the metrics to compute. A truth adds those that need it."""
    asked = metrics.split(",") if isinstance(metrics, str) else list(metrics or ["default"])
    names = []
    for entry in asked:
        name = (text := str(entry).strip()).lower()
        if name not in SETS and name not in _METRICS:
            name = _checks.one_of(text if text in METRICS else name, [*METRICS, *SETS], "metric")
        names += SETS.get(name, [name])
    if n_sources > 2 and (refused := [name for name in names if METRICS[name].pairs_only]):
        others = ",".join(name for name in names if name not in refused) or "default"
        raise OptionError(
            f"{' and '.join(refused)} can score only two sources, not {n_sources}; ask for {others}"
        )
    against_truth = [name for name, metric in _METRICS.items() if metric.needs_truth]
    if not has_truth and (refused := [name for name in names if METRICS[name].needs_truth]):
        raise OptionError(f"{refused[0]} needs the true image; give it as truth")
    return list(dict.fromkeys(names + against_truth * has_truth))


def measure(
    images: NDArray[np.uint8], truth: NDArray[np.uint8] | None, names: list[str], n_threads: int
) -> dict[str, float]:
    """Score the last of `images` as the fusion of the others. An undefined score is NaN."""
    possible = [
        name
        for name in names
        if min(images.shape[1:]) >= METRICS[name].min_side
        and (truth is not None or not METRICS[name].needs_truth)
    ]
    scores: dict[str, float] = {}
    for name in track(possible, "Scoring"):
        if name not in scores:
            metric = METRICS[name]
            inputs = np.array([truth, images[-1]]) if metric.needs_truth else images
            function = metric.measure
            function = pkgutil.resolve_name(function) if isinstance(function, str) else function
            with np.errstate(all="ignore"):
                found = function(Request(inputs, possible, n_threads))
            scores |= found if isinstance(found, dict) else {name: found}
    return {name: float(scores[name]) if name in possible else math.nan for name in names}
