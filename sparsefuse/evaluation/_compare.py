"""Running methods over a dataset, and scoring them beside other people's results."""

import contextlib
import logging
import os
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._progress import track
from sparsefuse._regions import whole, within
from sparsefuse.evaluation._report import write_report
from sparsefuse.evaluation._results import Comparison, Result, SceneResults
from sparsefuse.evaluation._score import Scorer
from sparsefuse.io._datasets import Scene, files_by_name, find_scenes, key, name_unmatched
from sparsefuse.io._files import FilePath
from sparsefuse.io._read import read_image
from sparsefuse.io._sheets import contact_sheet
from sparsefuse.io._write import write_image
from sparsefuse.methods._table import describe_methods
from sparsefuse.metrics._table import resolve
from sparsefuse.pipeline._batch import common_task
from sparsefuse.pipeline._colour import unit_range
from sparsefuse.pipeline._layers import whole_layer
from sparsefuse.pipeline._range import DataRange, Window
from sparsefuse.pipeline._recipe import Recipe, recipe_for
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")

MethodSpecs = Mapping[str, tuple[str, dict[str, Any]]]


def compare(
    dataset: FilePath | Sequence[FilePath],
    output: FilePath,
    methods: Sequence[str] | MethodSpecs = (),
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
) -> Comparison:
    """Fuse and score every scene, and write the tables and `index.html` into `output`.

    Parameters
    ----------
    dataset : path or sequence of paths
        A folder in a layout of docs/comparing.md, or one scene's files.
    output : path
        A folder, which must not hold any input.
    methods : sequence of str, or mapping from label to (method, options)
    externals : mapping from label to folder, optional
        Results made elsewhere, each named as its scene.
    exclude : iterable of str
        Scenes to leave out.
    first : str, optional
        Which of two sibling folders is the infrared, CT or PET one.

    Returns
    -------
    comparison : Comparison
        With `summary()`, `scenes`, and `failures`: what could not be read or fused.
    """
    specs = methods if isinstance(methods, Mapping) else {name: (name, {}) for name in methods}
    externals = externals or {}
    labels = [*specs, *externals]
    if not all(labels) or not labels or len({key(label) for label in labels}) < len(labels):
        raise OptionError(
            "give at least one method or external result, with labels that differ by more than case"
        )
    runs = {label: recipe_for(*spec, device=device) for label, spec in specs.items()}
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
    if found.unordered and task != "focus":
        choices = " or ".join(f"--first {side}" for side in found.unordered)
        raise OptionError(f"say which side is the infrared, CT or PET one: {choices}")
    folder = Path(output)
    inputs = [path for scene in scenes for path in scene.sources]
    _require_apart(
        folder, [*inputs, *(path for files in outside.values() for path in files.values())], scenes
    )
    folder.mkdir(parents=True, exist_ok=True)

    run = _Run(Comparison(task, labels, names), folder, runs, outside)
    for scene in track(scenes, "Comparing"):
        with run.noting_failure(scene.name):
            settings: dict[str, Any] = {
                "task": task,
                "align": align,
                "data_range": data_range,
                "n_threads": n_threads,
            }
            run.add(scene, Scorer.from_files(scene.sources, scene.truth, **settings))
    if not run.comparison.scenes:
        raise ValueError("no scene could be scored")
    described = describe_methods()
    write_report(
        folder,
        run.comparison,
        {
            "dataset": paths,
            "excluded": [scene.name for scene in found.scenes if scene not in scenes],
            "data_range": data_range,
            "threads": n_threads,
            "device": device,
            "align": align,
            "methods": {
                label: {"method": name}
                | {option: info.default for option, info in described[name].options.items()}
                | options
                for label, (name, options) in specs.items()
            },
            "externals": externals,
        },
    )
    return run.comparison


