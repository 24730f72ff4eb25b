"""Focus stacks with a known truth: some to fit `auto` on, and others to report on."""

import sys

import numpy as np
from _common import DATA, grey
from scipy import ndimage

sys.path.append(str(DATA.parent / "tools"))
from stacks import GAMMA, SCENES, render


def rendered(n_frames, noise=1.5, flicker=0.0, first=3, seed=0):
    """Yield the frames, truth and depth of each scene, on photographs that no fit has seen."""
    paths = sorted((DATA / "train/bsd100").iterdir())[first::25]
    for number, (scene, path) in enumerate(zip(SCENES, paths, strict=True)):
        yield render(scene, grey(path)[:320, :320], n_frames, seed + number, noise, flicker)


def for_fitting(number, side=320):
    """Return a clean stack and its truth, in 8-bit levels. Every third is of a pair's kind."""
    rng = np.random.default_rng(1000 + number)
    paths = sorted((DATA / "train/bsd200").iterdir())
    photo = _photograph(paths[number % len(paths)], side, rng)
    if number % 3 == 0:
        frames, truth = _cut_out(photo, rng.choice([2, 2, 2, 3]), rng)
    else:
        n_frames = round(2 * 30 ** rng.uniform())
        blur = 14 * rng.uniform(0.6, 1.5) * min(n_frames / 6, 1) ** 1.2
        scene = SCENES[rng.choice([0, 1, 1, 2, 2, 3])]
        frames, truth, _ = render(scene, photo, n_frames, 1000 + number, max_blur=blur)
    both = np.float32([*frames, truth])
    if rng.uniform() < 0.2:  # At high magnification even what is in focus is soft.
        both = ndimage.gaussian_filter(both, rng.uniform(0.5, 1.5), axes=(1, 2))
    both = both.astype(np.float16)
    return both[:-1], both[-1]


def _photograph(path, side, rng):
    """Some are enlarged or faint, as rooms and skin are plainer than these photographs."""
    photo = np.rot90(grey(path), rng.integers(4))[:side, :side].astype(float)
    if rng.uniform() < 0.3:
        photo = ndimage.zoom(photo[: side // 2, : side // 2], 2, order=3)
    if rng.uniform() < 0.3:
        photo = photo.mean() + (photo - photo.mean()) * rng.uniform(0.2, 0.7)
    return photo.clip(0, 255)


def _cut_out(photo, n_frames, rng):
    """Each frame is wholly sharp in its own region, with or without a veil from nearer ones."""
    fields = ndimage.gaussian_filter(rng.normal(size=(n_frames, *photo.shape)), 35, axes=(1, 2))
    regions, sigma, is_layered = fields.argmax(axis=0), rng.uniform(1, 3.5), rng.uniform() < 0.5
    light = (photo / 255) ** (gamma := GAMMA if is_layered else 1)

    def shot(focus):
        image = 0
        for layer in range(n_frames):
            blur = 0 if focus is None else sigma * abs(layer - focus)
            cover = 1.0 * ((regions == layer) | (layer == 0))
            if is_layered:
                own = np.roll(light, 53 * layer, (0, 1)) * cover
                own, cover = (ndimage.gaussian_filter(x, blur) for x in (own, cover))
            else:
                own = ndimage.gaussian_filter(light, blur) * cover
            image = image * (1 - cover) + own
        return 255 * np.clip(image, 0, 1) ** (1 / gamma)

    return list(map(shot, range(n_frames))), shot(None)
