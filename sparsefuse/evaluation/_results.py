"""A comparison's results, and their means and ranks."""

import dataclasses
import math
import statistics
from typing import NamedTuple

from sparsefuse.metrics._table import METRICS


class Result(NamedTuple):
    """One method on one scene."""

    scores: dict[str, float]
    seconds: float | None
    picture: str
    """Relative to the report."""


class SceneResults(NamedTuple):
    name: str
    size: tuple[int, int]
    pictures: list[tuple[str, str]]
    """The captions and paths of the sources and truth."""
    results: dict[str, Result]


class Mean(NamedTuple):
    value: float
    n_scenes: int
    """Those for which the score is defined."""
    rank: int | None
    """1 is best. None for a mean that lacks scenes which others have."""


class SummaryRow(NamedTuple):
    label: str
    n_scenes: int
    means: dict[str, Mean]
    seconds: float | None


@dataclasses.dataclass
class Comparison:
    task: str
    labels: list[str]
    metrics: list[str]
    scenes: list[SceneResults] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)

    def summary(self) -> list[SummaryRow]:
        means = {metric: self._means(metric) for metric in self.metrics}
        rows = []
        for label in self.labels:
            results = [scene.results[label] for scene in self.scenes if label in scene.results]
            times = [result.seconds for result in results if result.seconds is not None]
            own = {metric: means[metric][label] for metric in self.metrics}
            rows.append(
                SummaryRow(label, len(results), own, statistics.fmean(times) if times else None)
            )
        return rows

    def _means(self, metric: str) -> dict[str, Mean]:
        defined: dict[str, list[float]] = {label: [] for label in self.labels}
        n_scored = 0
        for scene in self.scenes:
            values = {label: result.scores[metric] for label, result in scene.results.items()}
            values = {label: value for label, value in values.items() if not math.isnan(value)}
            n_scored += bool(values)
            for label, value in values.items():
                defined[label].append(value)
        means = {label: statistics.fmean(each or [math.nan]) for label, each in defined.items()}
        ranked = [
            label
            for label, values in defined.items()
            if 0 < len(values) == n_scored and all(label in scene.results for scene in self.scenes)
        ]
        order = sorted({means[label] for label in ranked}, reverse=METRICS[metric].higher_is_better)
        return {
            label: Mean(
                mean, len(defined[label]), order.index(mean) + 1 if label in ranked else None
            )
            for label, mean in means.items()
        }