class _Run:
    """Adds scenes to a comparison, and writes their pictures."""

    def __init__(
        self,
        comparison: Comparison,
        folder: Path,
        methods: dict[str, Recipe],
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

    def add(self, scene: Scene, scorer: Scorer) -> None:
        sources, results = scorer.sources, {}
        pictures = [
            (
                f"source {index + 1}: {path.name}",
                self._view(f"source-{index + 1}", scene, layer.pixels, window),
            )
            for index, (path, layer, window) in enumerate(
                zip(scene.sources, sources.tile().layers, sources.setup.windows, strict=True)
            )
        ]
        if scene.truth:
            truth = whole_layer(read_image(scene.truth), "truth").pixels
            pictures.append(
                ("truth", self._view("truth", scene, truth, scorer.result_window(truth, "truth")))
            )
        for label in self.comparison.labels:
            with self.noting_failure(f"{scene.name}, {label}"):
                if label in self.methods:
                    results[label] = self._fuse(label, scene, scorer)
                elif path := self.externals[label].get(key(scene.name)):
                    results[label] = self._score(label, scene, scorer, read_image(path), str(path))
        shown = [(caption.partition(":")[0], path) for caption, path in pictures]
        if sources.task == "infrared" and len(scene.sources) == 2:
            shown[:2] = ("infrared", shown[0][1]), ("visible", shown[1][1])
        shown += [(label, result.picture) for label, result in results.items()]
        panels = [(caption, read_image(self.folder / path)) for caption, path in shown]
        self._save(f"figures/{scene.name}.png", contact_sheet(panels))
        height, width = sources.geometry.shape
        self.comparison.scenes.append(SceneResults(scene.name, (width, height), pictures, results))

    def _fuse(self, label: str, scene: Scene, scorer: Scorer) -> Result:
        sources, recipe = scorer.sources, self.methods[label]
        recipe.admit(sources.shapes, None if self.comparison.scenes else sources.names)
        if not self.comparison.scenes:  # Keeps loading and compiling out of the times.
            corner = within(whole((32, 32)), whole(sources.geometry.shape))
            corners = [layer.pixels for layer in sources.tile(corner).layers]
            Sources(corners, task=sources.task).fuse(recipe)
        start = time.perf_counter()
        fused = sources.fuse(recipe)
        seconds = time.perf_counter() - start
        suffix = ".png" if fused.dtype in (np.uint8, np.uint16) else ".tif"
        saved = self._save(f"fused/{_folder_name(label)}/{scene.name}{suffix}", fused)
        picture = saved if fused.dtype == np.uint8 else None
        return self._score(label, scene, scorer, fused, label, picture)._replace(seconds=seconds)

    def _score(
        self,
        label: str,
        scene: Scene,
        scorer: Scorer,
        image: NDArray[Any],
        name: str,
        picture: str | None = None,
    ) -> Result:
        scores = scorer.score(image, name, self.comparison.metrics)
        image = whole_layer(image, name).pixels
        window = scorer.result_window(image, name)
        return Result(
            scores,
            None,
            picture or self._view(f"result-{_folder_name(label)}", scene, image, window),
        )

    def _view(self, kind: str, scene: Scene, image: NDArray[Any], window: Window) -> str:
        """Save a copy that any browser shows as it was scored."""
        shown = np.rint(unit_range(image, window) * 255).astype(np.uint8)
        return self._save(f"views/{kind}/{scene.name}.png", shown)

    def _save(self, relative: str, image: NDArray[Any]) -> str:
        (self.folder / relative).parent.mkdir(parents=True, exist_ok=True)
        write_image(self.folder / relative, image)
        return relative


def _without(scenes: list[Scene], names: Iterable[str]) -> list[Scene]:
    excluded = {key(name): name for name in names}
    if unknown := excluded.keys() - {key(scene.name) for scene in scenes}:
        raise OptionError(
            f"there is no scene {excluded[min(unknown)]!r} to exclude; one is {scenes[0].name!r}"
        )
    if len(excluded) == len(scenes):
        raise OptionError("every scene is excluded")
    return [scene for scene in scenes if key(scene.name) not in excluded]


def _external(label: str, folder: Path, known: list[Scene], scenes: list[Scene]) -> dict[str, Path]:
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


def _require_apart(folder: Path, inputs: list[Path], scenes: list[Scene]) -> None:
    # A run that was cut short has its views, but no record.
    record = folder / "run.json"
    is_recorded = record.is_file() and b'"sparsefuse":' in record.read_bytes()
    if not (is_recorded or (folder / "views" / "source-1").is_dir()):
        tables = "index.html", "run.json", "scores.csv", "summary.md", "summary.tex"
        names = {scene.name for scene in scenes}
        pictures = *folder.glob("figures/*.png"), *folder.glob("fused/*/*")
        for path in *map(folder.joinpath, tables), *(x for x in pictures if x.stem in names):
            if path.exists():
                raise OSError(f"will not replace {path}, which is not from a comparison")
    for path in inputs:
        if path.resolve().is_relative_to(folder.resolve()):
            raise OSError(f"will not write into {folder}: it holds the input {path}")


def _folder_name(label: str) -> str:
    return urllib.parse.quote(label, safe=" +=,()").replace(".", "%2E")
