"""Slow, obvious versions of the algorithms, in float64."""

import numpy as np


def simultaneous_omp(views, dictionary, limit, max_error=0.0):
    """Code one signal's views, of shape (n_sources, n_features); return support and codes."""
    views, dictionary = views.astype(float), dictionary.astype(float)
    directions = dictionary / np.linalg.norm(dictionary, axis=1, keepdims=True)
    support, codes = [], np.zeros((len(views), len(dictionary)))
    while len(support) < limit:
        residuals = views - codes @ dictionary
        if np.linalg.norm(residuals, axis=1).max() <= max(max_error, 1e-12):
            break
        support.append(int(np.abs(residuals @ directions.T).sum(axis=0).argmax()))
        codes[:, support] = np.linalg.lstsq(dictionary[support].T, views.T)[0].T
    return support, codes


def patch_corners(shape, size, stride):
    rows, columns = (sorted({*range(0, side - size + 1, stride), side - size}) for side in shape)
    return [(top, left) for top in rows for left in columns]


def fuse_patches(images, size, stride, combine):
    """Apply `combine(details, means) -> patch` at each position, and average the overlaps."""
    total, count = np.zeros((2, *images[0].shape))
    for top, left in patch_corners(total.shape, size, stride):
        place = np.s_[top : top + size, left : left + size]
        patches = np.array([image[place].ravel() for image in images], float)
        means = patches.mean(axis=1)
        total[place] += combine(patches - means[:, None], means).reshape(size, size)
        count[place] += 1
    return total / count


def autoencoder_loss(inputs, encoder, decoder, hidden_bias, output_bias, objective):
    hidden = 1 / (1 + np.exp(-(inputs @ encoder + hidden_bias)))
    outputs = 1 / (1 + np.exp(-(hidden @ decoder + output_bias)))
    wanted, mean = objective.sparsity, hidden.mean(axis=0)
    divergence = wanted * np.log(wanted / mean) + (1 - wanted) * np.log((1 - wanted) / (1 - mean))
    return (
        np.sum((outputs - inputs - objective.offset) ** 2) / (2 * len(inputs))
        + objective.weight_decay / 2 * (np.sum(encoder**2) + np.sum(decoder**2))
        + objective.sparsity_weight * divergence.sum()
    )
