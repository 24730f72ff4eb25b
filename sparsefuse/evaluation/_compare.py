"""Running methods over a dataset, and scoring them beside other people's results."""

import contextlib
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._regions import whole, within
from sparsefuse._tasks import Task
from sparsefuse.evaluation._folder import ReportFolder
from sparsefuse.evaluation._report import report_texts
from sparsefuse.evaluation._results import Comparison, Result, SceneResults
from sparsefuse.evaluation._score import Scorer
from sparsefuse.fusion._arrays import fuse
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._render import picture
from sparsefuse.fusion._tiling import fuse_scene
from sparsefuse.image import DataRange, Image, Window
from sparsefuse.image._luma import unit_range
from sparsefuse.io._datasets import SceneFiles, files_by_name, find_scenes, key, name_unmatched
from sparsefuse.io._files import FilePath
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_image, read_one
from sparsefuse.io._sheets import contact_sheet
from sparsefuse.methods._table import MethodLike, describe, name_of
from sparsefuse.metrics._table import resolve
from sparsefuse.workflows._batch import common_task

_logger = logging.getLogger("sparsefuse")

MethodSpecs = Mapping[str, tuple[MethodLike, dict[str, Any]]]


def compare(
    dataset: FilePath | Sequence[FilePath],
    output: FilePath,
    methods: Sequence[MethodLike] | MethodSpecs = (),
    *,
    externals: Mapping[str, FilePath] | None = None,
    metrics: str | Iterable[str] | None = None,
    task: str | None = None,
    exclude: Iterable[str] = (),
    first: str | None = None,
    data_range: DataRange = None,
    align: bool = False,
    n_threads: int | None = None,
    device: str = "cpu",
    overwrite: bool = False,
) -> Comparison:
    """Fuse and score every scene, and write the tables and `index.html` into `output`.

    Parameters
    ----------
    dataset : path or sequence of paths
        A folder in a layout of docs/comparing.md, or one scene's files.
    output : path
        A folder, which must not hold any input.
    methods : sequence of names, functions or `Method`s, or mapping from label to (method, options)
    externals : mapping from label to folder, optional
        Results made elsewhere, each named as its scene.
    exclude : iterable of str
        Scenes to leave out.
    first : str, optional
        Which of two sibling folders is the infrared, CT or PET one.
    overwrite : bool, default=False
        Also replace files that were edited, or that sparsefuse did not write.

    Returns
    -------
    comparison : Comparison
        With `summary()`, `scenes`, and `failures`: what could not be read or fused.
    """
    specs = methods if isinstance(methods, Mapping) else {name_of(x): (x, {}) for x in methods}
    externals = externals or {}
    labels = [*(specs if isinstance(methods, Mapping) else map(name_of, methods)), *externals]
    if not all(labels) or not labels or len({key(label) for label in labels}) < len(labels):
        raise OptionError(
            "give at least one method or external result, with labels that differ by more than case"
        )
    runs = {
        label: Options(*spec, n_threads=n_threads, device=device) for label, spec in specs.items()
    }
    paths = [Path(dataset)] if isinstance(dataset, str | os.PathLike) else list(map(Path, dataset))
    found = find_scenes(paths, first)
    scenes = _without(found.scenes, exclude)
    outside = {
        label: _external(label, Path(each), found.scenes, scenes)
        for label, each in externals.items()
    }
    n_sources = max(len(scene.sources) for scene in scenes)
    names = resolve(metrics, n_sources, any(scene.truth for scene in scenes))
    task = task or common_task(scenes)
    options = Options("average", task=task, align=align, data_range=data_range, n_threads=n_threads)
    if found.unordered and not Task(task).same_sensor:
        choices = " or ".join(f"--first {side}" for side in found.unordered)
        raise OptionError(f"say which side is the infrared, CT or PET one: {choices}")
    inputs = [path for each in scenes for path in (*each.sources, each.truth) if path]
    inputs += [path for files in outside.values() for path in files.values()]
    folder = ReportFolder(Path(output), inputs, overwrite)
    folder.check(scenes, labels)

    run = _Run(Comparison(task, labels, names), folder, runs, outside)
    for files in track(scenes, "Comparing"):
        with run.noting_failure(files.name):
            run.add(files, Scorer.from_files(files.sources, files.truth, options))
    if not run.comparison.scenes:
        raise ValueError("no scene could be scored")
    settings = {
        "dataset": paths,
        "excluded": [each.name for each in found.scenes if each not in scenes],
        "data_range": data_range,
        "threads": n_threads,
        "device": device,
        "align": align,
        "methods": {
            label: {"method": name_of(method)}
            | {name: info.default for name, info in describe(method).options.items()}
            | given
            for label, (method, given) in specs.items()
        },
        "externals": externals,
    }
    folder.finish(report_texts(run.comparison, settings))
    return run.comparison


