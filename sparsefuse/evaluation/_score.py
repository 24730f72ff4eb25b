"""Scoring a fused image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsefuse._progress import track
from sparsefuse._regions import Grid, Region
from sparsefuse.io._files import FilePath
from sparsefuse.io._read import read_image
from sparsefuse.methods._base import Plane
from sparsefuse.metrics._table import measure, resolve
from sparsefuse.pipeline._colour import luma
from sparsefuse.pipeline._geometry import require_same_size
from sparsefuse.pipeline._layers import has_alpha, whole_layer
from sparsefuse.pipeline._range import (
    DataRange,
    Window,
    full_window,
    given_windows,
    is_picture,
    source_windows,
)
from sparsefuse.pipeline._sources import Sources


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
    scorer = Scorer(list(sources), truth, data_range=data_range, task=task, n_threads=n_threads)
    return scorer.score(fused, "fused", resolve(metrics, len(scorer.levels), truth is not None))


def score_files(
    paths: Sequence[FilePath],
    fused: FilePath,
    truth: FilePath | None,
    metrics: str | None,
    **settings: Any,
) -> dict[str, float]:
    names = resolve(metrics, len(paths), truth is not None)
    return Scorer.from_files(paths, truth, **settings).score(read_image(fused), str(fused), names)


class Scorer:
    """One scene's sources and truth as grey levels, against which any result can be scored."""

    def __init__(
        self,
        images: Sequence[ArrayLike],
        truth: ArrayLike | None,
        *,
        names: Sequence[str] | None = None,
        truth_name: str = "truth",
        data_range: DataRange = None,
        task: str | None = None,
        align: bool = False,
        n_threads: int | None = None,
    ) -> None:
        given = given_windows(data_range, [np.dtype(float)] * len(images))
        self._given = given[0] if len(set(given)) == 1 else None
        if self._given:
            is_8_bit = [np.asarray(image).dtype == np.uint8 for image in images]
            given = [None if keeps_its_own else self._given for keeps_its_own in is_8_bit]
        self.sources = Sources(
            images, names=names, task=task, data_range=given, n_threads=n_threads
        )
        self.sources.align(align)
        sources = self.sources
        for image, name, window, own in zip(
            sources.images, sources.names, given, sources.setup.windows, strict=True
        ):
            if window is None and image.dtype.kind == "f" and own != (0, 1):
                _require_unit_floats(whole_layer(image, name).pixels, name)
        self.levels = _levels(sources.geometry.shape, lambda band: sources.tile(band).planes)
        self.truth = None if truth is None else self._result_levels(truth, truth_name)

    @classmethod
    def from_files(
        cls, paths: Sequence[FilePath], truth: FilePath | None, **settings: Any
    ) -> "Scorer":
        return cls(
            [read_image(path) for path in paths],
            read_image(truth) if truth else None,
            names=[str(path) for path in paths],
            truth_name=str(truth),
            **settings,
        )

    def score(self, fused: ArrayLike, name: str, metrics: list[str]) -> dict[str, float]:
        images = np.array([*self.levels, self._result_levels(fused, name)])
        return measure(images, self.truth, metrics, self.sources.n_threads)

    def result_window(self, image: NDArray[Any], name: str) -> Window:
        """Return the range that `fuse` would have given a result of this dtype."""
        if image.dtype == np.uint8:
            return full_window(image.dtype)
        if self._given and image.dtype.kind == "f":
            return self._given
        # Sources on different scales give a result that fills its dtype, and so fits neither.
        shared = self.sources.output_window if image.dtype == self.sources.dtype else None
        for window in self._given, shared:
            if window and window != (0, 1) and _mostly_within(image, window):
                return window
        _require_unit_floats(image, name)
        return source_windows([image], [None], same_sensor=False)[0]

    def _result_levels(self, result: ArrayLike, name: str) -> NDArray[np.uint8]:
        image, opacity = whole_layer(result, name)
        require_same_size(
            [self.sources.geometry.shape, image.shape],
            [self.sources.names[self.sources.reference], name],
            "score a result on its sources' grid",
        )
        if opacity is not None and not has_alpha(np.shape(result)):
            seen = (layer.opacity for layer in self.sources.tile().layers)
            if any(each is None or each[opacity == 0].any() for each in seen):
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
