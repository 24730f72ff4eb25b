"""All that SimpleITK is asked to do.

Each filter runs on one thread: sums then keep their order, and the caller's threads are not
multiplied. No setting of the process is changed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefuse._extras import require
from sparsefuse.registration._similarity import Matrix
from sparsefuse.registration.volumes._space import moved, spacing_of, turn

_N_BINS, _MAX_STEPS = 32, 80
_RELAXATION = 0.7
_SEED = 1  # 0 would mean the clock.


def _library() -> Any:
    require("SimpleITK", "medical")
    import SimpleITK

    return SimpleITK


def _serial(process: Any) -> Any:
    process.SetNumberOfThreads(1)
    process.SetNumberOfWorkUnits(1)
    return process


def _transform(matrix: Matrix, centre: NDArray[np.float64]) -> Any:
    parts = matrix[:3, :3].ravel(), moved(matrix, centre) - centre, centre
    return _library().AffineTransform(*(each.tolist() for each in parts))


def itk_image(voxels: NDArray[Any], affine: Matrix | None = None) -> Any:
    """Copy grey voxels. One thread at a time may use the result, since filters write to it."""
    if voxels.dtype.kind not in "iu":
        voxels = voxels.astype(np.float32, copy=False)
    image = _library().GetImageFromArray(voxels, isVector=False)
    if affine is not None:
        image.SetSpacing(spacing_of(affine).tolist())
        image.SetDirection((affine[:3, :3] / spacing_of(affine)).ravel().tolist())
        image.SetOrigin(affine[:3, 3].tolist())
    return image


def resampled(image: Any, matrix: Matrix, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Interpolate linearly, with NaN outside. `matrix` is from the result's voxels."""
    itk = _library()
    resampler = _serial(itk.ResampleImageFilter())
    resampler.SetSize([int(side) for side in shape[::-1]])
    resampler.SetTransform(_transform(matrix, np.zeros(3)))
    resampler.SetOutputPixelType(itk.sitkFloat32)
    resampler.SetDefaultPixelValue(np.nan)
    return itk.GetArrayFromImage(resampler.Execute(image))


def fitted(
    fixed: Any, moving: Any, start: Matrix, share: float, steps: tuple[float, float]
) -> Matrix:
    """Climb Mattes' mutual information of a `share` of the fixed voxels, from a rigid `start`.

    `steps` are the first and the last, in millimetres. If the images part, the start stands.
    """
    itk = _library()
    size = np.array(fixed.GetSize())
    centre = np.array(fixed.TransformContinuousIndexToPhysicalPoint((size / 2).tolist()))
    # Only a correction is fitted, so its angles stay small whatever the start.
    correction = itk.Euler3DTransform(centre.tolist())
    method = _serial(itk.ImageRegistrationMethod())
    method.SetInitialTransform(correction, inPlace=True)
    method.SetMovingInitialTransform(_transform(start, centre))  # ITK turns about its centre.
    method.SetMetricAsMattesMutualInformation(_N_BINS)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(share, 1), _SEED)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(itk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(*steps, _MAX_STEPS, _RELAXATION, 1e-12)
    radius = float(np.linalg.norm(size * fixed.GetSpacing())) / 5
    method.SetOptimizerScales([radius**2] * 3 + [1] * 3)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:
        return start
    rotation = np.reshape(correction.GetMatrix(), (3, 3))
    return start @ turn(rotation, centre, centre + correction.GetTranslation())
