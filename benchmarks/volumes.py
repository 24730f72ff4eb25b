"""Volumes: `python benchmarks/volumes.py [registration] [whole_body]`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _common import DATA, heading, row, run
from scipy import ndimage
from scipy.spatial.transform import Rotation

import sparsefuse as sf
from tests.scans import save_series

UNRELATED = [
    (head, f"STS_002/{trunk}")
    for head in ("chris_t1.nii.gz", "chris_PD.nii.gz", "spm152.nii.gz")
    for trunk in ("CT", "MR_T1", "PET")
]


def volume(name):
    return sf.open_images(DATA / "volumes" / name)[0]


def centre(image):
    return image.affine @ [*(np.array(image.pixels.shape[:0:-1]) - 1) / 2, 1]


def displacement(image, seed, millimetres=30, degrees=15):
    """A shift and a turn about the volume's centre, of just these sizes, in random directions."""
    axis, way = (x / np.linalg.norm(x) for x in np.random.default_rng(seed).normal(size=(2, 3)))
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
    matrix[:3, 3] = (centre(image) - matrix @ centre(image))[:3] + millimetres * way
    return matrix


def simulated(image, levels, tones, blur, steps, noise):
    """Another scanner's view of a volume: other tones, blurred by some mm, coarser and noisy."""
    spacing = np.linalg.norm(image.affine[:3, :3], axis=0)[::-1]
    voxels = ndimage.gaussian_filter(image.to_array()[0].astype(float), 1 / spacing)
    voxels = ndimage.gaussian_filter(np.interp(voxels, levels, tones), blur / 2.355 / spacing)
    voxels = voxels[tuple(slice(None, None, step) for step in steps[::-1])]
    voxels += noise * np.sqrt(voxels) * np.random.default_rng(0).normal(size=voxels.shape)
    affine = image.affine @ np.diag([*steps, 1])
    return sf.Image(voxels[np.newaxis], "TZYX", affine=affine, name="simulated")


def pairs():
    """Yield a name, the volume to displace, the other, and whether the files give a pose."""
    t1, ct = volume("chris_t1.nii.gz"), volume("STS_002/CT")
    yield "MR/MR, head", volume("chris_PD.nii.gz"), t1, False
    yield "CT/MR, trunk", volume("STS_002/MR_T1"), ct, True
    yield "PET/CT, trunk", volume("STS_002/PET"), ct, True
    t2 = [0, 15, 35, 70, 110, 255], [0, 0, 1, 0.6, 0.35, 0.5]
    yield "Simulated MR/MR", simulated(t1, *t2, 2, (1, 1, 5), 0.05), t1, True
    tissues = [-500, -200, -60, 20, 200, 1000]
    mr = simulated(ct, tissues, [0, 1, 1, 0.3, 0.5, 0.05], 2, (2, 2, 1), 0.05)
    yield "Simulated CT/MR", mr, ct, True
    pet = simulated(ct, tissues, [0, 0.25, 0.25, 0.7, 1, 0.5], 7, (5, 5, 1), 0.1)
    yield "Simulated PET/CT", pet, ct, True


def found(image, other, start):
    """Return the pose from the undisplaced volume to the other, or None if it is refused."""
    try:
        transform = sf.register(
            [image.replace(affine=start @ image.affine), other],
            reference=0,
            different_patients=True,
        )
    except ValueError:
        return None
    return transform.matrices[1] @ start


def errors(poses, truth, image):
    """Return the worst millimetres at the volume's centre, and the worst degrees."""
    misses = np.linalg.inv(truth) @ poses
    turns = Rotation.from_matrix(misses[:, :3, :3]).magnitude()
    shifts = np.linalg.norm(misses @ centre(image) - centre(image), axis=1)
    return f"{shifts.max():.2f} mm, {np.degrees(turns.max()):.2f}°"


def registration(seeds=range(200, 210)):
    """The constants were set on seeds under 110."""
    heading(
        "Pair", "Refused", "From the undisplaced fit", "From the files' pose", "CPU s", "Seconds"
    )
    for name, image, other, has_truth in pairs():
        own, poses, times = found(image, other, np.eye(4)), [], []
        for seed in seeds:
            start = time.process_time(), time.perf_counter()
            poses.append(found(image, other, displacement(image, seed)))
            times.append(np.subtract((time.process_time(), time.perf_counter()), start))
        kept = np.array([each for each in poses if each is not None])
        stated = errors(kept, np.eye(4), image) if has_truth else "no truth"
        row(name, len(poses) - len(kept), errors(kept, own, image), stated, *np.max(times, axis=0))
    accepted = [
        found(image, volume(other), displacement(image, seed)) is not None
        for name, other in UNRELATED
        for image in [volume(name)]
        for seed in seeds[:3]
    ]
    print(f"\nA head with a trunk: {sum(accepted)} of {len(accepted)} accepted.")


PLAIN_OVERLAY = """
import sys
import matplotlib, numpy as np, SimpleITK as sitk
pet, ct = (sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(x)) for x in sys.argv[1:3])
pet = sitk.Resample(sitk.Cast(sitk.RescaleIntensity(pet, 0, 255), sitk.sitkUInt8), ct)
grey = sitk.Cast(sitk.IntensityWindowing(ct, -160, 240, 0, 127), sitk.sitkUInt8)
colours = matplotlib.colormaps["plasma"](range(256), bytes=True)[:, :3] // 2
blend = colours[sitk.GetArrayViewFromImage(pet)]
blend += sitk.GetArrayViewFromImage(grey)[..., None]
(fused := sitk.GetImageFromArray(blend)).CopyInformation(ct)
sitk.WriteImage(fused, sys.argv[3])
"""


def save_mirrored(folder, voxels, shape, spacing, **tags):
    voxels = np.pad(voxels, [(0, x) for x in np.subtract(shape, voxels.shape)], "symmetric")
    positions = np.outer(np.arange(shape[0]), [0, 0, spacing[0]])
    save_series(folder, positions=positions, voxels=voxels, PixelSpacing=spacing[1:], **tags)


def whole_body():
    """A CT of 512x512x400 with its PET, from DICOM, beside a 50% overlay by SimpleITK."""
    ct, pet = (volume(f"STS_002/{name}").to_array()[0] for name in ("CT", "PET"))
    heading("Output", "Seconds", "MB")
    with tempfile.TemporaryDirectory() as folder:
        sources = [Path(folder, name) for name in ("pet", "ct")]
        tags = {"Modality": "PT", "SeriesNumber": 2}
        save_mirrored(sources[0], np.uint16(1000 * pet), (245, 168, 168), [3.27, 3, 3], **tags)
        save_mirrored(sources[1], np.int16(ct), (400, 512, 512), [2, 0.98, 0.98])
        for name in "fused.nii.gz", "fused.dcm", "preview.png":
            row(name, *min(run("fuse", *sources, "-o", Path(folder, name)) for _ in range(3)))
        peer = [sys.executable, "-c", PLAIN_OVERLAY]
        row("SimpleITK, .nii.gz", *run(*sources, Path(folder, "plain.nii.gz"), program=peer))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["registration", "whole_body"]:
        globals()[name]()
