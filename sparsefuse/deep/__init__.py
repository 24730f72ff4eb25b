"""DenseFuse, its Sobel loss and refined feature fusion. Needs the `torch` extra."""

from sparsefuse._extras import require

require("torch", "torch")

from sparsefuse.deep._loss import SobelLoss  # noqa: E402
from sparsefuse.deep._networks import DenseFuse, U2Fusion  # noqa: E402
from sparsefuse.deep._rules import laplacian_energies, refined_weights  # noqa: E402
from sparsefuse.deep._weights import load_densefuse, load_u2fusion  # noqa: E402

__all__ = [
    "DenseFuse",
    "SobelLoss",
    "U2Fusion",
    "laplacian_energies",
    "load_densefuse",
    "load_u2fusion",
    "refined_weights",
]
