"""Compare methods: `python examples/compare_methods.py [DATASET]` writes report/index.html.

Without a dataset it makes one scene, by blurring each half of a photograph in turn.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

import sparsefuse as sf

dataset = Path(sys.argv[1] if sys.argv[1:] else "coins")
if not sys.argv[1:]:
    dataset.mkdir(exist_ok=True)
    truth = data.coins()
    blurred, is_top = ndimage.gaussian_filter(truth, 2), np.arange(len(truth))[:, None] < 150
    a, b = np.where(is_top, truth, blurred), np.where(is_top, blurred, truth)
    for name, image in {"a": a, "b": b, "truth": truth}.items():
        Image.fromarray(image).save(dataset / f"{name}.png")

methods = ["itfsae", "lp-sr", "nsct", "gff", "laplacian", "average"]
summary = sf.compare(dataset, "report", methods, metrics=["qabf", "ms_ssim"]).summary()
for row in summary:
    print(f"{row.label:10}", *(f"{name} {mean.value:.3f}" for name, mean in row.means.items()))
