"""Two methods, a metric and a file format, added to sparsefuse by the entry points beside this.

pip install ./examples/plugin
sparsefuse fuse a.npy b.npy -m sharpest -p size=15 -o fused.npy
sparsefuse score a.npy b.npy --fused fused.npy --metrics clipped
"""

import numpy as np
from scipy import ndimage

import sparsefuse as sf


def brightest(planes, gain=1.0):
    """The brightest source at each pixel."""
    return gain * np.max(planes, axis=0)


class Sharpest(sf.Method):
    """The source with the most detail nearby."""

    def __init__(self, size=9):
        self.size = size

    def fuse(self, planes, job):
        detail = [ndimage.maximum_filter(abs(ndimage.laplace(each)), self.size) for each in planes]
        return np.take_along_axis(np.array(planes), np.argmax(detail, axis=0)[None], axis=0)[0]

    def tiling(self, job):
        return sf.Tiling(halo=self.size // 2 + 1)


CLIPPED = sf.Metric(
    "share of white pixels", lambda request: np.mean(request.fused == 255), higher_is_better=False
)


class Npy(sf.Format):
    """NumPy arrays of records, whose fields are named for their roles: L, or R, G and B."""

    signature = rb"\x93NUMPY"

    def read(self, path, limits):
        records = np.load(path, mmap_mode="r")
        limits.check(records.size)
        roles = "".join(records.dtype.names or "L")
        planes = [records[role] for role in roles] if records.dtype.names else [records]
        yield sf.Image(np.stack(planes), axes="SYX", roles=roles)

    def write(self, file, image):
        samples = np.ascontiguousarray(image.to_array())
        np.save(
            file, samples.view([(role, image.dtype) for role in image.roles]).reshape(image.shape)
        )
