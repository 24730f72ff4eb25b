"""Rebuild Table 2 of the refined DenseFuse paper, beside its published figures.

Usage: python examples/densefuse_table.py TNO CHECKPOINTS FUSIONGAN

TNO holds Hui Li's 21 pairs, named 01 to 21. CHECKPOINTS holds the authors' DenseFuse and U2Fusion
files. FUSIONGAN holds that method's published images. The report goes to table2/.
"""

import sys
from pathlib import Path

import sparsefuse as sf

PUBLISHED = {
    "Low pass": [6.470, 0.468, 1.634, 0.401, 0.283, 0.689, 0.858],
    "GTF": [6.637, 0.425, 1.028, 0.437, 0.420, 0.704, 0.814],
    "U2Fusion": [6.745, 0.424, 1.810, 0.362, 0.339, 0.695, 0.925],
    "DenseFuse addition": [6.665, 0.442, 1.849, 0.427, 0.416, 0.732, 0.930],
    "DenseFuse l1": [6.846, 0.474, 1.712, 0.431, 0.381, 0.720, 0.860],
    "Refined DenseFuse": [6.341, 0.496, 1.627, 0.440, 0.423, 0.765, 0.894],
    "FusionGAN": [6.355, 0.219, 1.472, 0.371, 0.361, 0.655, 0.731],
}

if len(sys.argv) != 4:
    sys.exit(__doc__)
tno, checkpoints, fusiongan = map(Path, sys.argv[1:])
densefuse = checkpoints / "densefuse_model_bs2_epoch4_all_weight_1e1.ckpt.data-00000-of-00001"
methods = {
    "Low pass": ("ratio", {}),
    "GTF": ("gtf", {}),
    "U2Fusion": ("u2fusion", {"weights": checkpoints / "u2fusion_model.ckpt.data-00000-of-00001"}),
    "DenseFuse addition": ("densefuse-add", {"weights": densefuse}),
    "DenseFuse l1": ("densefuse-l1", {"weights": densefuse}),
    "Refined DenseFuse": ("refined-densefuse", {}),
}
with sf.show_progress(disable=None, leave=False):
    comparison = sf.compare(
        tno,
        "table2",
        methods,
        externals={"FusionGAN": fusiongan},
        metrics="densefuse",
        task="infrared",
        exclude=["20"],
    )
summary = comparison.summary()
print("| Method | Scenes |", " | ".join(comparison.metrics), "|\n|" + "---|" * 9)
for row in summary:
    pairs = zip(row.means.values(), PUBLISHED[row.label], strict=True)
    cells = [f"{mean.value:.3f} ({published:.3f})" for mean, published in pairs]
    print("|", " | ".join([row.label, str(row.n_scenes), *cells]), "|")
print("\nThe published figure is in brackets.")
