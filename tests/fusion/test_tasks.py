"""The task is right, or the user is asked."""

import collections

import numpy as np
import pytest
from PIL import Image
from skimage import data

import sparsefuse as sf
from tests.files import save
from tests.images import focus_stack, luma, psnr
from tests.task_cases import cases, exposed


def test_no_research_image_is_given_the_wrong_task(shared):
    counts, wrong = collections.Counter(), []
    for name, task, sources in cases(shared / "data"):
        counts["all"] += 1
        try:
            wrong += [name] * (sf.detect_task(sources) != task)
        except ValueError:
            counts["refused"] += 1
    assert not wrong
    assert counts["all"] > 2000
    assert counts["refused"] < 0.03 * counts["all"]


def test_photographs_of_different_scenes_need_a_task(cli):
    for name, image in {"a": data.coffee(), "b": data.astronaut()}.items():
        Image.fromarray(image[:400, :500]).save(f"{name}.png")
    assert "--task" in cli("fuse", "a.png", "b.png", "-o", "f.png", status=2).stderr
    cli("fuse", "a.png", "b.png", "-o", "f.png", "--task", "focus")


@pytest.mark.parametrize("stops", [(-2, 0, 2), (2, -2)])
@pytest.mark.parametrize("name", ["coffee", "chelsea", "astronaut", "camera"])
def test_brackets_give_a_picture_like_the_middle_exposure(name, stops):
    middle = getattr(data, name)()
    brackets = [exposed(middle, each) for each in stops]
    assert sf.detect_task(brackets) == "exposure"
    fused = sf.fuse(brackets)
    assert psnr(fused, middle) > max(psnr(exposed(middle, x), middle) for x in (-2, 2)) + 6
    assert np.mean(luma(fused) > 254) <= np.mean(luma(middle) > 254) + 0.01


def test_a_folder_of_brackets_is_not_a_focus_stack(cli):
    for stops in -2, 0, 2:
        save(f"shots/{stops}.png", exposed(data.chelsea(), stops))
    assert "Task: exposure" in cli("fuse", "shots", "-o", "f.png").stderr


@pytest.mark.parametrize("name", ["coffee", "chelsea", "astronaut"])
def test_a_stack_whose_light_fades_is_no_bracket(name):
    near, far = focus_stack(getattr(data, name)())
    assert sf.detect_task([near, exposed(far, -1.5)]) == "focus"


def test_near_infrared_keeps_the_photographs_colours():
    photograph = data.coffee()
    near = np.uint8(photograph @ [0.9, 0.1, 0])
    assert sf.detect_task([near, photograph]) == "infrared"
    hues = [(x - luma(x)[..., None]).ravel() for x in (sf.fuse([near, photograph]), photograph)]
    assert np.corrcoef(hues)[0, 1] > 0.95
