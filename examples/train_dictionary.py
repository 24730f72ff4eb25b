"""Train two dictionaries, test them on another photograph, and draw them in atoms.png."""

import numpy as np
from matplotlib.figure import Figure
from skimage import color, data, util

import sparsefuse as sf


def patches_of(photograph):
    patches = sf.extract_patches(color.rgb2gray(photograph).astype(np.float32), 8, stride=2)
    return patches - patches.mean(axis=1, keepdims=True)


seen, unseen = patches_of(data.astronaut()), patches_of(data.coffee())
dictionaries = {
    "dct": sf.dct_dictionary(),
    "sae": sf.learn_dictionary(seen, method="sae"),
    "ksvd": sf.learn_dictionary(seen, method="ksvd"),
}
sf.save_dictionary("ksvd.npz", dictionaries["ksvd"])

figure, residuals = Figure(figsize=(12, 4.4), layout="constrained"), {}
for axes, (name, atoms) in zip(figure.subplots(1, 3), dictionaries.items(), strict=True):
    residuals[name] = np.linalg.norm(unseen - sf.omp(unseen, atoms) @ atoms) / np.linalg.norm(
        unseen
    )
    grid = util.montage(atoms.reshape(-1, 8, 8), padding_width=1, fill=-1)
    axes.imshow(grid, cmap="gray", vmin=-0.4, vmax=0.4)
    axes.set(title=f"{name}: residual {residuals[name]:.3f}", xticks=[], yticks=[])
figure.savefig("atoms.png")
print(residuals)
