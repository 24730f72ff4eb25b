"""Placing GeoTIFFs on each other by their own coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefuse.image import Image
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration._transform import Transform

# GeoTIFF 1.1's tags and keys
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEY_DIRECTORY = 33550, 33922, 34264, 34735
_RASTER_TYPE, _PIXEL_IS_POINT, _GEODETIC_CRS, _PROJECTED_CRS = 1025, 2, 2048, 3072


def georeferenced(images: Sequence[Image], reference: int) -> Transform | None:
    """Return None unless every image has a place on the ground, and those differ."""
    tags = [{code: value for code, _, _, value, _ in x.metadata.geo_tags} for x in images]
    grounds: list[Any] = list(map(_to_ground, tags))
    if any(each is None for each in grounds):
        return None
    systems = {x.get(_PROJECTED_CRS) or x.get(_GEODETIC_CRS, 0) for x in map(_keys, tags)} - {0}
    if len(systems) > 1:
        raise ValueError(
            f"the sources are in different coordinate systems (EPSG {sorted(systems)}); "
            "reproject them to one, as with gdalwarp"
        )
    matrices = (np.linalg.inv(grounds) @ grounds[reference]).round(7)
    height, width = images[reference].shape
    for image, matrix in zip(images, matrices, strict=True):
        x, y, _ = matrix @ np.transpose(
            [(x, y, 1) for x in (0, width - 1) for y in (0, height - 1)]
        )
        if min(x.max(), y.max()) < -0.5 or x.min() > image.shape[1] or y.min() > image.shape[0]:
            raise ValueError(f"{image.name} shows other ground than {images[reference].name}")
    if len({x.shape for x in images}) == 1 and np.allclose(matrices, np.eye(3), atol=1e-6):
        return None
    return Transform(matrices, [each.shape[::-1] for each in images], reference)


def _to_ground(tags: dict[int, Any]) -> Matrix | None:
    """From (x, y, 1) at pixel centres."""
    if _TRANSFORMATION in tags:
        matrix = np.reshape(tags[_TRANSFORMATION], (4, 4))[np.ix_([0, 1, 3], [0, 1, 3])]
    elif _PIXEL_SCALE in tags and _TIE_POINTS in tags:
        (across, down, _), (x, y, _, east, north) = tags[_PIXEL_SCALE], tags[_TIE_POINTS][:5]
        matrix = np.array([[across, 0, east - x * across], [0, -down, north + y * down], [0, 0, 1]])
    else:
        return None
    half = 0 if _keys(tags).get(_RASTER_TYPE) == _PIXEL_IS_POINT else 0.5
    return matrix @ [[1, 0, half], [0, 1, half], [0, 0, 1]]


def _keys(tags: dict[int, Any]) -> dict[int, int]:
    entries = np.reshape(tags.get(_KEY_DIRECTORY, ()), (-1, 4))[1:].tolist()
    return {key: value for key, location, _, value in entries if not location}
