"""Fusing many scenes, here or on a cluster, in a way that can be interrupted and run again."""

import hashlib
import importlib
import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparsefuse._errors import OptionError
from sparsefuse._extras import require
from sparsefuse._progress import hide_progress, track
from sparsefuse._tasks import Task
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.fusion._detect import UnsureError
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import inspect, prepare
from sparsefuse.io._datasets import (
    SceneFiles,
    find_pairs,
    find_stacks,
    find_studies,
    name_unmatched,
)
from sparsefuse.io._files import DiskFullError, remove_drafts, writing
from sparsefuse.io._folders import dicom_files
from sparsefuse.io._format import Limits, format_to_write, suffix_of
from sparsefuse.io._images import is_readable, read_sources
from sparsefuse.io._receipts import provenance
from sparsefuse.io._scratch import Scratch
from sparsefuse.methods._overlay import Overlay
from sparsefuse.workflows._fuse import announce_task, write_fused
from sparsefuse.workflows._outputs import Outputs
from sparsefuse.workflows._pairing import require_true_pairs
from sparsefuse.workflows._ranges import with_shared_range
from sparsefuse.workflows._sources import files_read, read_positions

_logger = logging.getLogger("sparsefuse")
_N_SCENES_FOR_TASK = 9
_CONNECT_SECONDS = 10


class _Batch(NamedTuple):
    output: Path
    suffix: str | None
    options: Options
    overwrite: bool
    description: str
    given_task: str | None

    def result_of(self, files: SceneFiles) -> Path:
        """By default a microscope's file gives TIFF, as nothing else holds all that it says."""
        suffix = ".nii.gz" if self.options.series else ".png"
        if files.is_stack_file:
            suffix = ".tif" if suffix_of(files.sources[0]) in ("tif", "tiff") else ".ome.tif"
        return self.output / f"{files.name}{self.suffix or suffix}"

    def fuse(self, files: SceneFiles) -> tuple[str, str | None]:
        """Return the outcome, and any note."""
        result, scratch = self.result_of(files), Scratch(self.output)
        try:
            facts = self.description, _states(files.sources)
            origin = hashlib.sha256(repr(facts).encode()).hexdigest()
            outputs = Outputs([*files.sources, *self.options.files], self.overwrite)
            known = None if self.overwrite else provenance(result)
            if known and known.is_unchanged and origin in known.origins:
                return "up to date", None
            # One that cannot be read may only be cut off, which shows once it is made again.
            if not known or known.is_unchanged or is_readable(result, self.options.max_pixels):
                if known and origin in known.origins:
                    return "up to date", f"{result} has changed since it was fused, and is kept."
                outputs.check(result, "move it away")
            with hide_progress():
                axes = format_to_write(result).outer_axes
                as_given = self.options.replace(task=self.given_task)
                positions = read_positions(files.sources, as_given, scratch, axes)
                outputs.protect(files_read(positions))
                options = as_given if files.is_radiometric or as_given.series else self.options
                scenes = [prepare(each, options) for each in positions]
                write_fused(scenes, outputs, result, scratch, origin)
        except DiskFullError:
            raise
        except (ValueError, OSError, MemoryError) as error:
            return "failed", f"Failed: {files.name}: {str(error) or 'there is not enough memory'}"
        return "fused", None


