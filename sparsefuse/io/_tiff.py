"""TIFF files, in all their layouts."""

import logging
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC

from sparsefuse.io._picture import Metadata, require_within

_logger = logging.getLogger("sparsefuse")
_TAG = ExifTags.Base


def read_tiff(
    file: IO[bytes], max_pixels: int
) -> tuple[list[NDArray[Any]], Image.Exif, dict[str, Any]]:
    """Return the pages as large as the first, the EXIF data, and the profile and resolution."""
    with tifffile.TiffFile(file) as tiff:
        stored: Any = tiff.pages
        everything = [page for page in stored if not (page.is_reduced or page.is_mask)]
        if not everything:
            raise ValueError("it is truncated, or holds no image")
        first = everything[0]
        pages = [page for page in everything if page.shape == first.shape]
        if len(pages) < len(everything):
            _logger.warning(
                "Leaving out %d TIFF pages of other sizes.", len(everything) - len(pages)
            )
        require_within(
            len(pages) * max(first.size // 4, first.imagewidth * first.imagelength), max_pixels
        )
        if "C" in (axes := tiff.series[0].axes) and set(axes) & set("ZT"):
            raise ValueError(f"it is a hyperstack ({axes}); save one channel's stack on its own")
        frames = [_pixels(page) for page in pages]
        exif, info = Image.Exif(), {"icc_profile": first.iccprofile}
        if first.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in first.tags:
            info["dpi"] = first.get_resolution(tifffile.RESUNIT.INCH)
        file.seek(0)
        if not tiff.is_bigtiff:
            exif.load_from_fp(file)
        exif[_TAG.Orientation] = int(first.tags.valueof("Orientation", 1))
        exif.pop(_TAG.ImageDescription, None)  # Programs keep their layout of pages in it.
        return frames, exif, info


def _pixels(page: Any) -> NDArray[Any]:
    pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T
        # Some programs write 8-bit entries, against the specification.
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return (palette if np.ptp(palette, axis=1).any() else palette[:, 0])[
            pixels.astype(np.uint16)
        ]
    is_ycbcr_jpeg = kind == PHOTOMETRIC.YCBCR and page.compression in (6, 7)  # Decoded to RGB
    n_colours = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.SEPARATED: 4}
    if kind not in n_colours and kind != PHOTOMETRIC.RGB and not is_ycbcr_jpeg:
        raise ValueError(
            f"its colour model, {getattr(kind, 'name', kind)}, is not supported; save it as RGB"
        )
    white = (
        2**page.bitspersample - 1
        if pixels.dtype.kind in "bu"
        else -1
        if pixels.dtype.kind == "i"
        else 1
    )
    if page.bitspersample < 8:
        pixels, white = np.rint(pixels * (255 / white)).astype(np.uint8), 255

    channels, count = np.atleast_3d(pixels), n_colours.get(kind, 3)
    extras = list(page.extrasamples)
    if channels.shape[2] == 3 and count == 1 and not any(extras):
        return pixels  # RGB that its writer did not label
    colours = channels[..., :count]
    alpha = (
        channels[..., count : count + 1]
        if channels.shape[2] > count and (not extras or extras[0])
        else None
    )
    if alpha is not None and extras[:1] == [tifffile.EXTRASAMPLE.ASSOCALPHA]:
        colours = _like(colours * (white / np.where(alpha > 0, alpha, white)), pixels, white)
    if kind == PHOTOMETRIC.MINISWHITE:
        colours = white - colours
    elif kind == PHOTOMETRIC.SEPARATED:
        colours = _like((white - colours[..., :3]) * (1 - colours[..., 3:] / white), pixels, white)
    if alpha is None and "GDAL_NODATA" in page.tags:
        has_data = (channels[..., :count] != page.nodata).any(axis=2, keepdims=True)
        if pixels.dtype.kind == "f":
            colours = np.where(has_data, colours, np.nan)
        else:
            alpha = has_data * pixels.dtype.type(np.iinfo(pixels.dtype).max)
    if alpha is not None:
        return np.concatenate([colours, alpha], axis=2)
    return colours[..., 0] if colours.shape[2] == 1 else colours


def _like(values: NDArray[Any], pixels: NDArray[Any], white: int) -> NDArray[Any]:
    return (values if pixels.dtype.kind == "f" else np.rint(values).clip(0, white)).astype(
        pixels.dtype
    )


def write_tiff(file: IO[bytes], pixels: NDArray[Any], metadata: Metadata) -> None:
    height, width, n_channels = np.atleast_3d(pixels).shape
    photometric = PHOTOMETRIC.RGB if n_channels > 2 else PHOTOMETRIC.MINISBLACK
    extras = [tifffile.EXTRASAMPLE.UNASSALPHA] * (n_channels in (2, 4))
    if not metadata.exif or pixels.nbytes > 2**31:
        tifffile.imwrite(
            file,
            pixels,
            photometric=photometric,
            extrasamples=extras,
            metadata=None,
            iccprofile=metadata.icc_profile,
            resolution=metadata.dpi,
        )
        return
    # tifffile cannot write EXIF, nor Pillow 16-bit colour; but an EXIF block is itself a TIFF.
    tags = Image.Exif()
    tags.load(metadata.exif)
    layout: dict[int, Any] = {
        _TAG.ImageWidth: width,
        _TAG.ImageLength: height,
        _TAG.BitsPerSample: (8 * pixels.itemsize,) * n_channels,
        _TAG.SampleFormat: ("uif".index(pixels.dtype.kind) + 1,) * n_channels,
        _TAG.SamplesPerPixel: n_channels,
        _TAG.ExtraSamples: tuple(map(int, extras)),
        _TAG.Compression: 1,
        _TAG.PhotometricInterpretation: int(photometric),
        _TAG.RowsPerStrip: height,
        _TAG.StripOffsets: (0,),  # Pillow counts from the end of the tags.
        _TAG.StripByteCounts: pixels.nbytes,
        _TAG.InterColorProfile: metadata.icc_profile,
    }
    if metadata.dpi:
        layout[_TAG.XResolution], layout[_TAG.YResolution] = metadata.dpi
        layout[_TAG.ResolutionUnit] = int(tifffile.RESUNIT.INCH)
    tags.update({tag: value for tag, value in layout.items() if value})
    file.write(tags.tobytes().removeprefix(b"Exif\0\0"))
    file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(tags.endian)).data)  # type: ignore[arg-type]
