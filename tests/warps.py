"""Known warps, for the tests and the benchmark of alignment."""

import numpy as np
from skimage import transform


def random_warp(shape, rng):
    """Up to 25 pixels, 3 degrees and 4%, from the fixed image's (x, y) to the moving one's."""
    centre, shift = np.array(shape[1::-1]) / 2, rng.uniform(-17, 17, 2)
    turn = transform.SimilarityTransform(
        scale=rng.uniform(0.96, 1.04), rotation=np.radians(rng.uniform(-3, 3))
    )
    matrix = turn.params.copy()
    matrix[:2, 2] = centre + shift - matrix[:2, :2] @ centre
    return matrix


def breathing(shape, n_frames):
    """Grow by 3% and creep by a few pixels, evenly along a stack."""
    centre, matrices = np.array(shape[1::-1]) / 2, []
    for share in np.linspace(0, 1, n_frames):
        shift = share * ([2, -1] - 0.03 * centre)
        matrices.append(transform.SimilarityTransform(scale=1 + 0.03 * share, translation=shift))
    return [each.params for each in matrices]


def moved(image, matrix, shape=None):
    result = transform.warp(
        image, np.linalg.inv(matrix), output_shape=shape, order=3, mode="edge", preserve_range=True
    )
    return np.rint(result).astype(np.uint8)


def mean_error(found, expected, shape):
    y, x = np.mgrid[0.1:0.9:5j, 0.1:0.9:5j].reshape(2, -1) * np.array(shape[:2])[:, None]
    return np.hypot(*((found - expected) @ [x, y, x**0])[:2]).mean()
