"""Fuse an infrared and a visible image by DenseFuse's three rules, and draw them in maritime.png.

Usage: python examples/maritime.py INFRARED VISIBLE. It needs the torch extra.
"""

import sys

from matplotlib.figure import Figure

import sparsefuse as sf

if len(sys.argv) != 3:
    sys.exit(__doc__)
sources = [sf.read_image(path) for path in sys.argv[1:]]
images = dict(zip(["infrared", "visible"], sources, strict=True))
for method in "average", "refined-densefuse", "densefuse-add", "densefuse-l1":
    images[method] = sf.fuse(sources, method, task="infrared")

height, width = sources[0].shape[:2]
figure = Figure(figsize=(15, 10 * height / width + 0.8), layout="constrained")
for axes, (title, image) in zip(figure.subplots(2, 3).flat, images.items(), strict=True):
    axes.imshow(image, cmap="gray", clim=(0, 255) if image.dtype == "uint8" else None)
    if title not in ("infrared", "visible"):
        title += f", Qabf {sf.score(sources, image, 'qabf', task='infrared')['qabf']:.3f}"
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("maritime.png")
