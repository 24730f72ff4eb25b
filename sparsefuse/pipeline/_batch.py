"""Fusing many scenes, in a way that can be interrupted and run again."""

import contextlib
import hashlib
import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from sparsefuse._progress import hide_progress, track
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.io._datasets import Scene, files_by_name, find_stacks, pair_files
from sparsefuse.io._files import write_text
from sparsefuse.io._read import read_image
from sparsefuse.io._write import image_format
from sparsefuse.methods._table import create_method
from sparsefuse.pipeline._files import fuse_files
from sparsefuse.pipeline._fuse import detect_task, with_auto_options

_logger = logging.getLogger("sparsefuse")
_N_SCENES_FOR_TASK = 9
_RECEIPTS = ".sparsefuse"


def fuse_batch(
    folders: Sequence[Path],
    output: Path,
    method: str,
    method_options: dict[str, Any],
    *,
    suffix: str,
    n_threads: int | None,
    **settings: Any,
) -> Counter[str]:
    """Count the scenes fused, up to date and failed. `settings` go to `fuse_files`.

    Each output gets a receipt, written after it, that names its inputs, settings and itself.
    """
    suffix = "." + suffix.lstrip(".")
    image_format(output / f"result{suffix}")
    create_method(
        method, with_auto_options(method_options, settings["denoise"], None), settings["device"]
    )
    scenes = _scenes(folders)
    if output.resolve() in {path.resolve().parent for scene in scenes for path in scene.sources}:
        raise OSError(f"will not write into {output}: it holds inputs")
    settings["task"] = settings["task"] or common_task(scenes)
    (output / _RECEIPTS).mkdir(parents=True, exist_ok=True)
    named = (
        value
        for value in (*method_options.values(), settings["transform"])
        if isinstance(value, str | Path)
    )
    recipe = repr(
        [
            metadata.version("sparsefuse"),
            method,
            sorted(method_options.items()),
            sorted(settings.items()),
            _states(map(Path, named)),
        ]
    )
    workers = min(thread_count(n_threads), len(scenes))

    def fuse_scene(scene: Scene) -> str:
        result = output / f"{scene.name}{suffix}"
        receipt, inputs = output / _RECEIPTS / result.name, _states(scene.sources)

        def signature() -> str:
            return hashlib.sha256(repr([recipe, inputs, _states([result])]).encode()).hexdigest()

        if receipt.exists() and receipt.read_text() == signature():
            return "up to date"
        try:
            with hide_progress():
                fuse_files(
                    scene.sources,
                    result,
                    method,
                    method_options,
                    new_map=None,
                    given_map=None,
                    n_threads=thread_count(n_threads) // workers,
                    **settings,
                )
            write_text(receipt, signature())
        except (ValueError, OSError) as error:
            _logger.warning("Failed: %s: %s", scene.name, error)
            return "failed"
        return "fused"

    return Counter(track(map_blocks(fuse_scene, scenes, workers), "Fusing", len(scenes)))


def common_task(scenes: Sequence[Scene]) -> str:
    """A dataset has one task: the commonest among a few of its scenes."""
    tasks = []
    for scene in scenes[:: -(-len(scenes) // _N_SCENES_FOR_TASK)]:
        with contextlib.suppress(ValueError, OSError):  # The run itself reports these.
            tasks.append(detect_task(map(read_image, scene.sources[:3])))
    task = statistics.mode(tasks or ["focus"])
    _logger.info("Task: %s (detected; set another with --task).", task)
    return task


def _scenes(folders: Sequence[Path]) -> list[Scene]:
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
    if len(folders) > 1:
        if not (scenes := pair_files([files_by_name(folder) for folder in folders])):
            raise ValueError(f"no image in {folders[0]} has a namesake in the other folders")
        return scenes
    return find_stacks(folders[0])


def _states(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    return [
        (path.name, (info := path.stat()).st_size, info.st_mtime_ns)
        for path in paths
        if path.exists()
    ]
