"""Pictures of what training made, and of how it went."""

import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def atom_picture(dictionary: NDArray[Any]) -> NDArray[np.uint8]:
    """Draw square atoms on a grid, each at full contrast with zero as mid-grey."""
    n_atoms, size = len(dictionary), math.isqrt(dictionary[0].size)
    n_columns = math.ceil(math.sqrt(n_atoms))
    atoms = dictionary.reshape(n_atoms, size, size)
    atoms = 127.5 + 127.5 * atoms / np.maximum(np.abs(atoms).max((1, 2), keepdims=True), 1e-30)
    zoom = max(32 // size, 1)
    atoms = atoms.repeat(zoom, axis=1).repeat(zoom, axis=2)
    cells = np.pad(atoms, [(0, -n_atoms % n_columns), (1, 1), (1, 1)], constant_values=255)
    rows = cells.reshape(-1, n_columns, *cells.shape[1:])
    return np.rint(np.vstack([np.hstack(row) for row in rows])).astype(np.uint8)


def plot_losses(
    file: IO[bytes], curves: dict[str, NDArray[Any]], unit: str, scale: str = "linear"
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for label, losses in curves.items():
        axes.plot(
            np.arange(1, len(losses) + 1),
            losses,
            label=label,
            linewidth=1,
            marker="." if len(losses) < 100 else "",
        )
    axes.set(xlabel=unit, ylabel="loss", yscale=scale)
    axes.legend()
    figure.savefig(file, format="png", dpi=120)
