"""One range for a whole batch, so that a colour means the same in every picture."""

import logging
from collections.abc import Sequence

from sparsefuse._errors import OptionError
from sparsefuse._progress import hide_progress, track
from sparsefuse._tasks import Task
from sparsefuse._threads import map_blocks, thread_count
from sparsefuse.fusion._levels import levels_of
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import survey
from sparsefuse.image import Window
from sparsefuse.image._image import CELSIUS
from sparsefuse.io._datasets import SceneFiles
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_sources
from sparsefuse.io._scratch import Scratch

_logger = logging.getLogger("sparsefuse")


def with_shared_range(scenes: Sequence[SceneFiles], options: Options) -> Options:
    """Give the first sources the range that holds each one's own."""

    def own_range(files: SceneFiles) -> tuple[Window, bool] | None:
        try:
            with hide_progress():
                limits = Limits(options.max_pixels, Scratch())
                image, *others = read_sources(files.sources[0], limits)
                (seen,) = survey([image], Runner(1))
        except ValueError, OSError:  # The run itself reports a bad file.
            return None
        if files.is_radiometric and not others:  # And one without a photograph
            return None
        (levels,) = levels_of([seen], Task.INFRARED, [None])
        return levels.window, image.metadata.thermal_unit == CELSIUS

    ranges = track(
        map_blocks(own_range, scenes, thread_count(options.n_threads)), "Measuring", len(scenes)
    )
    found = {x.sources[0]: own for x, own in zip(scenes, ranges, strict=True) if own}
    if not found:
        return options
    examples = {is_celsius: path for path, (_, is_celsius) in found.items()}
    if len(examples) > 1:
        raise OptionError(
            f"{examples[True]} is in °C, but {examples[False]} is not, so they cannot share a "
            "range; give each kind a folder of its own"
        )
    lows, highs = zip(*(window for window, _ in found.values()), strict=True)
    low, high = min(lows), max(highs)
    _logger.info("Range for all: %.6g:%.6g%s.", low, high, f" {CELSIUS}" * (True in examples))
    others = [None] * max(len(scenes[0].sources) - 1, 1)
    return options.replace(data_range=[(low, high), *others])
