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
    n_samples: int

    @classmethod
    def of(cls, page: Any) -> ColourModel:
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
        # tifffile's own `nodata` is 0 for the float32 limits, and for a decimal point in integers.
        text = page.tags.valueof("GDAL_NODATA")
        no_data = float(text.replace(",", ".")) if text else None
        extras = tuple(page.extrasamples)
        if kind == PHOTOMETRIC.MINISBLACK and page.samplesperpixel == 3 and not any(extras):
            kind, extras = PHOTOMETRIC.RGB, ()  # As scientific programs write it, unlabelled
        if kind == PHOTOMETRIC.RGB and 0 in extras and page.is_geotiff:
            # Further bands, such as near infrared; in a photograph they are an editor's selections.
            kind, extras = PHOTOMETRIC.MINISBLACK, (0, 0, *extras)
        return cls(kind, page.bitspersample, extras, palette, no_data, page.samplesperpixel)

    @property
    def has_alpha(self) -> bool:
        """Colour with an unlabelled fourth sample is RGBA by custom; grey has no such custom."""
        n_colours = _N_COLOURS[self.kind]
        return self.n_samples > n_colours and bool(self.extras[0] if self.extras else n_colours > 1)

    @property
    def has_channels(self) -> bool:
        """Whether the samples are separate measurements, such as a satellite's bands."""
        return _N_COLOURS[self.kind] == 1 and self.n_samples > 1 + self.has_alpha

    def roles(self, dtype: np.dtype[Any]) -> str:
        if self.palette is not None:
            return "L" if self.palette.ndim == 1 else "RGB"
        is_clear = self.has_alpha or (self.no_data is not None and dtype.kind != "f")
        return ("L" if _N_COLOURS[self.kind] == 1 else "RGB") + "A" * is_clear

    def convert(self, samples: NDArray[Any]) -> NDArray[Any]:
        channels, count = np.atleast_3d(samples), _N_COLOURS[self.kind]
        if self.palette is not None:
            return self.palette[channels[..., 0].astype(np.uint16)]
        white = {"i": -1, "f": 1}.get(channels.dtype.kind, 2**self.n_bits - 1)
        if self.n_bits < 8:
            channels, white = np.rint(channels * (255 / white)).astype(np.uint8), 255

        def like_samples(values: NDArray[Any]) -> NDArray[Any]:
            is_float = channels.dtype.kind == "f"
            return (values if is_float else np.rint(values).clip(0, white)).astype(channels.dtype)

        colours, alpha = channels[..., :count], None
        if self.has_alpha:
            alpha = channels[..., count : count + 1]
            if self.extras[:1] == (EXTRASAMPLE.ASSOCALPHA,):
                colours = like_samples(colours * (white / np.where(alpha > 0, alpha, white)))
        if self.kind == PHOTOMETRIC.MINISWHITE:
            colours = white - colours
        elif self.kind == PHOTOMETRIC.SEPARATED:
            colours = like_samples((white - colours[..., :3]) * (1 - colours[..., 3:] / white))
        if alpha is None and self.no_data is not None:
            # The tag's digits are often fewer than the samples'.
            tolerance = 1e-6 * abs(self.no_data) * (channels.dtype.kind == "f")
            is_fill = np.isclose(
                channels[..., :count],
                np.float64(self.no_data),
                0,
                np.nan_to_num(tolerance, posinf=0),
            )
            has_data = ~is_fill.all(axis=2, keepdims=True)
            if channels.dtype.kind == "f":
                colours = np.where(has_data, colours, np.nan)
            else:
                alpha = has_data * channels.dtype.type(np.iinfo(channels.dtype).max)
        if alpha is not None:
            return np.concatenate([colours, alpha], axis=2)
        return colours[..., 0] if colours.shape[2] == 1 else colours
