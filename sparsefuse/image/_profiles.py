"""Bringing sources with different ICC profiles into one colour space."""

import functools
from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from sparsefuse.image._image import Image
from sparsefuse.image._range import Window, full_window

_D65 = 0.3127, 0.3290, 1.0
_SRGB_PRIMARIES = 0.64, 0.33, 1.0, 0.30, 0.60, 1.0, 0.15, 0.06, 1.0
_RELATIVE_COLORIMETRIC = 1
# By their codes in ITU-T H.273: BT.2020 and Display P3; and the curves that are a plain power.
_CODED_PRIMARIES = {
    9: (0.708, 0.292, 1.0, 0.170, 0.797, 1.0, 0.131, 0.046, 1.0),
    12: (0.680, 0.320, 1.0, 0.265, 0.690, 1.0, 0.150, 0.060, 1.0),
}
_CODED_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}

Conversion = tuple[bytes, bytes]


@functools.cache
def profile_for_gamma(exponent: float, has_colour: bool) -> bytes:
    """Return the profile of values that give light when raised to `exponent`."""
    primaries = {"primaries": _SRGB_PRIMARIES} if has_colour else {}
    return imagecodecs.cms_profile(
        "rgb" if has_colour else "gray", whitepoint=_D65, gamma=exponent, **primaries
    )


@functools.cache
def profile_for_codes(primaries: int | None, curve: int | None, has_colour: bool) -> bytes | None:
    """Return None for what viewers show as sRGB."""
    if curve not in _CODED_GAMMAS and not (has_colour and primaries in _CODED_PRIMARIES):
        return None
    settings: dict[str, Any] = {"transferfunction": _srgb_curve()}
    if curve in _CODED_GAMMAS:
        settings = {"gamma": _CODED_GAMMAS[curve]}
    if has_colour:
        settings["primaries"] = _CODED_PRIMARIES.get(primaries or 1, _SRGB_PRIMARIES)
    kind: Any = "rgb" if has_colour else "gray"
    return _undated(imagecodecs.cms_profile(kind, whitepoint=_D65, **settings))


def own_profile(image: Image) -> bytes | None:
    """Return its profile, unless that is for another kind of pixels or damaged."""
    profile = image.metadata.icc_profile
    is_fitting = profile and profile[16:20] == (b"RGB " if image.has_colour else b"GRAY")
    return profile if is_fitting and profile and profile[36:40] == b"acsp" else None


def conversions(images: Sequence[Image], target: Image) -> list[Conversion | None]:
    """Return how each image of the target's kind gets into its space. Untagged ones are sRGB."""

    def space(image: Image) -> bytes:
        return own_profile(image) or srgb_profile(image.has_colour)

    def is_other(image: Image) -> bool:
        return image.has_colour == target.has_colour and own_profile(image) != own_profile(target)

    return [(space(image), space(target)) if is_other(image) else None for image in images]


def converted(pixels: NDArray[Any], window: Window, conversion: Conversion) -> NDArray[Any]:
    """`window` is the pixels' black and white."""
    space = "rgb" if pixels.ndim == 3 else "gray"
    settings: dict[str, Any] = {
        "colorspace": space,
        "outcolorspace": space,
        "intent": _RELATIVE_COLORIMETRIC,
    }
    values = ((pixels - window.low) / window.span).astype(np.float32)
    values = imagecodecs.cms_transform(values, *conversion, **settings) * window.span + window.low
    if pixels.dtype.kind != "f":
        values = np.rint(values).clip(*full_window(pixels.dtype))
    return values.astype(pixels.dtype)


def in_srgb(image: Image) -> Image:
    plain = image.replace(metadata=image.metadata._replace(icc_profile=None, gamma=None))
    if (conversion := conversions([image], plain)[0]) is None:
        return plain
    return plain.replace(
        pixels=converted(image.read().pixels, full_window(image.dtype), conversion)
    )


@functools.cache
def srgb_profile(has_colour: bool) -> bytes:
    if has_colour:
        return _undated(imagecodecs.cms_profile("srgb"))
    return _undated(
        imagecodecs.cms_profile("gray", whitepoint=_D65, transferfunction=_srgb_curve())
    )


def _srgb_curve() -> NDArray[np.float32]:
    light = np.linspace(0, 1, 1024)
    return np.where(light > 0.04045, ((light + 0.055) / 1.055) ** 2.4, light / 12.92).astype("f4")


def _undated(profile: bytes) -> bytes:
    """Give it a fixed date, so that the same sources make the same file."""
    return profile[:24] + np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes() + profile[36:]
