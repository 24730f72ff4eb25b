"""Three slices through a fused volume, as a radiologist lays them out."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from sparsefuse.fusion._colorbar import with_colorbar
from sparsefuse.fusion._scene import Scene
from sparsefuse.image import Image
from sparsefuse.io._sheets import FONT

_SIDE, _TEXT = 512, 16
# Of right, anterior and superior: the axis across each view, and what lies at its left and top
_VIEWS = (2, "R", "A"), (1, "R", "S"), (0, "A", "S")


def preview(fused: Image, scene: Scene) -> Image:
    """They cross at the coloured source's peak, or else in the middle. `fused` is 8-bit."""
    from nibabel import orientations

    assert fused.affine is not None
    time, *place = _crossing(scene)
    turn = orientations.io_orientation(fused.affine)
    order = np.argsort(turn[:, 0])
    voxels = orientations.apply_orientation(fused.at((time,)).to_array().swapaxes(0, 2), turn)
    spacings = np.linalg.norm(fused.affine[:3, :3], axis=0)[order]
    point = np.array(place[::-1])[order]
    point = np.where(turn[order, 1] > 0, point, np.subtract(voxels.shape[:3], 1) - point)
    lengths = np.multiply(voxels.shape[:3], spacings)
    sides = np.maximum(np.rint(lengths * _SIDE / lengths.max()), 1).astype(int)
    panels = [
        _panel(np.moveaxis(voxels, axis, 0)[point[axis]], np.delete(sides, axis), *letters)
        for axis, *letters in _VIEWS
    ]
    height = max(max(len(each) for each in panels), _SIDE // 2)
    margins = ([((x := height - len(each)) // 2, x - x // 2), (0, 0), (0, 0)] for each in panels)
    sheet = Image(np.hstack(list(map(np.pad, panels, margins, strict=True))), "YXS", "RGB")
    return with_colorbar(sheet, scene, scene.overlay) if scene.overlay else sheet


def _crossing(scene: Scene) -> tuple[int, ...]:
    """Return a time point, slice, row and column."""
    middle = 0, *(side // 2 for side in (scene.outer_shape[-1], *scene.shape))
    if not scene.overlay:
        return middle
    function, peak, place = scene.images[scene.mapped], 0.0, middle
    for index in np.ndindex(function.outer_shape):
        sizes = np.abs(np.nan_to_num(function.at(index).to_array()))
        if sizes.max() > peak:
            peak, place = (
                sizes.max(),
                (*index, *map(int, np.unravel_index(sizes.argmax(), sizes.shape))),
            )
    return place


def _panel(cut: NDArray[Any], size: NDArray[Any], left: str, top: str) -> NDArray[np.uint8]:
    upright = PIL.Image.fromarray(np.ascontiguousarray(cut.swapaxes(0, 1)[::-1, ::-1]))
    picture = upright.convert("RGB").resize(tuple(size.tolist()), PIL.Image.Resampling.BILINEAR)
    margin, font = 3 * _TEXT // 2, ImageFont.truetype(FONT, _TEXT)
    panel = PIL.Image.new("RGB", (picture.width + 2 * margin, picture.height + 2 * margin))
    panel.paste(picture, (margin, margin))
    draw = ImageDraw.Draw(panel)
    draw.text((margin / 2, panel.height / 2), left, "white", font, "mm")
    draw.text((panel.width / 2, margin / 2), top, "white", font, "mm")
    return np.asarray(panel)
