"""The scenes with people: every other one to fit `auto` on, and the rest to report on."""

import sys

import numpy as np
from _common import DATA
from scipy import ndimage

sys.path.append(str(DATA.parent / "tools"))
import people

SCENES = sorted((DATA / "people").iterdir())
FITTED, HELD_OUT = SCENES[::2], SCENES[1::2]


def sky_in(infrared, visible):
    """Return what is cold, bright and joined to the top of two unit-range planes."""
    is_like = (visible > 0.5) & (infrared < 0.4) & (visible - infrared > 0.3)
    labels = ndimage.label(ndimage.binary_erosion(is_like, iterations=2, border_value=1))[0]
    return np.isin(labels, labels[:8]) & (labels > 0)


def sky_halo(infrared, visible, fused):
    """Return how many levels darker the sky is than its least darkened tenth, or NaN if small."""
    sky = sky_in(people.luma(infrared) / 255, people.luma(visible) / 255)
    darkening = (people.luma(visible) - people.luma(fused))[sky]
    return (darkening - np.quantile(darkening, 0.1)).clip(0).mean() if sky.sum() > 500 else np.nan
