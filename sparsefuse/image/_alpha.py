"""What an alpha channel really says."""

import numpy as np

from sparsefuse._regions import Grid
from sparsefuse.image._image import Image, sample_axes, sample_shape
from sparsefuse.image._range import full_window
from sparsefuse.image._rasters import LazyRaster


def with_true_alpha(image: Image) -> Image:
    """Drop alpha that hides nothing, or is only padding; and find its scale, which a cast keeps."""
    if not image.has_alpha or image.outer_axes:
        return image
    least, most, white, has_picture = np.inf, 0.0, full_window(image.dtype).high, False
    for block in Grid.regular(image.shape, (2048, 2048)).regions():
        samples = np.nan_to_num(np.asarray(image.pixels[block]))
        least, most = min(least, samples[..., -1].min()), max(most, samples[..., -1].max())
        if least < most == white > 1:
            return image
        has_picture = has_picture or (not most and samples[..., :-1].any())
    if most and image.dtype != np.uint8:
        white = next((each for each in (1, 255, 65535) if most <= each), white)
    is_idle = least >= white or (has_picture and not most)
    return without_alpha(image) if is_idle else image.replace(opaque=white)


def without_alpha(image: Image) -> Image:
    roles, pixels = image.roles.removesuffix("A"), image.pixels
    kept = np.s_[..., :3] if image.has_colour else np.s_[..., 0]
    shape = image.shape + sample_shape(roles)
    lazy = LazyRaster(shape, image.dtype, lambda region: pixels[region][kept])
    return image.replace(
        pixels=pixels[kept] if isinstance(pixels, np.ndarray) or hasattr(pixels, "dask") else lazy,
        axes=sample_axes(roles),
        roles=roles,
        mask=None if image.mask is None else image.mask[kept],
    )
