"""A picture to judge the fit of volumes by."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparsefuse.image import Image
from sparsefuse.registration._picture import fit_picture, one_above_another
from sparsefuse.registration.volumes._itk import itk_image, resampled
from sparsefuse.registration.volumes._scans import Scan
from sparsefuse.registration.volumes._space import affine_of, corners, moved, shape_of

_SIDE = 400
# Across and down an axial, a coronal and a sagittal cut, as radiologists look at them
_VIEWS = ((-1, 0, 0), (0, -1, 0)), ((-1, 0, 0), (0, 0, -1)), ((0, -1, 0), (0, 0, -1))


def cuts_picture(volumes: Sequence[Image], base: int) -> NDArray[np.uint8]:
    """Cut three ways through the middle of what all the volumes cover."""
    boxes = np.array([moved(affine_of(each), corners(shape_of(each))) for each in volumes])
    low, high = boxes.min(axis=1).max(axis=0), boxes.max(axis=1).min(axis=0)
    step = float(abs(high - low).max()) / _SIDE
    scans = [Scan.of(each, 2 * step).toned() for each in volumes]
    images, rows = [itk_image(each.voxels) for each in scans], []
    for axes in np.array(_VIEWS):
        sides = np.maximum(abs(axes @ (high - low)) / step, 2).astype(int)
        grid = np.eye(4)
        grid[:3, :2], grid[:3, 3] = step * axes.T, (low + high - step * sides @ axes) / 2
        cuts = [
            resampled(image, np.linalg.inv(scan.affine) @ grid, (1, *sides[::-1]))[0]
            for image, scan in zip(images, scans, strict=True)
        ]
        rows.append(fit_picture(list(map(np.nan_to_num, cuts)), [np.eye(3)] * len(cuts), base))
    return one_above_another(rows)
