"""Pictures side by side, with captions."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
_MIN_WIDTH, _MAX_SIDE = 256, 1024
_MAX_COLUMNS = 5


def contact_sheet(panels: Sequence[tuple[str, NDArray[np.uint8]]]) -> NDArray[np.uint8]:
    """Lay out 8-bit pictures of one size, each with its caption, in rows of equal length."""
    height, width = panels[0][1].shape[:2]
    scale = min(_MAX_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    line = max(size[0], _MIN_WIDTH) // 12
    cell = max(size[0], _MIN_WIDTH) + line // 4, size[1] + line * 5 // 4
    n_rows = math.ceil(len(panels) / _MAX_COLUMNS)
    n_columns = math.ceil(len(panels) / n_rows)
    sheet = Image.new("RGB", (n_columns * cell[0], n_rows * cell[1]), "white")
    font = ImageFont.truetype(FONT, line * 2 // 3)
    for index, (caption, pixels) in enumerate(panels):
        left, top = index % n_columns * cell[0] + line // 8, index // n_columns * cell[1]
        sheet.paste(Image.fromarray(pixels).convert("RGB").resize(size), (left, top + line // 8))
        text = caption.encode(errors="replace").decode()  # File names need not be Unicode.
        squeeze = min(0.95 * cell[0] / (font.getlength(text) or 1), 1)
        fitted = font.font_variant(size=max(font.size * squeeze, 1))
        ImageDraw.Draw(sheet).text((left, top + size[1] + line // 4), text, "black", fitted)
    return np.asarray(sheet)
