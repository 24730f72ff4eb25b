"""Scoring a fused image."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._progress import track
from sparsefuse._regions import Grid, Region
from sparsefuse._tasks import Task
from sparsefuse._threads import thread_count
from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._detect import UnsureError
from sparsefuse.fusion._gaps import seen_by_any
from sparsefuse.fusion._levels import (
    EIGHT_BITS,
    SIXTEEN_BITS,
    UNIT,
    Levels,
    levels_of,
    output_window,
)
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._prepare import prepare, require_same_size
from sparsefuse.fusion._runner import Runner
from sparsefuse.fusion._survey import survey
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import DataRange, Image, Window, as_image
from sparsefuse.image._luma import luma
from sparsefuse.image._range import given_windows
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one, with_outer_axes
from sparsefuse.io._scratch import Scratch
from sparsefuse.metrics._table import measure, resolve


def score(
    sources: Iterable[ArrayLike],
    fused: ArrayLike,
    metrics: str | Iterable[str] | None = None,
    *,
    truth: ArrayLike | None = None,
    data_range: DataRange = None,
    task: str | None = None,
    n_threads: int | None = None,
) -> dict[str, float]:
    """Measure how well `fused` merges `sources`, on 8-bit luma as the field's programs do.

    Parameters
    ----------
    sources : sequence of array_like of shape (H, W) or (H, W, 3)
    fused : array_like of shape (H, W) or (H, W, 3)
    metrics : str or sequence of str, optional
        Keys of `METRICS`, or the sets "default", "itfsae", "densefuse", "focus" and "all".
    truth : array_like, optional
        The ideal result. It adds "psnr" and "ssim".
    data_range : float, (float, float) or list, optional
        As in `fuse`, but one range leaves 8-bit images alone. Needed for floats outside 0 to 1.
    task : {"focus", "infrared", "medical"}, optional
        Decides whether deep sources share a window; detected by default.

    Returns
    -------
    scores : dict of str to float
        NaN where a metric is undefined for these images.

    Examples
    --------
    >>> image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> score([image, image], image, ["en", "mi", "scd"])
    {'en': 8.0, 'mi': 16.0, 'scd': nan}
    """
    options = Options("average", task=task, data_range=data_range, align=False, n_threads=n_threads)
    images = [with_outer_axes(each, "") for each in as_images(list(sources))]
    names = resolve(metrics, len(images), truth is not None)
    ideal = None if truth is None else as_image(truth, "truth")
    return _scores(images, as_image(fused, "fused"), ideal, options, names)


def score_files(
    paths: Sequence[Path], fused: Path, truth: Path | None, metrics: str | None, **settings: Any
) -> dict[str, float]:
    names, limits = resolve(metrics, len(paths), truth is not None), Limits(None, Scratch())
    *images, result = (read_one(path, limits) for path in (*paths, fused))
    ideal = read_one(truth, limits) if truth else None
    return _scores(images, result, ideal, Options("average", align=False, **settings), names)


def _scores(
    images: list[Image], fused: Image, truth: Image | None, options: Options, names: list[str]
) -> dict[str, float]:
    # Had raw data been stretched for fusing, the result would not be as dark as its sources.
    if options.data_range is None and all(map(_is_dark_16_bit, [fused, *images])):
        options = options.replace(data_range=SIXTEEN_BITS.high)
    try:
        scorer = Scorer(images, truth, options)
    except UnsureError:  # Each source then has its own scale, which is all that the task decides.
        scorer = Scorer(images, truth, options.replace(task=Task.MEDICAL))
    return scorer.score(fused, names)


class Scorer:
    """One scene's sources and truth as grey levels, against which any result can be scored."""

    def __init__(self, images: Sequence[Image], truth: Image | None, options: Options) -> None:
        given = given_windows(options.data_range, len(images))  # type: ignore[arg-type]
        self._given = given if isinstance(given, Window) else None
        if self._given and all(each.dtype == np.uint8 for each in images):
            options = options.replace(data_range=None)
        self.scene = scene = prepare(images, options)
        self.n_threads = thread_count(options.n_threads)
        # The field's programs see borders and noise as they are.
        seen = scene.updated(
            levels=[
                _as_shown(x.levels, y, options.data_range is not None)
                for x, y in zip(scene.sources, images, strict=True)
            ],
            border=[None] * len(images),
            has_defects=[False] * len(images),
            significance=[1] * len(images),
        )
        self.windows, self._levels = (
            seen.windows,
            np.empty((len(images) + 1, *scene.shape), np.uint8),
        )
        for band in _bands(scene.shape):
            self._levels[:-1, *band] = list(
                map(_rounded, Tile(seen, band, band, self.n_threads).planes)
            )
        self._truth = None if truth is None else self._fill(np.empty_like(self._levels[0]), truth)

    @classmethod
    def from_files(cls, paths: Sequence[Path], truth: Path | None, options: Options) -> Scorer:
        images = [read_one(path, Limits()) for path in paths]
        return cls(images, read_one(truth, Limits()) if truth else None, options)

    def score(self, fused: Image, metrics: list[str]) -> dict[str, float]:
        self._fill(self._levels[-1], fused)
        return measure(self._levels, self._truth, metrics, self.n_threads)

    def result_window(self, image: Image) -> Window:
        """Return the range that `fuse` would have given a result of this dtype."""
        if image.dtype == np.uint8:
            return EIGHT_BITS
        if self._given and image.dtype.kind == "f":
            return self._given
        (seen,), scene = survey([image], Runner(1)), self.scene
        values, levels = seen.values(), [Levels(each) for each in self.windows]
        # Sources on different scales give a result that fills its dtype, and so fits neither.
        shared = output_window(image.dtype, scene.dtype, levels, scene.reference)
        for window in self._given, shared if image.dtype == scene.dtype else None:
            if window not in (None, UNIT) and np.mean(values == values.clip(*window)) > 0.5:
                return window
        return _as_shown(levels_of([seen], Task.FOCUS, [None])[0], image).window

    def _fill(self, levels: NDArray[np.uint8], result: Image) -> NDArray[np.uint8]:
        scene = self.scene
        require_same_size([scene.images[scene.reference], result], "score it on its sources' grid")
        window = self.result_window(result)
        for band in _bands(scene.shape):
            pixels, opacity = result.read(band)
            if opacity is not None and not result.has_alpha:
                seen = seen_by_any(scene.layer(index, band) for index in range(len(scene.images)))
                if np.any((opacity == 0) & (seen > 0)):
                    raise ValueError(
                        f"found NaN or infinity in {result.name}, where a source has data"
                    )
            levels[band] = _rounded(luma(pixels, window))
        return levels


def _as_shown(levels: Levels, image: Image, is_given: bool = False) -> Levels:
    """Scores depend on contrast, so no picture is stretched; and floats have no other scale."""
    if image.dtype.kind == "f" and levels.picture != UNIT and (levels.is_measured or not is_given):
        raise ValueError(
            f"{image.name} holds floats from {levels.window.low:.6g} to {levels.window.high:.6g}, "
            "not 0 to 1; say which value is white with data_range (--data-range)"
        )
    is_widened = levels.is_measured and 0 <= levels.window.low < levels.window.high <= 255
    return levels._replace(window=levels.picture or (EIGHT_BITS if is_widened else levels.window))


def _is_dark_16_bit(image: Image) -> bool:
    if image.dtype != np.uint16:
        return False
    (levels,) = levels_of(survey([image], Runner(1)), Task.FOCUS, [None])
    return levels.is_measured and levels.picture == SIXTEEN_BITS


def _bands(shape: tuple[int, int]) -> Iterable[Region]:
    return track(Grid.regular(shape, (max(2**19 // shape[1], 256), shape[1])).regions(), "Reading")


def _rounded(plane: NDArray[np.float32]) -> NDArray[np.uint8]:
    return (plane * 255 + 0.5).astype(np.uint8)
