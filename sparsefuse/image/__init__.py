"""The one image type, its pixels' ranges, and their luma."""

from sparsefuse.image._arrays import as_image
from sparsefuse.image._image import Image, Layer, Metadata
from sparsefuse.image._microscopy import Calibration
from sparsefuse.image._range import DataRange, Window, full_window
from sparsefuse.image._rasters import LazyRaster, Raster

__all__ = [
    "Calibration",
    "DataRange",
    "Image",
    "Layer",
    "LazyRaster",
    "Metadata",
    "Raster",
    "Window",
    "as_image",
    "full_window",
]
