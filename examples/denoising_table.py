"""Rebuild three entries of Elad and Aharon's (2006) denoising table, beside the published ones.

Usage: python examples/denoising_table.py FOLDER

FOLDER holds the classic grey test images barbara.png, boat.png and house.png. As in the paper, the
noise is not clipped, and each PSNR is the mean over five draws of it.
"""

import sys
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import sparsefuse as sf

SIGMA = 25
PUBLISHED = {"barbara": 29.60, "boat": 29.28, "house": 32.15}

if len(sys.argv) != 2:
    sys.exit(__doc__)
print("| Image | Published | Sigma given | Sigma estimated |\n|---|---|---|---|")
measured = {}
for name, published in PUBLISHED.items():
    truth = sf.read_image(Path(sys.argv[1], f"{name}.png")).astype(float)
    draws = np.random.default_rng(0).normal(truth, SIGMA, (5, *truth.shape))
    given, estimated = measured[name] = [
        np.mean(
            [peak_signal_noise_ratio(truth, sf.denoise(x, sigma), data_range=255) for x in draws]
        )
        for sigma in (SIGMA, None)
    ]
    print(f"| {name.title()} | {published:.2f} | {given:.2f} | {estimated:.2f} |")
