"""`batch` fuses no two files of different shots."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage import data

from tests.files import save

SHOTS = [data.astronaut()[y : y + 160, x : x + 160] for y in (0, 170, 340) for x in (0, 170, 340)]
SECONDS = [0, 7, 30, 41, 90, 97, 150, 171, 180]
SLIPS = [
    ([1, 2, 3, 4, 5], [0, 1, 2, 3, 4]),
    ([0, 1, 2, 3, 4], [3, 4, 5, 6, 7]),
    ([0, 1, 2, 3, 5, 6], [0, 1, 2, 3, 4, 5, 6]),
    ([0, 1, 3, 4, 5, 6], [0, 1, 2, 3, 4, 6]),
]


def save_shots(thermal, visible):
    for number, shot in enumerate(thermal):
        save(f"ir/IR{number}.png", 255 - SHOTS[shot][..., 0])
    for number, shot in enumerate(visible):
        save(f"vi/VIS{number}.png", SHOTS[shot])


def save_times(thermal, visible, late=3600):
    for side, shots, delay in ("ir", thermal, 0), ("vi", visible, late):
        for number, shot in enumerate(shots):
            when = datetime(2024, 5, 1) + timedelta(seconds=SECONDS[shot] + delay + number % 2)
            exif = Image.Exif()
            exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"{when:%Y:%m:%d %H:%M:%S}"}
            save(f"{side}/{number}.jpg", np.full((16, 16), 99, np.uint8), exif=exif)


@pytest.mark.parametrize("saver", [save_shots, save_times])
@pytest.mark.parametrize(("thermal", "visible"), SLIPS)
def test_slipped_counters_are_refused_before_any_work(cli, saver, thermal, visible):
    saver(thermal, visible)
    command = "batch", "ir", "vi", "-o", "out", "--task", "infrared"
    assert "a missing shot" in cli(*command, status=1).stderr
    assert not Path("out").exists()
    cli(*command, "--trust-names")


def test_a_slip_at_the_last_shot_shows_in_the_file_left_over(cli):
    save_shots([0, 1, 2, 3, 4], [0, 1, 2, 4])
    assert (
        "VIS3.png looks like ir/IR4.png" in cli("batch", "ir", "vi", "-o", "out", status=1).stderr
    )


@pytest.mark.parametrize("saver", [save_shots, save_times])
def test_true_pairs_pass_whatever_the_clocks(cli, saver):
    saver(range(9), range(9))
    assert cli("batch", "ir", "vi", "-o", "out").stdout.startswith("9 fused")


def test_two_sides_are_not_fused_as_one_stack(cli):
    save_times(range(3), range(3))
    assert "sparsefuse batch" in cli("fuse", "ir", "vi", "-o", "f.png", status=2).stderr
