"""Fusing many scenes, here or on a cluster, in a way that can be interrupted and run again."""

import contextlib
import hashlib
import logging
import os
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from sparsefuse._extras import require
from sparsefuse._progress import hide_progress, track
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.io._datasets import Scene, files_by_name, find_stacks, pair_files
from sparsefuse.io._files import DiskFullError, check_output, remove_drafts, writing
from sparsefuse.io._folders import RECORDS
from sparsefuse.io._rasters import Scratch
from sparsefuse.io._read import read_picture
from sparsefuse.io._write import image_suffix
from sparsefuse.pipeline._files import announce_task, read_sources, write_fused
from sparsefuse.pipeline._orders import Order, Reading
from sparsefuse.pipeline._recipe import Recipe
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")
_N_SCENES_FOR_TASK = 9
_CONNECT_SECONDS = 10


class _Outcome(NamedTuple):
    kind: str
    note: str | None = None


class _Batch(NamedTuple):
    output: Path
    suffix: str
    recipe: Recipe
    reading: Reading
    description: str
    """Of all the settings that a result depends on."""

    def fuse(self, scene: Scene) -> _Outcome:
        """A receipt claims the result's name, then gets a line each for its making and itself."""
        result = self.output / f"{scene.name}{self.suffix}"
        receipt = self.output / RECORDS / result.name
        try:
            making = _digest(self.description, _states(scene.sources))
            if result.exists() and (outcome := self._reason_to_keep(result, receipt, making)):
                return outcome
            check_output(result, scene.sources)
            with hide_progress():
                sources, kept = read_sources(scene.sources, self.output, self.reading, self.recipe)
                with writing(receipt):
                    receipt.write_bytes(b"")
                write_fused(result, sources, self.recipe, kept, self.reading.max_pixels)
            with writing(receipt):
                receipt.write_text(f"{making}\n{_digest(_states([result]))}\n{_content(result)}")
        except DiskFullError:
            raise
        except (ValueError, OSError, MemoryError) as error:
            cause = str(error) or "there is not enough memory"
            return _Outcome("failed", f"Failed: {scene.name}: {cause}")
        finally:
            if not os.path.exists(result) and os.path.exists(receipt):
                receipt.unlink()
        return _Outcome("fused")

    def _reason_to_keep(self, result: Path, receipt: Path, making: str) -> _Outcome | None:
        if not receipt.exists():
            raise OSError(f"will not replace {result}, which is not from a batch; move it away")
        if len(lines := receipt.read_text().split()) < 3:
            return None
        made, state, content = lines
        if state == _digest(_states([result])) or content == _content(result):
            return _Outcome("up to date") if made == making else None
        if not self._is_whole(result):
            return None
        note = f"{result} has changed since it was fused, and is kept; delete it to fuse it again"
        if made != making:
            raise OSError(note)
        return _Outcome("up to date", f"{note}.")

    def _is_whole(self, result: Path) -> bool:
        try:
            for frame in read_picture(result, self.reading.max_pixels, Scratch(self.output)).frames:
                frame[tuple(slice(side - 1, side) for side in frame.shape[:2])]
        except ValueError:
            return False
        return True


def fuse_batch(
    folders: Sequence[Path], output: Path, order: Order, suffix: str, scheduler: str | None
) -> Counter[str]:
    """Count the scenes fused, up to date and failed."""
    suffix, recipe, reading = image_suffix(suffix), order.recipe(), order.reading.anchored()
    if scheduler:  # Workers have working folders of their own.
        require("distributed", "dask")
        folders, output = [folder.absolute() for folder in folders], output.absolute()
    scenes = _scenes(folders)
    if output.resolve() in {path.resolve().parent for scene in scenes for path in scene.sources}:
        raise OSError(f"will not write into {output}: it holds inputs")
    if len(folders) > 1:
        reading.settings(scenes[0].sources)  # A wrong name would fail every scene.
    reading = reading._replace(task=reading.task or common_task(scenes))
    with writing(output):
        (output / RECORDS).mkdir(parents=True, exist_ok=True)
    facts: list[object] = [
        metadata.version("sparsefuse"),
        order.method,
        sorted(order.method_options.items()),
    ]
    facts += [
        sorted(order.settings.items()),
        reading._replace(n_threads=None),
        _states(order.files()),
    ]
    n_workers = min(thread_count(reading.n_threads), len(scenes))
    each = (reading.n_threads or 1) if scheduler else thread_count(reading.n_threads) // n_workers
    batch = _Batch(output, suffix, recipe, reading._replace(n_threads=each), repr(facts))

    counts: Counter[str] = Counter()
    outcomes = (
        _on_cluster(scheduler, batch, scenes)
        if scheduler
        else map_blocks(batch.fuse, scenes, n_workers)
    )
    for kind, note in track(outcomes, "Fusing", len(scenes)):
        counts[kind] += 1
        if note:
            _logger.warning("%s", note)
    remove_drafts(output, (f"{scene.name}{suffix}" for scene in scenes))
    return counts


def _on_cluster(address: str, batch: _Batch, scenes: Sequence[Scene]) -> Iterator[_Outcome]:
    from dask import delayed
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            _logger.warning("The scheduler has no workers; waiting for one.")
        # As a task, rather than scattered, so that it is made again if its worker dies.
        shared = client.compute(delayed(batch, traverse=False))
        futures = client.map(_Batch.fuse, [shared] * len(scenes), scenes, pure=False)
        names = {future.key: scene.name for future, scene in zip(futures, scenes, strict=True)}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                cause = "its workers kept dying; give them more memory"
                yield _Outcome("failed", f"Failed: {names[future.key]}: {cause}")


def common_task(scenes: Sequence[Scene]) -> str:
    """A dataset has one task: the commonest among a few of its scenes."""
    tasks = []
    for scene in track(scenes[:: -(-len(scenes) // _N_SCENES_FOR_TASK)], "Looking"):
        with contextlib.suppress(ValueError, OSError):  # The run itself reports these.
            scratch = Scratch()
            pictures = (read_picture(path, None, scratch) for path in scene.sources[:3])
            tasks.append(Sources([picture.frames[0] for picture in pictures]).task)
    announce_task(task := statistics.mode(tasks or ["focus"]))
    return task


def _scenes(folders: Sequence[Path]) -> list[Scene]:
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
    if len(folders) > 1:
        if not (scenes := pair_files([files_by_name(folder) for folder in folders])):
            raise ValueError(
                "the folders share no file names, and their numbers neither match nor take turns; "
                "check for a missing file, or name them alike"
            )
        return scenes
    return find_stacks(folders[0])


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _states(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """A copy can keep a file's size and modification time, but not its change time."""
    return [
        (path.name, (info := path.stat()).st_size, info.st_mtime_ns, info.st_ctime_ns)
        for path in paths
        if path.exists()
    ]