def fuse_batch(
    folders: Sequence[Path],
    output: Path,
    options: Options,
    suffix: str | None,
    scheduler: str | None,
    overwrite: bool,
    trust_names: bool = False,
    shares_range: bool = False,
) -> Counter[str]:
    """Count the scenes fused, up to date and failed."""
    format_to_write(Path(f"NAME{suffix or '.png'}"))
    if shares_range and options.data_range is not None:
        raise OptionError("give either --range or --shared-range, not both")
    if scheduler:  # Workers have working folders of their own.
        require("distributed", "dask")
        folders, output = [folder.absolute() for folder in folders], output.absolute()
    if options.series and len(folders) > 1:
        raise OptionError("with --series, give one folder that holds a folder for each study")
    find = find_studies if options.series else find_stacks
    scenes = find_pairs(folders) if len(folders) > 1 else find(folders[0])
    if output.resolve() in {path.resolve().parent for each in scenes for path in each.sources}:
        raise OSError(f"will not write into {output}: it holds inputs")
    if len(folders) > 1:  # A wrong name would fail every scene.
        options.reference_among(scenes[0].sources), options.range_among(scenes[0].sources)
    if len(folders) > 1 and not trust_names:
        require_true_pairs(scenes, options)
    if shares_range:
        if len(folders) == 1 and not any(each.is_radiometric for each in scenes):
            raise OptionError("--shared-range is for pairs or radiometric files, not for stacks")
        if len(folders) == 1:
            name_unmatched(x.sources[0].parent for x in scenes if len(x.sources) > 1)
            scenes = [each for each in scenes if len(each.sources) == 1]
        options = with_shared_range(scenes, options)
    n_threads = thread_count(options.n_threads)
    is_overlay = isinstance(options.configured_method, Overlay)
    n_workers, given_task = min(n_threads, len(scenes)), options.task
    task = options.task
    if not (task or options.series):  # Scans say what they are.
        task = Task.INFRARED.value if is_overlay else common_task(scenes)
    options = _anchored(options).replace(
        task=task,
        n_threads=(options.n_threads or 1) if scheduler else n_threads // n_workers,
    )
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
    batch = _Batch(output, suffix, options, overwrite, _described(options), given_task)
    counts = Counter[str]()
    if n_workers > 1:  # SciPy's packages can deadlock if two threads race to import this one.
        importlib.import_module("scipy.linalg")
    here = map_blocks(batch.fuse, scenes, n_workers)
    outcomes = _on_cluster(scheduler, batch, scenes) if scheduler else here
    for outcome, note in track(outcomes, "Fusing", len(scenes)):
        counts[outcome] += 1
        if note:
            _logger.warning("%s", note)
    remove_drafts(output, (batch.result_of(each).name for each in scenes))
    return counts


def _on_cluster(address: str, batch: _Batch, scenes: Sequence[SceneFiles]) -> Iterator[Any]:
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
        names = {future.key: each.name for future, each in zip(futures, scenes, strict=True)}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                yield (
                    "failed",
                    f"Failed: {names[future.key]}: its workers ran out of memory or died",
                )


def common_task(scenes: Sequence[SceneFiles]) -> str:
    """A dataset has one task: the commonest among a few of its scenes."""
    tasks, unsure = [], None
    # Radiometric files say what they are, so have no vote among stacks.
    if not (scenes := [each for each in scenes if not each.is_radiometric]):
        return Task.INFRARED.value
    for files in track(scenes[:: -(-len(scenes) // _N_SCENES_FOR_TASK)], "Looking"):
        if files.is_stack_file:
            tasks.append(Task.FOCUS)
            continue
        try:
            images = [read_sources(x, Limits(None, Scratch()))[0] for x in files.sources[:5]]
            tasks.append(inspect(images, Options("average")).task)
        except (ValueError, OSError) as error:  # The run itself reports a bad file.
            unsure = error if isinstance(error, UnsureError) else unsure
    if unsure and not tasks:
        raise unsure
    announce_task(task := statistics.mode(tasks or [Task.FOCUS]).value)
    return task


def _anchored(options: Options) -> Options:
    """Return the same, for a process in another working folder."""

    def absolute(key: Any) -> Any:
        return str(Path(key).absolute()) if isinstance(key, str) and Path(key).is_dir() else key

    if isinstance(ranges := options.data_range, Mapping):
        ranges = {absolute(key): window for key, window in ranges.items()}
    return options.replace(reference=absolute(options.reference), data_range=ranges)


def _described(options: Options) -> str:
    """All the settings that a result depends on. Receipts hold its hash, so its form is fixed."""
    given: Any = options.data_range or []
    windows = given if isinstance(given, list) else [given]
    ranges = list(given.items()) if isinstance(given, Mapping) else [(None, x) for x in windows]
    names = "align", "colormap", "denoise", "device", "tile_size", "transform"
    return (
        f"['0.2.0', {options.method!r}, {sorted(options.method_options.items())}, "
        f"{[(name, getattr(options, name)) for name in names]}, "
        f"Reading(task={options.task!r}, reference={options.reference!r}, ranges={ranges}, "
        f"max_pixels={options.max_pixels}, n_threads=None), {_states(options.files)}]"
        + " with location" * options.keep_location
        + " cropped" * options.crop
        + f" of series {list(options.series)}" * bool(options.series)
        + f" in the window {options.window}" * bool(options.window)
    )


def _states(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """A copy can keep a file's size and modification time, but not its change time."""
    files = (x for path in paths for x in (dicom_files(path, True) if path.is_dir() else [path]))
    infos = ((path.name, path.stat()) for path in files if path.exists())
    return [(name, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for name, x in infos]
