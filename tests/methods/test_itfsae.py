import numpy as np
import pytest
from scipy import ndimage

import sparsefuse as sf
from tests import images, naive
from tests.images import focus_stack, largest_difference, luma, photograph, psnr, read_scene


def strongest(rows):
    return np.take_along_axis(rows, np.abs(rows).argmax(axis=0)[None], axis=0)[0]


@pytest.mark.parametrize(("size", "stride", "n_sources"), [(8, 1, 2), (5, 3, 3), (10, 4, 2)])
@pytest.mark.parametrize("task", ["focus", "infrared"])
@pytest.mark.parametrize("method", ["itfsae", "itfsae-paper"])
def test_matches_the_method_written_patch_by_patch(method, task, size, stride, n_sources):
    rng = np.random.default_rng(0)
    sources = list(rng.uniform(0.3, 0.7, (n_sources, 19, 23)))
    dictionary = rng.standard_normal((90, size**2))
    atoms = dictionary / np.linalg.norm(dictionary, axis=1, keepdims=True)

    def combine(details, means):
        if method == "itfsae":
            codes = naive.simultaneous_omp(details, atoms, 5)[1]
            residuals = details - codes @ atoms
            kept = residuals[np.linalg.norm(residuals, axis=1).argmax()]
        else:
            codes = np.vstack([naive.simultaneous_omp(each[None], atoms, 5)[1] for each in details])
            kept = 0
        mean = means[np.abs(codes).sum(axis=1).argmax()]
        if task != "focus":
            mean = means.max()
        return strongest(codes) @ atoms + kept + mean

    fused = sf.fuse(
        sources, method, task=task, dictionary=dictionary, stride=stride, n_nonzero_coefs=5
    )
    assert largest_difference(fused, naive.fuse_patches(sources, size, stride, combine)) < 1e-5


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("task", ["focus", "infrared", "medical"])
def test_an_image_with_itself_comes_back(task, colour):
    image = photograph(colour)
    assert largest_difference(sf.fuse([image, image], "itfsae", task=task, n_steps=20), image) <= 1


@pytest.mark.parametrize("n_sources", [2, 4])
def test_a_colour_stack_comes_out_sharp(n_sources):
    truth = photograph(colour=True)
    stack = focus_stack(truth, n_sources)
    assert psnr(sf.fuse(stack, "itfsae"), truth) > max(psnr(each, truth) for each in stack) + 12


def test_hot_targets_stay_bright_and_skies_flat():
    infrared, visible = images.thermal_pair()
    fused = sf.fuse([infrared, visible], "itfsae", task="infrared")
    assert fused[80:104, 48:80].mean() > 235
    assert fused[:48].std() < 1.5


def test_a_dictionary_sets_the_patch_size():
    with pytest.raises(ValueError, match="patch_size is 6, but the dictionary's is 8"):
        sf.fuse([photograph()] * 2, "itfsae", dictionary=sf.dct_dictionary(), patch_size=6)
    with pytest.raises(ValueError, match="a square patch in each row"):
        sf.fuse([photograph()] * 2, "itfsae", dictionary=np.ones((64, 200)))


def mean_psnr(shared, **options):
    scenes = sorted((shared / "data/focus-truth").iterdir())
    results = [luma(sf.fuse(read_scene(scene), "itfsae", **options)) for scene in scenes]
    truths = [luma(images.read_truth(scene)) for scene in scenes]
    return np.mean([psnr(*pair) for pair in zip(results, truths, strict=True)])


def test_focus_pairs_reach_42_db(shared):
    assert mean_psnr(shared) >= 42


def test_without_the_residual_trained_beats_dct_beats_random(shared):
    noise = np.random.default_rng(0).standard_normal((256, 64))
    trained, dct, random = (
        mean_psnr(shared, keep_residual=False, dictionary=dictionary)
        for dictionary in (None, sf.dct_dictionary(), noise)
    )
    assert trained > dct + 0.3 > random + 3


@pytest.mark.parametrize("scene", ["tno/03", "medical/ct-16012"])
def test_real_hot_targets_and_bone_stay_bright_inside(shared, scene):
    sources = read_scene(shared / "data" / scene)
    inside = ndimage.binary_erosion(luma(sources[0]) > 200, iterations=2)
    fused = luma(sf.fuse(sources, "itfsae"))[inside]
    for baseline in "average", "laplacian":
        theirs = luma(sf.fuse(sources, baseline))[inside]
        assert (np.percentile(fused, [1, 50]) > np.percentile(theirs, [1, 50])).all()


def test_a_real_sky_stays_flat(shared):
    def blotchiness(image):
        sky = image[:140].astype(float)
        return np.std(ndimage.gaussian_filter(sky, 2) - ndimage.gaussian_filter(sky, 12))

    sources = read_scene(shared / "data/tno/03")
    bound = max(map(blotchiness, sources))
    assert blotchiness(sf.fuse(sources, "itfsae")) < bound
    assert blotchiness(sf.fuse(sources, "itfsae", task="focus")) > 2 * bound
