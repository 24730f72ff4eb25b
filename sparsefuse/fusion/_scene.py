"""The one preparation: from sources and options to their task, ranges, reference and alignment."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._errors import OptionError
from sparsefuse._regions import Region
from sparsefuse._tasks import Task
from sparsefuse._threads import thread_count
from sparsefuse.fusion._detect import detected_task
from sparsefuse.fusion._gaps import continuation, fill_from
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import Survey, survey
from sparsefuse.image import Image, Layer, Window, full_window
from sparsefuse.image._range import given_windows, require_overlap, source_windows
from sparsefuse.methods._base import Job, Method
from sparsefuse.registration._align import Aligner
from sparsefuse.registration._resample import region_read, volume_onto, warped
from sparsefuse.registration._similarity import Matrix

_logger = logging.getLogger("sparsefuse")


class Scene(NamedTuple):
    """Sources, with all that a tile needs to know to be fused like any other."""

    images: Sequence[Image]
    options: Options
    method: Method
    task: Task
    windows: Sequence[Window]
    reference: int
    matrices: Sequence[Matrix | None]
    """From the reference's grid to each source that does not already lie on it."""
    has_gaps: Sequence[bool] = ()
    continuations: Sequence[NDArray[Any] | None] = ()
    """For a pair of different kinds: small pictures that carry each source on into its gaps."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.images[self.reference].shape

    @property
    def outer_shape(self) -> tuple[int, ...]:
        shapes = {each.outer_shape for each in self.images}
        return np.broadcast_shapes(*shapes) if any(shapes) else ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images[self.reference].dtype

    @property
    def has_colour(self) -> bool:
        return self.options.colours is not None or any(x.has_colour for x in self.images)

    @property
    def is_incomplete(self) -> list[bool]:
        """Whether each source may lack data somewhere on the grid."""
        return [x or y is not None for x, y in zip(self.has_gaps, self.matrices, strict=True)]

    def job(self, n_threads: int = 1) -> Job:
        follows_weights = self.task.same_sensor and any(x.has_colour for x in self.images)
        return Job(self.task, n_threads, follows_weights, self.options.device, self.shape)

    def layer(self, index: int, region: Region, n_threads: int = 1, goes_on: bool = False) -> Layer:
        """Read a source onto a region of the grid. If it `goes_on`, its gaps are continued."""
        image, matrix = self.images[index], self.matrices[index]
        layer = image.read(read := region_read(image, matrix, region))
        if goes_on and layer.opacity is not None:
            fill_from(self.continuations[index], layer, read, image.shape)
        return layer if matrix is None else warped(layer, matrix, (read, region), n_threads)

    def showing(self, images: Sequence[Image], surveys: Sequence[Survey | None]) -> "Scene":
        """Return the scene with other pictures from the same sources, such as the next frames."""
        has_gaps = [each is not None and each.overview.opacity is not None for each in surveys]
        is_unlike_pair = len(images) == 2 and not self.task.same_sensor
        continuations = [
            continuation(each.overview) if each and not image.outer_axes else None
            for image, each in zip(images, surveys, strict=True)
            if is_unlike_pair
        ]
        return self._replace(images=images, has_gaps=has_gaps, continuations=continuations)

    def at(self, index: tuple[int, ...]) -> "Scene":
        """Return one slice. A source that lacks an outer axis serves all along it."""
        images = [
            x.at(tuple(map(int.__mod__, index[len(index) - len(x.outer_shape) :], x.outer_shape)))
            for x in self.images
        ]
        surveys = [survey([x], Runner(1))[0] if x.may_have_gaps else None for x in images]
        return self.showing(images, surveys) if index else self


def prepare(images: Sequence[Image], options: Options) -> Scene:
    scene = inspect(images, options)
    if scene.method.infrared_first:
        _logger.info("Taking %s as the infrared source.", images[0].name)
    return _placed(scene)


def inspect(images: Sequence[Image], options: Options) -> Scene:
    """The first half of `prepare`: all but where the sources lie."""
    options.admit(images)
    paths = [each.path for each in images]
    reference = options.reference_among(paths)
    given = given_windows(options.range_among(paths), [each.dtype for each in images])
    are_volumes = any(each.affine is not None for each in images)
    task = Task(options.task) if options.task else Task.MEDICAL if are_volumes else None
    surveys: Sequence[Any] = [None] * len(images)
    if task and not any(given) and all(x.dtype == np.uint8 and not x.may_have_gaps for x in images):
        windows = [full_window(images[0].dtype)] * len(images)
    else:
        surveys = survey(images, Runner.of(images, options.n_threads, None))
        values = [each.values() for each in surveys]
        require_overlap(values, given, [each.name for each in images])
        if task is None or task.same_sensor:
            windows = source_windows(values, given, same_sensor=True)
            task = task or detected_task([each.overview for each in surveys], windows)
        if not task.same_sensor:
            windows = source_windows(values, given, same_sensor=False)
    if reference is None:
        reference = len(images) - 1 if are_volumes else _default_reference(images, task)
    method, matrices = options.configured_method, [None] * len(images)
    return Scene(images, options, method, task, windows, reference, matrices).showing(
        images, surveys
    )


def aligner(scene: Scene) -> Aligner:
    slices = [each.at((0,) * len(each.outer_axes)) for each in scene.images]
    n_threads = thread_count(scene.options.n_threads)
    return Aligner(slices, scene.windows, scene.reference, scene.task.same_sensor, n_threads)


def require_same_size(images: Sequence[Image], advice: str) -> None:
    for image in images:
        if image.shape != images[0].shape:
            sizes = (f"{x.name} is {x.shape[1]}x{x.shape[0]}" for x in (images[0], image))
            raise ValueError(f"sizes differ: {', but '.join(sizes)}; {advice}")


def _default_reference(images: Sequence[Image], task: Task) -> int:
    """The first of a stack. Otherwise the photograph or MRI, which by custom comes last."""
    ranks = [(math.prod(x.shape), x.has_colour and task.has_photograph) for x in images]
    return 0 if task.same_sensor else max(range(len(ranks)), key=lambda at: (ranks[at], at))


def _placed(scene: Scene) -> Scene:
    images, options = scene.images, scene.options
    if any(each.affine is not None for each in images):
        scene = scene._replace(images=_volumes_on_one_grid(scene))
    for axis in "TZC":
        lengths = {x.outer_shape[x.axes.index(axis)] for x in scene.images if axis in x.axes}
        if len(lengths - {1}) > 1:
            kind = "channels" if axis == "C" else "time points or slices"
            raise ValueError(f"the sources have different numbers of {kind}: {sorted(lengths)}")
    transform = aligner(scene).transform() if options.align else options.rig
    if transform is None:
        require_same_size(scene.images, "use --align or --transform")
        if options.align is None and scene.task.same_sensor and images[0].affine is None:
            transform = aligner(scene).transform_if_needed()
    if transform is None:
        return scene
    reference = transform.reference if options.reference is None else scene.reference
    matrices = transform.needed([each.shape[::-1] for each in images], reference)
    return scene._replace(reference=reference, matrices=matrices)


def _volumes_on_one_grid(scene: Scene) -> list[Image]:
    images, options, grid = scene.images, scene.options, scene.images[scene.reference]
    if strays := [each.name for each in images if each.affine is None]:
        raise ValueError(f"{strays[0]} is neither NIfTI nor DICOM, so has no place in a volume")
    if options.align or options.rig:
        raise OptionError("volumes are matched by their geometry; alignment is for images")
    first, last = (each.metadata.modality for each in (images[0], images[-1]))
    if options.colormap and first not in ("PT", "NM", None) and last in ("PT", "NM"):
        raise OptionError(f"the colour map goes on the first source; give {images[-1].name} first")
    if len({each.metadata.frame_of_reference for each in images} - {None, ""}) > 1:
        _logger.warning("The series have different frames of reference, so may need registering.")
    return [volume_onto(each, grid) for each in images]
