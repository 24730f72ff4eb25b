"""From stored pixels to a volume in the modality's units."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from sparsefuse._threads import until_stopped
from sparsefuse.io.dicom._frames import Frame
from sparsefuse.io.dicom._study import blaming

type Window = tuple[float, float] | None
_INT16 = np.iinfo(np.int16)


def decoded(
    slices: Sequence[Sequence[Frame]], factors: Mapping[Frame, float]
) -> tuple[NDArray[Any], Window]:
    """Return TZYX voxels, each frame's times its factor, and the window that the files suggest."""
    places = {x: (t, z) for z, frames in enumerate(slices) for t, x in enumerate(frames)}
    voxels: Any = None
    paddings, ends = {}, list[Any]()
    for frame, stored in until_stopped(_stored(list(places))):
        if (is_padding := _padding(frame, stored)) is not None:
            paddings[places[frame]] = np.packbits(is_padding)
            np.copyto(stored, stored.flat[is_padding.argmin()], where=is_padding)
        values = _values(frame, stored, factors.get(frame, 1))
        if voxels is None:
            voxels = np.zeros((len(slices[0]), len(slices), *values.shape), values.dtype)
        elif not np.can_cast(values.dtype, voxels.dtype):
            voxels = voxels.astype(np.float32)
        voxels[places[frame]] = values
        if is_padding is None or not is_padding.all():
            ends += values.min(), values.max()

    window, low, high = _window(list(places), factors), min(ends, default=0), max(ends, default=0)
    if slices[0][0].get("PhotometricInterpretation") == "MONOCHROME1":
        np.subtract(high, voxels, out=voxels)
        voxels += low
        both = float(low) + float(high)
        window = window and (both - window[1], both - window[0])
    for place, bits in paddings.items():
        plane = voxels[place].reshape(-1)
        np.copyto(plane, low, where=np.unpackbits(bits, count=plane.size).view(bool))
    return voxels, window


def _stored(frames: Sequence[Frame]) -> Iterator[tuple[Frame, NDArray[Any]]]:
    """Open each file once."""
    in_order = sorted(frames, key=lambda each: (str(each.path), each.index))
    for path, group in itertools.groupby(in_order, lambda each: each.path):
        own = list(group)
        with blaming(path):
            yield from zip(own, _decode(own[0], [each.index for each in own]), strict=True)


def _decode(frame: Frame, indices: list[int]) -> Iterator[NDArray[Any]]:
    from pydicom import dcmread, encaps, pixels, uid

    header, count = frame.header, int(frame.get("NumberOfFrames") or 1)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax == uid.JPEGExtended12Bit and header.BitsAllocated == 16:
        # Of pydicom's decoders, only a copyleft one takes 12 bits.
        content, unused = dcmread(frame.path).PixelData, 16 - header.BitsStored
        for index in indices:
            coded = encaps.get_frame(content, index, number_of_frames=count)
            if b"\xff\xd9" not in coded[-8:]:  # libjpeg would make up the rest.
                raise ValueError("it is cut off")
            plane = imagecodecs.jpeg8_decode(coded).astype(np.uint16).reshape(frame.shape)
            yield (plane << unused).view("i2" if header.PixelRepresentation else "u2") >> unused
    else:  # From the path it holds a frame at a time, but cannot inflate.
        source = dcmread(frame.path) if syntax.is_deflated else frame.path
        yield from pixels.iter_pixels(source, indices=indices)


def _padding(frame: Frame, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
    value = frame.get("PixelPaddingValue")
    if value is None or stored.ndim > 2:
        return None
    # The cast mends a signed value that was written as unsigned, as is common.
    ends = np.array([value, frame.get("PixelPaddingRangeLimit", value)]).astype(stored.dtype)
    is_padding = (stored >= ends.min()) & (stored <= ends.max())
    return is_padding if is_padding.any() else None


def _values(frame: Frame, stored: NDArray[Any], factor: float) -> NDArray[Any]:
    from pydicom import pixels

    if frame.get("PhotometricInterpretation") == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, frame.header)[..., :3]
    if stored.ndim > 2:
        return stored
    slope = frame.number("DoseGridScaling") or frame.number("RescaleSlope", 1)
    intercept = frame.number("RescaleIntercept")
    if frame.get("ModalityLUTSequence"):
        # Wide, since the table's first value is subtracted from the pixels.
        stored = pixels.apply_modality_lut(stored.astype(np.int32), frame.header)
        slope, intercept = 1, 0
    slope, intercept = slope * factor, intercept * factor
    if (slope, intercept) == (1, 0):
        return stored.astype(stored.dtype.newbyteorder("="), copy=False)
    ends = slope * np.array([stored.min(), stored.max()], float) + intercept
    is_whole = stored.dtype.kind in "iu" and slope % 1 == intercept % 1 == 0
    if is_whole and _INT16.min <= min(ends) <= max(ends) <= _INT16.max:
        # What wraps around on the way comes back by the end.
        values, scale = stored.astype(np.int16), np.array([slope, intercept], int).astype(np.int16)
    else:
        values, scale = stored.astype(np.float32), np.array([slope, intercept], np.float32)
    values *= scale[0]
    values += scale[1]
    return values


def _window(frames: Sequence[Frame], factors: Mapping[Frame, float]) -> Window:
    """MR and PET slices each have their own; this spans them all."""
    ends = [
        factors.get(each, 1) * (each.number("WindowCenter") + side * width)
        for each in frames
        if (width := each.number("WindowWidth")) > 0
        for side in (-0.5, 0.5)
    ]
    return (min(ends), max(ends)) if ends else None
