"""The manual's commands and snippets run, its links lead somewhere, and it names every export."""

import importlib.util
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage import data

import sparsefuse as sf
from tests.devices import has_gpu
from tests.files import save
from tests.images import centred_patches, focus_stack, photograph, thermal_pair
from tests.radiometric import save_flir
from tests.workflows.test_sequences import write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {
    "densefuse": "torch",
    r"\.nii|\.dcm": "nibabel",
    r"\.mkv|\.mp4": "av",
    "dask": "dask",
    "zarr": "zarr",
}
QUICKLY = {
    "train densefuse": "--epochs 1",
    "train filters": "--steps 2",
    "train dictionary(?!.*-m (sae|online))": "-p n_iterations=1 -p batch_size=999",
    "train dictionary.*-m (sae|online)": "-p n_steps=5",
}


def has(module):
    return importlib.util.find_spec(module) is not None


def write_what_the_manual_mentions():
    infrared, visible = thermal_pair()
    frames = focus_stack(photograph(colour=True))
    for name, image in zip(
        ("ir.png", "vis.png", "a.png", "b.png"), [infrared, visible, *frames], strict=True
    ):
        save(name, image)
    for index, (name, frame) in enumerate(zip(("near", "far"), frames, strict=True)):
        for path in (
            f"{name}.jpg",
            *(f"{x}/{index}.png" for x in ("stacks/moss", "photos", "train")),
        ):
            save(path, frame)
        save(f"data/ir/{index}.png", infrared), save(f"data/vi/{index}.png", visible)
        save(f"mine/{index}.png", infrared // 2 + visible // 2)
        Path("stack").mkdir(exist_ok=True)
        tifffile.imwrite(f"stack/{index}.tif", frame * np.uint16(250))
    photo = data.astronaut()
    raw = 7300 - np.uint16(photo[64:448:2, 64:448:2, 1])
    for thermal, rgb in ("thermal/0", "rgb/0"), ("thermal", "photo"), ("thermal2", "photo2"):
        save(f"{thermal}.tif", raw), save(f"{rgb}.jpg", photo)
    sf.register([raw, photo], points=[[(0, 0), (64, 64)], [(100, 0), (264, 64)]]).save("rig.json")
    for path in "FLIR.jpg", "site/0.jpg":
        save_flir(path, 10 + infrared[::4, ::4] / 8, visible, (1, 0, 0))
    if has("av"):
        write_video("ir.mkv", [infrared] * 2)
        write_video("vis.mp4", [visible] * 2, layout="yuv420p", codec="libx264")
    if has("zarr"):
        import zarr

        zarr.save_array("ir.zarr", infrared), zarr.save_array("vis.zarr", visible)
    if has("nibabel"):
        import nibabel
        from pydicom import examples

        for name, volume in ("pet", infrared / 30), ("mri", visible):
            nibabel.save(nibabel.Nifti1Image(np.dstack([volume] * 2), np.eye(4)), f"{name}.nii.gz")
        examples.ct.save_as("ct.dcm"), examples.ct.save_as("mr.dcm")
    names = {"infrared": infrared, "visible": visible, "cameras": [(infrared, visible)] * 2}
    names |= {"signals": centred_patches(visible), "dictionary": sf.dct_dictionary()}
    return names | {
        "sf": sf,
        "image": visible,
        "fused": infrared,
        "__name__": __name__,
    }


def examples_in(page):
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            yield language, code
        else:
            yield from (
                ("sh", each) for each in re.findall(r"(?:^|&& )sparsefuse (.*)", code, re.M)
            )


@pytest.mark.parametrize("page", [x for x in PAGES if any(examples_in(x))], ids=lambda x: x.name)
def test_examples_run(cli, page):
    names, lacking = write_what_the_manual_mentions(), set()
    for language, code in examples_in(page):
        missing = {
            name for pattern, name in NEEDS.items() if re.search(pattern, code) and not has(name)
        }
        missing |= {"a GPU"} if "cuda" in code and not has_gpu() else set()
        lacking |= missing
        if missing:
            continue
        if language == "python":
            exec(code, names)
            continue
        quickly = " ".join(more for pattern, more in QUICKLY.items() if re.search(pattern, code))
        arguments = shlex.split(code, comments=True) + shlex.split(quickly)
        cli(*arguments)
        assert "-o" not in arguments or Path(arguments[arguments.index("-o") + 1]).exists()
    if lacking:
        pytest.skip(f"ran all but what needs {', '.join(sorted(lacking))}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]


def test_the_reference_names_every_export():
    text = (ROOT / "docs/library.md").read_text()
    assert [name for name in sf.__all__ if not re.search(rf"`{name}\b", text)] == []
