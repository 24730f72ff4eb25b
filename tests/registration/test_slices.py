import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

import sparsefuse as sf
from tests.registration.phantoms import centred, places, rigid, volume

pytest.importorskip("SimpleITK")

SHAPE = 1, 30, 30
AXIAL = rigid(offset=(5, 5, 40)) @ centred(SHAPE, (1, 1, 3))


def cut(affine=AXIAL, **metadata):
    """Its values tell where in the plane they lie."""
    return volume(np.float32(places(affine, SHAPE) @ [1, 2, 0] + 200), affine, **metadata)


def first_of(images, **options):
    fused = sf.fuse(images, lambda planes: planes[0], data_range=400, reference=1, **options)
    return fused[0, 0]


@pytest.mark.parametrize("turn", [0, 30, 180])
@pytest.mark.parametrize(("height", "align"), [(0, None), (1.4, None), (20, False)])
def test_parallel_slices_of_one_frame_are_placed_by_geometry(turn, height, align):
    coarse = rigid((0, 0, turn), (2, 7, 40 + height)) @ centred(SHAPE, (2, 2, 1))
    images = [cut(each, frame_of_reference="1.2") for each in (coarse, AXIAL)]
    assert_allclose(first_of(images, align=align), images[1].pixels[0, 0], atol=1e-2)


def test_different_cuts_are_refused():
    images = [cut(x, frame_of_reference="1.2") for x in (rigid(offset=(0, 0, 3)) @ AXIAL, AXIAL)]
    with pytest.raises(ValueError, match=r"different cuts, 3\.0 mm apart.*--no-align"):
        first_of(images)


@pytest.mark.parametrize("align", [None, False])
@pytest.mark.parametrize("frame", ["1.2", "1.3", None])
def test_different_orientations_are_refused(frame, align):
    coronal = cut(rigid((90, 0, 0)) @ AXIAL, frame_of_reference=frame)
    with pytest.raises(ValueError, match="differ in orientation, by 90°"):
        first_of([coronal, cut(frame_of_reference="1.2")], align=align)


def test_slices_of_different_frames_lie_pixel_on_pixel():
    far = cut(rigid((4, 0, 0), (30, 0, 90)) @ AXIAL, frame_of_reference="1.3")
    assert_allclose(first_of([far, cut(frame_of_reference="1.2")]), far.pixels[0, 0], atol=1e-3)


def test_a_slice_without_a_position_goes_with_any():
    images = [cut(np.eye(4)), cut(rigid((90, 0, 0)) @ AXIAL, frame_of_reference="1.2")]
    assert_allclose(first_of(images), images[0].pixels[0, 0], atol=1e-3)


@pytest.mark.parametrize("job", [sf.fuse, sf.register])
def test_different_patients_are_refused_without_naming_them(job):
    with pytest.raises(ValueError, match="--different-patients") as caught:
        job([cut(patient="ID-ONE"), cut(patient="ID-TWO")])
    assert "ID-" not in str(caught.value)


def test_different_patients_may_be_meant_and_an_unknown_one_is_no_other():
    for other, options in ("two", {"different_patients": True}), (None, {}), ("one", {}):
        fused = first_of([cut(patient="one"), cut(patient=other)], **options)
        assert_allclose(fused, cut().pixels[0, 0], atol=1e-3)


@pytest.mark.parametrize("frames", [("1.2", "1.3"), ("1.2", "1.2")])
def test_slices_are_aligned_as_images_are(frames):
    picture = np.float32(data.camera()[::2, ::2])
    planes = picture[6:206, 9:209], 255 - picture[:200, :200]
    images = [
        volume(x[np.newaxis], AXIAL, frame_of_reference=y)
        for x, y in zip(planes, frames, strict=True)
    ]
    fused = first_of(images, align=True)
    assert abs(fused - picture[:200, :200])[20:, 20:].mean() < 1
