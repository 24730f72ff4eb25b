"""The one preparation: from sources and options to their task, ranges, reference and alignment."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse._errors import OptionError
from sparsefuse._tasks import Task
from sparsefuse._threads import thread_count
from sparsefuse.fusion._borders import borders_of, may_have_border
from sparsefuse.fusion._detect import detected_task, stated_task
from sparsefuse.fusion._framing import of_unequal_sizes, recorded
from sparsefuse.fusion._levels import EIGHT_BITS, Levels, levels_of, require_overlap
from sparsefuse.fusion._modalities import Scans, is_scan
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._scene import Scene, Source
from sparsefuse.fusion._survey import survey
from sparsefuse.fusion._volumes import are_pictures, placed_volumes
from sparsefuse.image import Image, Window
from sparsefuse.image._image import COUNTS
from sparsefuse.image._profiles import conversions
from sparsefuse.image._range import given_windows
from sparsefuse.methods._overlay import Overlay
from sparsefuse.registration._align import Aligner
from sparsefuse.registration._georeferencing import georeferenced
from sparsefuse.registration._transform import Transform

_logger = logging.getLogger("sparsefuse")


def prepare(images: Sequence[Image], options: Options) -> Scene:
    scene = inspect(images, options)
    if scene.method.infrared_first and not images[0].metadata.thermal_unit:
        _logger.info("Taking %s as the infrared source.", images[0].name)
    for image in images:
        if scene.task.is_thermal and image.metadata.thermal_unit == COUNTS:
            _logger.info("%s has no public calibration; using its counts, not °C.", image.name)
    scene = _placed(scene)
    return scene.updated(conversion=conversions(scene.images, scene.colour_reference))


def inspect(images: Sequence[Image], options: Options) -> Scene:
    """The first half of `prepare`: all but where the sources lie."""
    options.admit(images)
    paths = [each.path for each in images]
    reference, data_range = options.reference_among(paths), options.range_among(paths)
    given, task = given_windows(data_range, len(images)), options.task or stated_task(images)
    surveys: Sequence[Any] = [None] * len(images)
    method, scans = options.configured_method, None
    has_scans = task in (None, Task.MEDICAL) and any(map(is_scan, images))
    if isinstance(method, Overlay) and not has_scans:
        _require_scalar(images[0])
        task = task or Task.INFRARED
    if (
        task
        and not (data_range is not None or options.window or has_scans)
        and all(map(_is_plain, images))
    ):
        task, levels = Task(task), [Levels(EIGHT_BITS, False, EIGHT_BITS)] * len(images)
    else:
        surveys = survey(images, Runner.of(images, options.n_threads, None))
        task = Task(task or detected_task(images, surveys, bool(options.align or options.rig)))
        scans = Scans.of(images, surveys, options) if has_scans else None
        if options.window:
            given = _with_ct_window(given, scans.ct() if scans else 0, images, *options.window)
        levels = levels_of(surveys, task, scans.windows(given) if scans else given)
        for at, image in enumerate(images):
            if isinstance(given, Window) or given[at]:
                require_overlap(surveys[at], levels[at], image)
    if reference is None:
        reference = scans.reference() if scans else _default_reference(images, task)
    scene = Scene(images, list(map(Source, levels)), options, method, task, reference)
    if scans:
        scene = scene._replace(
            method=scans.method(options, scene.windows), mapped=scans.coloured or 0
        )
    if surveys[0] and (task.same_sensor or task.is_thermal) and not scene.outer_shape:
        scene = scene.updated(border=borders_of(images, surveys, scene.windows, task))
    return scene.showing(images, surveys)


def _with_ct_window(
    given: Window | list[Window | None],
    at: int,
    images: Sequence[Image],
    level: float,
    width: float,
) -> list[Window | None]:
    if isinstance(given, Window):
        raise OptionError("name the source of each range, as in --range FILE=LOW:HIGH")
    if not 0 < width < math.inf:
        raise OptionError(f"a window's width must be positive, got {width:g}")
    if images[at].metadata.modality is None:
        _logger.info("Taking %s as the CT source.", images[at].name)
    return [*given[:at], Window(level - width / 2, level + width / 2), *given[at + 1 :]]


def _require_scalar(image: Image) -> None:
    if image.has_colour:
        (seen,) = survey([image], Runner.of([image], 1, None))
        if seen.chroma() > 0.01 * float(np.ptp(seen.values())):
            raise OptionError(
                f"{image.name} is already in colour, so has no values to read; overlay takes a "
                "radiometric file or a grey thermal image first"
            )


def _is_plain(image: Image) -> bool:
    """Whether its range and gaps are known without a pass over it."""
    if image.dtype != np.uint8 or image.may_have_gaps:
        return False
    return bool(image.outer_axes) or not may_have_border(image)


def aligner(scene: Scene) -> Aligner:
    slices = [each.at((0,) * len(each.outer_axes)) for each in scene.images]
    task, n_threads = scene.task, thread_count(scene.options.n_threads)
    return Aligner(
        slices, scene.windows, scene.reference, task.same_sensor, n_threads, task.is_thermal
    )


def require_same_size(images: Sequence[Image], advice: str) -> None:
    for image in images:
        if image.shape != images[0].shape:
            sizes = (f"{x.name} is {x.shape[1]}x{x.shape[0]}" for x in (images[0], image))
            raise ValueError(f"sizes differ: {', but '.join(sizes)}; {advice}")


def _default_reference(images: Sequence[Image], task: Task) -> int:
    """The first of a stack. Otherwise the photograph or MRI, which by custom comes last."""
    if any(each.affine is not None for each in images):
        return len(images) - 1
    ranks = [(math.prod(x.shape), x.has_colour and task.is_thermal) for x in images]
    return 0 if task.same_sensor else max(range(len(ranks)), key=lambda at: (ranks[at], at))


def _placed(scene: Scene) -> Scene:
    images, options = scene.images, scene.options
    if any(each.affine is not None for each in images):
        scene = placed_volumes(scene)
    for axis in "TZC":
        lengths = {x.outer_shape[x.axes.index(axis)] for x in scene.images if axis in x.axes}
        if len(lengths - {1}) > 1:
            kind = "channels" if axis == "C" else "time points or slices"
            raise ValueError(f"the sources have different numbers of {kind}: {sorted(lengths)}")
    if (
        not are_pictures(images, options)
        or (transform := options.rig or _found_transform(scene)) is None
    ):
        return scene
    reference = transform.reference if options.reference is None else scene.reference
    matrices = transform.needed([each.shape[::-1] for each in images], reference)
    return scene._replace(reference=reference).updated(matrix=matrices)


def _found_transform(scene: Scene) -> Transform | None:
    images, align = scene.images, scene.options.align
    if start := recorded(images, scene.reference):
        return start if align is False else aligner(scene).refined(start)
    if align:
        return aligner(scene).transform()
    if transform := georeferenced(images, scene.reference):
        return transform
    if not scene.task.same_sensor:
        are_alike = len({each.shape for each in images}) == 1
        return None if are_alike else of_unequal_sizes(aligner(scene), may_search=align is None)
    require_same_size(images, "use --align or --transform")
    return (
        aligner(scene).transform_if_needed() if align is None and not images[0].is_section else None
    )
