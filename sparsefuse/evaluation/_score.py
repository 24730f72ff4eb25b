"""Scoring a fused image."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._progress import track
from sparsefuse._regions import Grid, Region, whole
from sparsefuse._threads import thread_count
from sparsefuse.fusion._arrays import as_images
from sparsefuse.fusion._gaps import seen_by_any
from sparsefuse.fusion._options import Options
from sparsefuse.fusion._scene import prepare, require_same_size
from sparsefuse.fusion._tile import Tile
from sparsefuse.image import DataRange, Image, Window, as_image, full_window
from sparsefuse.image._luma import luma
from sparsefuse.image._range import given_windows, is_picture, output_window, source_windows
from sparsefuse.io._format import Limits
from sparsefuse.io._images import read_one, with_outer_axes
from sparsefuse.methods._base import Plane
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
    scorer = Scorer(images, None if truth is None else as_image(truth, "truth"), options)
    return scorer.score(as_image(fused, "fused"), resolve(metrics, len(images), truth is not None))


def score_files(
    paths: Sequence[Path], fused: Path, truth: Path | None, metrics: str | None, **settings: Any
) -> dict[str, float]:
    names = resolve(metrics, len(paths), truth is not None)
    scorer = Scorer.from_files(paths, truth, Options("average", align=False, **settings))
    return scorer.score(read_one(fused, Limits()), names)


class Scorer:
    """One scene's sources and truth as grey levels, against which any result can be scored."""

    def __init__(self, images: Sequence[Image], truth: Image | None, options: Options) -> None:
        ranges = options.range_among([each.path for each in images])
        given = given_windows(ranges, [np.dtype(float)] * len(images))
        self._given = given[0] if len(set(given)) == 1 else None
        if self._given:
            given = [None if each.dtype == np.uint8 else self._given for each in images]
        self.scene = scene = prepare(images, options.replace(data_range=given))
        for image, window, own in zip(images, given, scene.windows, strict=True):
            if window is None and image.dtype.kind == "f" and own != (0, 1):
                _require_unit_floats(image.read().pixels, image.name)
        self.n_threads = thread_count(options.n_threads)
        self.levels = _levels(scene.shape, lambda x: Tile(scene, x, x, self.n_threads).planes)
        self.truth = None if truth is None else self._result_levels(truth)

    @classmethod
    def from_files(cls, paths: Sequence[Path], truth: Path | None, options: Options) -> "Scorer":
        images = [read_one(path, Limits()) for path in paths]
        return cls(images, read_one(truth, Limits()) if truth else None, options)

    def score(self, fused: Image, metrics: list[str]) -> dict[str, float]:
        images = np.array([*self.levels, self._result_levels(fused)])
        return measure(images, self.truth, metrics, self.n_threads)

    def result_window(self, image: NDArray[Any], name: str) -> Window:
        """Return the range that `fuse` would have given a result of this dtype."""
        if image.dtype == np.uint8:
            return full_window(image.dtype)
        if self._given and image.dtype.kind == "f":
            return self._given
        # Sources on different scales give a result that fills its dtype, and so fits neither.
        shared = output_window(image.dtype, self.scene.windows, self.scene.reference)
        for window in self._given, shared if image.dtype == self.scene.dtype else None:
            if window and window != (0, 1) and _mostly_within(image, window):
                return window
        _require_unit_floats(image, name)
        return source_windows([image], [None], same_sensor=False)[0]

    def _result_levels(self, result: Image) -> NDArray[np.uint8]:
        scene, name = self.scene, result.name
        require_same_size([scene.images[scene.reference], result], "score it on its sources' grid")
        image, opacity = result.read()
        if opacity is not None and not result.has_alpha:
            seen = seen_by_any(scene.layer(x, whole(scene.shape)) for x in range(len(scene.images)))
            if np.any((opacity == 0) & (seen > 0)):
                raise ValueError(f"found NaN or infinity in {name}, where a source has data")
        window = self.result_window(image, name)
        return _levels(image.shape, lambda band: [luma(image[band], window, 1)])[0]


def _levels(
    shape: Sequence[int], planes_in: Callable[[Region], Sequence[Plane]]
) -> NDArray[np.uint8]:
    """Round planes to grey levels, a band at a time."""
    bands = Grid.regular(shape, (max(2**19 // shape[1], 256), shape[1])).regions()
    rounded = (
        [(plane * 255 + 0.5).astype(np.uint8) for plane in planes_in(x)]
        for x in track(bands, "Reading")
    )
    return np.concatenate(list(rounded), axis=1)


def _mostly_within(image: NDArray[Any], window: Window) -> bool:
    return bool(np.mean((image >= window.low) & (image <= window.high)) > 0.5)


def _require_unit_floats(image: NDArray[Any], name: str) -> None:
    if image.dtype.kind == "f" and not is_picture(image):
        raise ValueError(
            f"{name} holds floats from {image.min():.6g} to {image.max():.6g}, outside 0 to 1; "
            "say which value is white with data_range (--data-range)"
        )
