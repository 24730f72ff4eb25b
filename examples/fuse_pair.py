"""Fuse images from Python: `python examples/fuse_pair.py [A B ...]` writes fused.png.

Without arguments it blurs each half of a photograph in turn, and fuses those.
"""

import sys

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

import sparsefuse as sf

if sys.argv[1:]:
    sources = [sf.read_image(path) for path in sys.argv[1:]]
else:
    sharp = data.camera()
    blurred = ndimage.gaussian_filter(sharp, 3)
    is_left = np.arange(sharp.shape[1]) < sharp.shape[1] // 2
    sources = [np.where(is_left, sharp, blurred), np.where(is_left, blurred, sharp)]

print("task:", sf.detect_task(sources))
Image.fromarray(sf.fuse(sources)).save("fused.png")