class _Run:
    """Adds scenes to a comparison, and writes their pictures."""

    def __init__(
        self,
        comparison: Comparison,
        folder: ReportFolder,
        methods: dict[str, Options],
        externals: dict[str, dict[str, Path]],
    ) -> None:
        self.comparison, self.folder = comparison, folder
        self.methods, self.externals = methods, externals

    @contextlib.contextmanager
    def noting_failure(self, subject: str) -> Iterator[None]:
        try:
            yield
        except OptionError:
            raise
        except (ValueError, FileNotFoundError, PermissionError) as error:
            self.comparison.failures.append(f"{subject}: {error}")
            _logger.warning("Failed: %s: %s", subject, error)

    def add(self, files: SceneFiles, scorer: Scorer) -> None:
        scene, name, results, pictures = scorer.scene, files.name, {}, []
        for index, (path, window) in enumerate(zip(files.sources, scorer.windows, strict=True)):
            pixels = scene.layer(index, whole(scene.shape)).pixels
            view = self._view(f"source-{index + 1}", name, pixels, window)
            pictures.append((f"source {index + 1}: {path.name}", view))
        if files.truth:
            truth = read_one(files.truth, Limits())
            view = self._view("truth", name, truth.read().pixels, scorer.result_window(truth))
            pictures.append(("truth", view))
        for label in self.comparison.labels:
            with self.noting_failure(f"{name}, {label}"):
                if label in self.methods:
                    results[label] = self._fuse(label, name, scorer)
                elif found := self.externals[label].get(key(name)):
                    results[label] = self._score(label, name, scorer, read_one(found, Limits()))
        captions = [caption.partition(":")[0] for caption, _ in pictures]
        if len(scene.task.captions) == len(files.sources):
            captions[: len(files.sources)] = scene.task.captions
        shown = [view for _, view in pictures] + [each.picture for each in results.values()]
        panels = (read_image(self.folder.path / each) for each in shown)
        self.folder.save_figure(
            name, contact_sheet(list(zip([*captions, *results], panels, strict=True)))
        )
        self.comparison.scenes.append(SceneResults(name, scene.shape[::-1], pictures, results))

    def _fuse(self, label: str, name: str, scorer: Scorer) -> Result:
        options = self.methods[label]
        options.admit(scorer.scene.images)
        scene = scorer.scene._replace(options=options, method=options.configured_method)
        if not self.comparison.scenes:  # Keeps loading and compiling out of the times.
            corner = within(whole((32, 32)), whole(scene.shape))
            corners = [scene.layer(index, corner).pixels for index in range(len(scene.images))]
            fuse(corners, scene.method, task=scene.task, device=options.device)
        start = time.perf_counter()
        (fused,) = fuse_scene(scene, picture(scene))
        seconds = time.perf_counter() - start
        saved = self.folder.save_result(label, name, fused)
        shown = saved if fused.dtype == np.uint8 else None
        result = self._score(label, name, scorer, fused.replace(name=label), shown)
        return result._replace(seconds=seconds)

    def _score(
        self, label: str, name: str, scorer: Scorer, image: Image, shown: str | None = None
    ) -> Result:
        scores = scorer.score(image, self.comparison.metrics)
        if shown is None:
            pixels, window = image.read().pixels, scorer.result_window(image)
            shown = self._view(f"result-{label}", name, pixels, window)
        return Result(scores, None, shown)

    def _view(self, kind: str, name: str, pixels: NDArray[Any], window: Window) -> str:
        """Save a copy that any browser shows as it was scored."""
        shown = np.rint(unit_range(pixels, window) * 255).astype(np.uint8)
        return self.folder.save_view(kind, name, shown)


def _without(scenes: list[SceneFiles], names: Iterable[str]) -> list[SceneFiles]:
    excluded = {key(name): name for name in names}
    if unknown := excluded.keys() - {key(scene.name) for scene in scenes}:
        raise OptionError(
            f"there is no scene {excluded[min(unknown)]!r} to exclude; one is {scenes[0].name!r}"
        )
    if len(excluded) == len(scenes):
        raise OptionError("every scene is excluded")
    return [scene for scene in scenes if key(scene.name) not in excluded]


def _external(
    label: str, folder: Path, known: list[SceneFiles], scenes: list[SceneFiles]
) -> dict[str, Path]:
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder} for {label}")
    files = files_by_name(folder)
    missing = [scene.name for scene in scenes if key(scene.name) not in files]
    if len(missing) == len(scenes):
        raise ValueError(f"no image in {folder} is named as a scene, such as {missing[0]}.png")
    name_unmatched(files[name] for name in files.keys() - {key(scene.name) for scene in known})
    if missing:
        _logger.warning("%s is not ranked, as it lacks: %s", label, ", ".join(missing))
    return files
