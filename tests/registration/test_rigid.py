import json
import logging
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import sparsefuse as sf
from sparsefuse.registration.volumes._poses import find_poses
from tests.registration.phantoms import T1, T2, body, centred, displaced, places, rigid, volume

pytest.importorskip("SimpleITK")
nibabel = pytest.importorskip("nibabel")

POSE = rigid((10, -5, 10), (20, -20, 10))  # 15° and 30 mm
SLAB = 22, 60, 56
TILT = np.array([[1, 0, 0, 0], [0, 1, 0.4, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def other(affine=None, **metadata):
    return body(T2, SLAB, centred(SLAB, (2.2, 2.4, 4)) if affine is None else affine, **metadata)


def assert_near(pose, truth, centre=(0, 0, 0)):
    miss = np.linalg.inv(truth) @ pose
    assert np.linalg.norm(miss @ [*centre, 1] - [*centre, 1]) < 1
    assert np.degrees(Rotation.from_matrix(miss[:3, :3]).magnitude()) < 1


def checked(*volumes):
    return find_poses(volumes, 0, None, is_forced=False)[1:]


def save(path, image):
    nibabel.Nifti1Image(image.pixels[0].T, image.affine).to_filename(path)


@pytest.mark.parametrize(
    ("grid", "pose"),
    [(np.eye(4), POSE), (TILT, POSE), (rigid((0, 90, 0)), rigid((0, 12, 0), (-300, 40, 900)))],
    ids=["axial", "tilted", "sagittal and far"],
)
def test_a_planted_pose_is_found(grid, pose):
    moving = displaced(other(grid @ centred(SLAB, (2.2, 2.4, 4))), pose)
    assert_near(*checked(body(T1), moving), pose)


def test_size_is_no_matter():
    mouse = np.diag([0.05, 0.05, 0.05, 1])
    (pose,) = checked(displaced(body(T1), mouse), displaced(other(), mouse @ POSE))
    assert_near(np.linalg.inv(mouse) @ pose @ mouse, POSE)


def test_neither_threads_nor_order_matter():
    images = [body(T1), displaced(other(), POSE)]
    one = sf.register(images, reference=0, n_threads=1).matrices
    assert_array_equal(sf.register(images[::-1], reference=1, n_threads=3).matrices, one[::-1])
    assert_allclose(sf.register(images, reference=1).matrices[0] @ one[1], np.eye(4), atol=1e-9)


def test_a_series_in_time_is_matched_though_it_starts_empty_and_has_gaps():
    moving = displaced(other(), POSE)
    voxels = moving.pixels * np.float32([0, 1, 2]).reshape(3, 1, 1, 1)
    voxels[..., :4] = np.nan
    assert_near(*checked(body(T1), moving.replace(pixels=voxels)), POSE)


def test_volumes_in_place_stay_exactly():
    assert_array_equal(checked(body(T1), other(), body(T1)), [np.eye(4)] * 2)


@pytest.mark.parametrize("frame", [{"frame_of_reference": "1.2"}, {"space_code": 4}])
def test_one_frame_is_trusted_unless_aligning_is_asked_for(frame):
    images = body(T1, **frame), displaced(other(**frame), POSE)
    assert_array_equal(checked(*images), [np.eye(4)])
    assert_near(find_poses(images, 0, None, is_forced=True)[1], POSE)


def test_a_pet_moves_with_its_ct():
    pet = volume(np.ones((5, 5, 5)), POSE @ centred((5, 5, 5), (9, 9, 9)), frame_of_reference="1")
    poses = checked(body(T1), pet, displaced(other(frame_of_reference="1"), POSE))
    assert_array_equal(*poses)
    assert_near(poses[0], POSE)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, y, z: 1.0 * (x**2 + y**2 + z**2 < 1600),
        lambda x, y, z: np.maximum(100 - x**2 - y**2 - z**2, 0),
        lambda x, y, z: np.random.default_rng(0).random(x.shape),
        lambda x, y, z: x * np.exp(-(x**2 + y**2 + z**2) / 400),
        lambda x, y, z: 500 + x + 2 * y + z,
        lambda x, y, z: np.exp(-(x**2 + y**2 + z**2) / 2000),
        lambda x, y, z: np.nan * x,
    ],
    ids=["mask", "spot", "noise", "signed map", "ramp", "blur", "empty"],
)
def test_what_has_no_anatomy_is_left_with_a_note(draw, caplog):
    base = body(T1)
    plain = volume(draw(*np.moveaxis(places(base.affine, (40, 48, 44)), -1, 0)), base.affine)
    with caplog.at_level(logging.INFO, "sparsefuse"):
        assert_array_equal(checked(base, displaced(plain, POSE)), [np.eye(4)])
    assert "too little anatomy" in caplog.text


def test_another_body_is_refused():
    with pytest.raises(ValueError, match=r"no reliable alignment.*--no-align"):
        sf.fuse([body(T1), other(seed=1, outline=(40, 48, 200))])


def test_the_commands(cli):
    save("t1.nii", body(T1))
    save("t2.nii", displaced(other(), POSE))
    save("truth.nii", other())

    def fused(source, *options):
        arguments = source, "t1.nii", "-o", "out.nii", "--reference", "t1.nii", "--overwrite"
        notes = cli("fuse", *arguments, "-m", "average", *options).stderr
        return nibabel.load("out.nii", mmap=False).get_fdata(), notes

    truth, (found, notes) = fused("truth.nii", "--no-align")[0], fused("t2.nii")
    assert "Registered t2.nii to t1.nii: it was" in notes
    assert np.corrcoef(found.ravel(), truth.ravel())[0, 1] > 0.99
    assert np.corrcoef(fused("t2.nii", "--no-align")[0].ravel(), truth.ravel())[0, 1] < 0.9
    cli("register", "t2.nii", "t1.nii", "-o", "t.json", "--picture", "fit.png")
    assert sf.read_image("fit.png").shape[2] == 3
    assert json.loads(Path("t.json").read_text())["format_version"] == 2  # Refused before volumes
    assert_allclose(fused("t2.nii", "--transform", "t.json")[0], found, atol=1e-2)
    swapped = cli("fuse", "t1.nii", "t2.nii", "-o", "x.nii", "--transform", "t.json", status=1)
    assert "same order" in swapped.stderr
    cli("register", "t2.nii", "t1.nii", "-o", "h.json", "--homography", status=2)


def test_control_points(cli):
    save("t1.nii", body(T1))
    save("t2.nii", displaced(other(), POSE))
    ours = np.array([[30, 0, 0], [0, 40, 5], [-20, -20, 30]])
    rows = np.hstack([ours, nibabel.affines.apply_affine(POSE, ours)])
    points = [f"--point={','.join(map(str, each))}" for each in rows]
    command = "register", "t1.nii", "t2.nii", "-o", "t.json", "--reference", "0"
    assert "three or more" in cli(*command, *points[:2], status=2).stderr
    assert "outside t2.nii" in cli(*command, *points, "--point=0,0,0,0,0,500", status=2).stderr
    assert "do not agree" in cli(*command, *points, "--point=0,0,0,40,0,0", status=1).stderr
    cli(*command, *points)
    assert_allclose(sf.load_transform("t.json").matrices, [np.eye(4), POSE], atol=1e-6)


def test_a_transform_serves_other_series_but_not_images(caplog):
    transform = sf.Transform(np.array([POSE, np.eye(4)]), [(9, 9, 9), (44, 48, 40)], 1)
    fused = sf.fuse([displaced(other(), POSE), body(T1)], "average", transform=transform)
    assert "other sizes" in caplog.text
    assert_allclose(fused, sf.fuse([other(), body(T1)], "average", align=False), atol=0.1)
    with pytest.raises(ValueError, match="sizes 9x9x9 and 44x48x40, not 9x9 and 9x9"):
        sf.fuse(np.ones((2, 9, 9)), task="medical", transform=transform)
    flat = sf.Transform(np.array([np.eye(3)] * 2), [(44, 48)] * 2, 0)
    with pytest.raises(ValueError, match="sizes 44x48 and 44x48, not 44x48x40"):
        sf.fuse([body(T1), body(T2)], transform=flat)


@pytest.fixture
def real(shared):
    def read(name):
        (image,) = sf.open_images(shared / "data/volumes" / name)
        return image.replace(metadata=image.metadata._replace(frame_of_reference=None))

    return read


def test_a_real_head_comes_to_one_place_from_any_start(real):
    t1, pd = real("chris_t1.nii.gz"), real("chris_PD.nii.gz")
    near, far = checked(t1, pd, displaced(pd, POSE))
    assert_near(far, POSE @ near)


@pytest.mark.parametrize(
    "names", [("spm152.nii.gz", "spmMotor.nii.gz"), ("STS_002/CT", "STS_002/PET")]
)
def test_real_volumes_in_place_stay_without_a_frame_of_reference(real, names):
    assert_array_equal(checked(*map(real, names)), [np.eye(4)])


def test_a_trunk_does_not_slide_along_its_skin(real):
    ct, mr = real("STS_002/CT"), real("STS_002/MR_T1")
    centre = (mr.affine @ [57, 44.5, 17, 1])[:3]
    start = rigid((-5.1, -1.4, 14), centre + np.array([8.3, -20.7, -20])) @ rigid(offset=-centre)
    (pose,) = checked(ct, displaced(mr, start))
    # The set's own registration is good to a few millimetres; the false match is 50 away.
    assert np.linalg.norm((pose - start) @ [*centre, 1]) < 5


def test_a_real_head_and_trunk_are_refused(real):
    with pytest.raises(ValueError, match="no reliable alignment"):
        checked(real("chris_t1.nii.gz"), real("STS_002/MR_T1"))
