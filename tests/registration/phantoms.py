"""Volumes drawn from a formula, so that any grid and pose of them is exact."""

import numpy as np
from scipy.spatial.transform import Rotation

import sparsefuse as sf
from sparsefuse.image import Metadata

T1, T2 = [0, 400, 900, 650, 150], [0, 700, 200, 450, 1000]


def rigid(degrees=(0, 0, 0), offset=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    matrix[:3, 3] = offset
    return matrix


def centred(shape, spacing):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -np.multiply(spacing, np.subtract(shape[::-1], 1)) / 2
    return affine


def places(affine, shape):
    """(z, y, x, 3), in millimetres."""
    return np.moveaxis(np.indices(shape)[::-1], 0, -1) @ affine[:3, :3].T + affine[:3, 3]


def volume(voxels, affine, **metadata):
    return sf.Image(voxels[np.newaxis], "TZYX", affine=affine, metadata=Metadata(**metadata))


def body(tones, shape=(40, 48, 44), affine=None, seed=0, outline=(52, 62, 48), **metadata):
    """An ellipsoid with organs of three tissues in it."""
    affine = centred(shape, (3, 3, 3)) if affine is None else affine
    rng, points = np.random.default_rng(seed), places(affine, shape)
    inside = np.linalg.norm(points / outline, axis=-1) < 1
    tissues = inside.astype(int)
    for index in range(45):
        centre, radii = rng.uniform(-45, 45, 3), rng.uniform(6, 16, 3)
        tissues[inside & (np.linalg.norm((points - centre) / radii, axis=-1) < 1)] = 2 + index % 3
    noise = np.random.default_rng(tones).normal(0, 15, shape)
    return volume(abs(np.take(tones, tissues) + noise).astype(np.float32), affine, **metadata)


def displaced(image, pose):
    return image.replace(affine=pose @ image.affine)
