"""An image: pixels that are read on demand, with what their axes and channels mean."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsefuse._regions import Region, whole
from sparsefuse.image._microscopy import Calibration, Microscopy
from sparsefuse.image._range import full_window
from sparsefuse.image._rasters import Raster, stacked

ROLES = "L", "LA", "RGB", "RGBA"
CELSIUS, COUNTS = "°C", "counts"


class Location(NamedTuple):
    """Where a picture was taken."""

    gps: dict[int, Any]
    """EXIF's tags."""
    attitude: bytes | None = None
    """A drone's, as an XMP packet."""
    iso_6709: str | None = None
    """A video's."""


class Framing(NamedTuple):
    """Where a camera's thermal image lies in its photograph, in the photograph's pixels."""

    scale: float
    """The side of a thermal pixel."""
    right: float
    """From the photograph's centre to the thermal image's."""
    down: float


@dataclasses.dataclass(frozen=True, repr=False)  # Printing an image must not name the patient.
class DicomOrigin:
    """What a derived series needs of its source. Only a DICOM output may show it."""

    tags: Any
    """The patient's and the study's, as a pydicom dataset."""
    series: str | None
    is_placed: bool
    """Whether the files state a position. If not, the affine only has their spacing."""
    files: frozenset[Path]


class Metadata(NamedTuple):
    icc_profile: bytes | None = None
    gamma: float | None = None
    """A PNG's, for which the profile was made."""
    exif: bytes | None = None
    """The camera's settings, without what would identify it, its owner or its place."""
    location: Location | None = None
    camera: str | None = None
    dpi: tuple[float, float] | None = None
    geo_tags: tuple[tuple[Any, ...], ...] = ()
    """GeoTIFF's, as tifffile's `extratags`."""
    modality: str | None = None
    """DICOM's code, such as "CT" or "PT"."""
    frame_of_reference: str | None = None
    patient: str | None = None
    """DICOM's patient ID. Only a DICOM output may show it."""
    unit: str | None = None
    """Of a scan's values, such as "HU", "SUV" or "Bq/ml"."""
    window: tuple[float, float] | None = None
    """The black and white that a scan's file suggests, in that unit."""
    is_statistic: bool = False
    """Whether a NIfTI file says that it is a map of t, z or the like."""
    space_code: int = 1
    """NIfTI's name for the space of the affine."""
    seconds_per_frame: float = 1.0
    calibration: Calibration | None = None
    """The pixel size, and the steps between the file's slices and time points."""
    microscopy: Microscopy | None = None
    thermal_unit: str | None = None
    """Of a radiometric file's thermal image: "°C" or "counts"."""
    coldest: float | None = None
    """The lowest °C that its camera is calibrated for."""
    framing: Framing | None = None
    """Of the photograph in such a file."""
    dicom: DicomOrigin | None = None

    def without_display(self) -> Metadata:
        """Drop a microscope's colours and display ranges, which suit only its own values."""
        return self._replace(microscopy=self.microscopy and self.microscopy.without_display())


