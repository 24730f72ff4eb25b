"""Known warps, for the tests and the benchmark of alignment."""

import json

import numpy as np
from PIL import Image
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
    return np.hypot(*(mapped(found, np.c_[x, y]) - mapped(expected, np.c_[x, y])).T).mean()


def mapped(matrix, points):
    return transform.ProjectiveTransform(matrix)(points)


def keystone(shape, share):
    """Tilt about the centre, so that one side grows by `share` and the other shrinks."""
    centre = np.eye(3)
    centre[:2, 2] = np.array(shape[1::-1]) / 2
    return centre @ [[1, 0, 0], [0, 1, 0], [2 * share / shape[1], 0, 1]] @ np.linalg.inv(centre)


def rig_points(scene):
    """Return an unaligned pair's points, as (n_points, 2 sources, x and y)."""
    return np.reshape(json.loads((scene / "points.json").read_text()), (-1, 2, 2))


def on_sensor(thermal, points, size):
    """Crop and average a thermal image down to a smaller sensor's, and move its points along."""
    step = min(np.divide(thermal.shape[1::-1], size))
    corner = ((thermal.shape[1::-1] - step * np.array(size)) / 2).clip(0)
    box = (*corner, *(thermal.shape[1::-1] - corner))
    small = Image.fromarray(thermal).resize(size, Image.Resampling.BOX, box)
    points = np.stack([(points[:, 0] + 0.5 - corner) / step - 0.5, points[:, 1]], axis=1)
    return np.asarray(small), points


def thermal_error(rig, points):
    """Return how far a pair's transform is from its points, in the first source's pixels."""
    matrix = rig.matrices[0] @ np.linalg.inv(rig.matrices[1])
    return np.hypot(*(mapped(matrix, points[:, 1]) - points[:, 0]).T).mean()
