"""Scans are shown by what they are, in any order."""

import colorsys

import numpy as np
import pytest
from matplotlib import colormaps
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from tests.images import read_scene

nibabel = pytest.importorskip("nibabel")

Z, Y, X = np.ogrid[-8:8, -24:24, -24:24]
BODY = np.broadcast_to(np.hypot(Y, X) < 20, (16, 48, 48))
LESION, OTHER_SIDE, MUSCLE = (8, 24, 34), (8, 24, 14), (8, 10, 24)


def blob(x):
    return np.exp(-(Z**2 + Y**2 + (X - x) ** 2) / 18)


def scan(voxels, modality=None, **known):
    metadata = sf.Metadata(modality=modality, frame_of_reference="1.2", **known)
    return sf.Image(np.float32(voxels)[None], "TZYX", affine=np.eye(4), metadata=metadata)


HOUNSFIELD = np.where(BODY, 40 + 0 * X, -1000)
CT, PET = scan(HOUNSFIELD, "CT"), scan(0.6 * BODY + 12 * blob(10), "PT", unit="SUV")


def chroma(rgb):
    return np.ptp(rgb.astype(int), axis=-1)


def test_uptake_is_coloured_over_a_soft_tissue_window_in_either_order():
    (fused,) = sf.fuse([CT, PET])
    assert_array_equal(sf.fuse([PET, CT])[0], fused)
    assert_allclose(fused[MUSCLE], 127.5, atol=0.5)  # 40 HU is the window's middle.
    assert chroma(fused[LESION]) > 128
    assert not chroma(fused[PET.pixels[0] < 1]).any()
    assert not fused[~BODY].any()


def test_hue_tells_uptake_whatever_lies_beneath():
    values = np.broadcast_to(np.linspace(3, 12, 48), BODY.shape)
    hues = []
    for tissue in -100, 1000:
        pair = scan(values, "PT", unit="SUV"), scan(np.where(BODY, tissue, -1000), "CT")
        row = sf.fuse(pair)[0, 8, 24, 6:42]
        own = chroma(colormaps["plasma"](values[0, 0, 6:42] / 12, bytes=True)[:, :3])
        assert (chroma(row) > own / 2).all()
        hues.append(np.unwrap([colorsys.rgb_to_hsv(*x / 255)[0] for x in row], period=1))
    assert (np.diff(hues) > 0).all()
    assert_allclose(*hues, atol=0.01)


def test_a_stored_window_is_used_and_a_given_one_goes_to_the_ct(cli):
    bone = scan(HOUNSFIELD, "CT", window=(-460, 1540))
    assert_allclose(sf.fuse([PET, bone])[0][MUSCLE], 255 / 4, atol=0.5)
    for name, image in ("pet.nii", PET), ("ct.nii", CT):
        nibabel.Nifti1Image(image.pixels[0].T, np.eye(4)).to_filename(name)
    options = "-o", "out.nii", "--window", "240,800", "--colormap", "hot", "--no-align"
    for order in ("pet.nii", "ct.nii"), ("ct.nii", "pet.nii"):
        cli("fuse", *order, *options)
        fused = np.asarray(nibabel.load("out.nii").dataobj).T
        assert fused[MUSCLE].tolist() == (64, 64, 64)
        assert len(set(fused[8, 24, 37].tolist())) > 1


def test_a_signed_map_has_two_sides_and_a_clear_middle():
    noise = np.random.default_rng(0).normal(0, 0.3, BODY.shape)
    sources = [scan(BODY * 80.0), scan(BODY * noise + 9 * blob(10) - 7 * blob(-10))]
    (fused,) = sf.fuse(sources)
    assert_array_equal(sf.fuse(sources[::-1])[0], fused)
    assert fused[LESION][0] > 2 * fused[LESION][2].astype(int)
    assert fused[OTHER_SIDE][2] > 2 * fused[OTHER_SIDE][0].astype(int)
    assert not chroma(fused[np.abs(sources[1].pixels[0]) < 2]).any()
    (positive,) = sf.fuse(sources, "overlay", above=4)
    assert_array_equal(chroma(positive) > 0, sources[1].pixels[0] > 4)


def test_two_anatomies_lie_under_the_uptake():
    marrow = scan(100 * BODY + 800 * blob(-10), "MR")
    (fused,) = sf.fuse([marrow, PET, CT])
    assert chroma(fused[LESION]) > 128
    assert fused[OTHER_SIDE].min() > fused[MUSCLE].max() + 50


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1)])
def test_a_preview_is_laid_out_by_the_patient_and_not_by_the_file(cli, axes, signs):
    """The lesion is to the right, in front and high up."""
    turn = np.eye(3)[list(axes)] * signs
    affine = nibabel.affines.from_matvec(turn, -turn @ np.full(3, 19.5))
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((40,) * 3), 0, -1))
    uptake = np.exp(-np.sum((places - (10, 12, 8)) ** 2, axis=-1) / 12)
    for name, voxels in ("pet.nii", uptake), ("mr.nii", 0 * uptake + 50):
        nibabel.Nifti1Image(np.float32(voxels), affine).to_filename(name)
    cli("fuse", "pet.nii", "mr.nii", "-o", "out.png", "--colormap", "autumn", "--no-align")
    picture = sf.read_image("out.png")
    side = len(picture)
    for panel in np.split(chroma(picture[:, : 3 * side]), 3, axis=1):
        assert (np.argwhere(panel > 100).mean(axis=0) < 0.4 * side).all()
    assert chroma(picture[:, 3 * side :]).max() > 200  # The bar


def test_real_false_colours_keep_their_hue_and_the_edges(shared):
    kept, scores = [], []
    for scene in (shared / "data/medical").iterdir():
        fused = sf.fuse(pair := read_scene(scene))
        scores.append(sf.score(pair, fused, "qabf")["qabf"])
        if scene.name.startswith(("pet", "spect")):
            own = chroma(pair[0])
            kept.append(chroma(fused)[own > 127] > own[own > 127] / 2)
    assert np.concatenate(kept).mean() >= 0.97
    assert np.mean(scores) >= 0.68
