"""From the samples of a TIFF page to grey or RGB, with any alpha."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

_N_COLOURS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


class ColourModel(NamedTuple):
    """What a page's samples mean, kept for after its file has closed."""

    kind: PHOTOMETRIC
    n_bits: int
    extras: tuple[int, ...]
    palette: NDArray[np.uint8] | None
    no_data: float | None

    @classmethod
    def of(cls, page: Any) -> "ColourModel":
        kind, palette = page.photometric, None
        if kind == PHOTOMETRIC.YCBCR and page.compression in (6, 7):  # JPEG is decoded to RGB.
            kind = PHOTOMETRIC.RGB
        if kind not in _N_COLOURS:
            raise ValueError(
                f"its colour model, {getattr(kind, 'name', kind)}, is not supported; save it as RGB"
            )
        if kind == PHOTOMETRIC.PALETTE:
            palette = page.colormap.T
            # Some programs write 8-bit entries, against the specification.
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
            palette = palette if np.ptp(palette, axis=1).any() else palette[:, 0]
        no_data = page.nodata if "GDAL_NODATA" in page.tags else None
        return cls(kind, page.bitspersample, tuple(page.extrasamples), palette, no_data)

    def convert(self, samples: NDArray[Any]) -> NDArray[Any]:
        channels, count = np.atleast_3d(samples), _N_COLOURS[self.kind]
        if self.palette is not None:
            return self.palette[channels[..., 0].astype(np.uint16)]
        white = {"i": -1, "f": 1}.get(channels.dtype.kind, 2**self.n_bits - 1)
        if self.n_bits < 8:
            channels, white = np.rint(channels * (255 / white)).astype(np.uint8), 255
        if channels.shape[2] == 3 and count == 1 and not any(self.extras):
            return channels  # RGB that its writer did not label

        def like_samples(values: NDArray[Any]) -> NDArray[Any]:
            is_float = channels.dtype.kind == "f"
            return (values if is_float else np.rint(values).clip(0, white)).astype(channels.dtype)

        colours, alpha = channels[..., :count], None
        if channels.shape[2] > count and (not self.extras or self.extras[0]):
            alpha = channels[..., count : count + 1]
            if self.extras[:1] == (EXTRASAMPLE.ASSOCALPHA,):
                colours = like_samples(colours * (white / np.where(alpha > 0, alpha, white)))
        if self.kind == PHOTOMETRIC.MINISWHITE:
            colours = white - colours
        elif self.kind == PHOTOMETRIC.SEPARATED:
            colours = like_samples((white - colours[..., :3]) * (1 - colours[..., 3:] / white))
        if alpha is None and self.no_data is not None:
            has_data = (channels[..., :count] != self.no_data).any(axis=2, keepdims=True)
            if channels.dtype.kind == "f":
                colours = np.where(has_data, colours, np.nan)
            else:
                alpha = has_data * channels.dtype.type(np.iinfo(channels.dtype).max)
        if alpha is not None:
            return np.concatenate([colours, alpha], axis=2)
        return colours[..., 0] if colours.shape[2] == 1 else colours