class Layer(NamedTuple):
    """Part of an image, in memory."""

    pixels: NDArray[Any]
    """Grey or RGB. Where there is no data, it holds its own lowest valid value."""
    opacity: NDArray[np.float32] | None = None
    """0 where there is no data; None if it is 1 everywhere."""

    @property
    def has_colour(self) -> bool:
        return self.pixels.ndim == 3

    def cropped(self, region: Region) -> Layer:
        return Layer(self.pixels[region], None if self.opacity is None else self.opacity[region])


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """Pixels with named axes.

    Parameters
    ----------
    pixels : array_like
        An array, or anything with `shape` and `dtype` that gives one when sliced.
    axes : str
        A letter for each axis: any of T (time), Z (depth) and C (measured channels), then Y and
        X, then S if a pixel has several samples. An array's axes may come in any order.
    roles : {"L", "LA", "RGB", "RGBA"}
        What the samples are: grey or colour, with or without alpha.
    mask : array_like of bool, optional
        Of the pixels' shape; true where there is no data. NaN and transparency are no data too.
    affine : ndarray of shape (4, 4), optional
        From (x, y, z, 1) to millimetres, RAS. It makes the image a volume rather than a stack.
    """

    pixels: Raster
    axes: str = "YX"
    roles: str = "L"
    mask: Raster | None = None
    affine: NDArray[np.float64] | None = None
    metadata: Metadata = Metadata()
    path: Path | None = None
    name: str = ""
    """For messages."""
    opaque: float | None = None
    """Full alpha, if that is not the dtype's white."""

    def __post_init__(self) -> None:
        shape, ordered = self.pixels.shape, "".join(x for x in "TZCYXS" if x in self.axes)
        if not (len(shape) == len(self.axes) == len(ordered) and "YX" in ordered and min(shape)):
            raise ValueError(f"the axes {self.axes!r} do not describe pixels of shape {shape}")
        if ordered != self.axes:
            order = [self.axes.index(axis) for axis in ordered]
            for name in ["pixels"] + ["mask"] * (self.mask is not None):
                object.__setattr__(self, name, np.transpose(getattr(self, name), order))
            object.__setattr__(self, "axes", ordered)
        n_samples = self.pixels.shape[-1] if "S" in self.axes else 1
        if self.roles not in ROLES or len(self.roles) != n_samples:
            raise ValueError(f"the roles {self.roles!r} do not describe {n_samples} samples")

    @property
    def outer_axes(self) -> str:
        return self.axes[: self.axes.index("Y")]

    @property
    def outer_shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[: self.axes.index("Y")])

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[self.axes.index("Y")], self.pixels.shape[self.axes.index("X")]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.pixels.dtype).newbyteorder("=")

    @property
    def has_colour(self) -> bool:
        return "RGB" in self.roles

    @property
    def has_alpha(self) -> bool:
        return "A" in self.roles

    @property
    def may_have_gaps(self) -> bool:
        return self.has_alpha or self.mask is not None or self.dtype.kind == "f"

    @property
    def is_section(self) -> bool:
        """Whether it is a microscope's slice: measured values, in register with the others."""
        known = self.metadata.microscopy
        return bool(known and known.is_stated and "Z" in known.axes) and not self.has_colour

    def length(self, axis: str) -> int:
        """Return 1 for an axis that it lacks."""
        return self.pixels.shape[self.axes.index(axis)] if axis in self.axes else 1

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def at(self, index: tuple[int, ...]) -> Self:
        """Return the slice at an index along the first outer axes."""
        if not index:
            return self
        mask = None if self.mask is None else self.mask[index]
        return self.replace(pixels=self.pixels[index], axes=self.axes[len(index) :], mask=mask)

    def at_depth(self, z: int) -> Self:
        """Return one slice of an image with T and Z, at every time point."""

        def picked(raster: Raster) -> Raster:
            return stacked([raster[t, z] for t in range(self.length("T"))])

        mask = None if self.mask is None else picked(self.mask)
        return self.replace(pixels=picked(self.pixels), axes=self.axes.replace("Z", ""), mask=mask)

    def slices(self) -> list[Self]:
        return [self.at(index) for index in np.ndindex(self.outer_shape)]

    def to_array(self) -> NDArray[Any]:
        if self.outer_axes and not isinstance(self.pixels, np.ndarray):
            slices = [each.to_array() for each in self.slices()]
            return (np if self.mask is None else np.ma).stack(slices).reshape(self.pixels.shape)
        index = ... if self.outer_axes else whole(self.shape)
        pixels = np.asarray(self.pixels[index], self.dtype)
        return pixels if self.mask is None else np.ma.array(pixels, mask=self.mask[index])

    def read(self, region: Region | None = None) -> Layer:
        """Read a region of an image that has no outer axes."""
        region = region or whole(self.shape)
        samples, opacities = np.atleast_3d(np.asarray(self.pixels[region], self.dtype)), []
        if self.has_alpha:
            opaque = np.float32(self.opaque or full_window(self.dtype).high)
            opacities.append(np.nan_to_num(samples[..., -1] / opaque).clip(0, 1))
        if self.mask is not None:
            opacities.append(~np.atleast_3d(np.asarray(self.mask[region])).any(axis=2))
        pixels = samples[..., :3] if self.has_colour else samples[..., 0]
        if self.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
            opacities.append(np.atleast_3d(is_finite).all(axis=2))
        if not opacities or (opacity := np.prod(opacities, axis=0, dtype=np.float32)).min() == 1:
            return Layer(pixels)
        is_valid, pixels = opacity > 0, pixels.copy()
        pixels[~is_valid] = pixels[is_valid].min() if is_valid.any() else 0
        return Layer(pixels, opacity)


def sample_axes(roles: str) -> str:
    """Return the axes of a slice whose samples have these roles."""
    return "YX" if roles == "L" else "YXS"


def sample_shape(roles: str) -> tuple[int, ...]:
    return () if roles == "L" else (len(roles),)
