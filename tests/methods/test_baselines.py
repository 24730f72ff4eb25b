import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

import sparsefuse as sf
from sparsefuse.methods._rules import consistent_max
from tests import naive
from tests.images import (
    focus_stack,
    largest_difference,
    photograph,
    psnr,
    read_scene,
    thermal_pair,
)

SELECTIVE = ["sr", "lp-sr", "csr", "nsct", "nsst", "laplacian", "ratio", "gff"]


@given(st.integers(2, 4), st.integers(1, 30), st.integers(1, 30), st.integers(0, 99))
def test_consistent_max_matches_its_definition(n_sources, height, width, seed):
    def last_best(scores):
        return len(scores) - 1 - np.argmax(scores[::-1], axis=0)

    bands = np.rint(
        np.random.default_rng(seed).normal(0, 5, (n_sources, height, width)), dtype="f4"
    )
    winners = last_best(ndimage.maximum_filter(np.abs(bands), (1, 3, 3), mode="mirror"))
    votes = [
        ndimage.correlate(1 * (winners == s), np.ones((3, 3)), mode="mirror")
        for s in range(n_sources)
    ]
    assert_array_equal(consistent_max(bands, 1), np.choose(last_best(votes), bands))


@pytest.mark.parametrize("method", SELECTIVE)
@pytest.mark.parametrize("n_sources", [2, 3])
def test_a_colour_stack_comes_out_sharper_than_its_average(method, n_sources):
    truth = photograph(colour=True)
    stack = focus_stack(truth, n_sources)
    margin = 1 if method == "ratio" else 6  # It keeps only the bright side of an edge.
    assert psnr(sf.fuse(stack, method), truth) > psnr(sf.fuse(stack, "average"), truth) + margin


@pytest.mark.parametrize("method", [*SELECTIVE, "gtf", "average"])
def test_an_image_with_itself_comes_back(method):
    fused = sf.fuse([photograph()] * 2, method)
    if method == "csr":  # It drops its coding residual.
        assert psnr(fused, photograph()) > 44
    else:
        assert_array_equal(fused, photograph())


def test_average_is_the_mean():
    sources = np.random.default_rng(0).random((3, 9, 9))
    assert largest_difference(sf.fuse(sources, "average"), sources.mean(axis=0)) < 1e-6


def test_sr_matches_the_method_written_patch_by_patch():
    sources = [each[60:81, 30:53] / 255 for each in (photograph(), photograph()[::-1])]
    atoms = sf.load_dictionary()

    def combine(details, means):
        codes = np.vstack(
            [naive.simultaneous_omp(each[None], atoms, 64, 0.1 / 255)[1] for each in details]
        )
        winner = np.abs(codes).sum(axis=1).argmax()
        return codes[winner] @ atoms + means[winner]

    assert (
        largest_difference(sf.fuse(sources, "sr"), naive.fuse_patches(sources, 8, 2, combine))
        < 1e-4
    )


def test_csr_takes_the_mean_base_only_across_modalities():
    dark, textured = np.full((64, 64), 40, np.uint8), photograph()[:64, :64] // 2 + 100
    focus, infrared = (
        sf.fuse([dark, textured], "csr", task=task) for task in ("focus", "infrared")
    )
    assert focus.mean() == pytest.approx(textured.mean(), abs=1)
    assert infrared.mean() == pytest.approx((40 + textured.mean()) / 2, abs=1)


def test_gtf_takes_two_sources_and_says_which_is_infrared(caplog):
    infrared, visible = thermal_pair()
    with caplog.at_level("INFO", "sparsefuse"):
        fused = sf.fuse([infrared, visible], "gtf")
    assert "Taking source 0 as the infrared source" in caplog.text
    assert fused[80:104, 48:80].mean() > 220
    with pytest.raises(ValueError, match="two sources, not 3"):
        sf.fuse([visible] * 3, "gtf")


@pytest.fixture
def against_reference(shared):
    def both(name, method, **options):
        ir, vis, expected = (
            sf.read_image(shared / f"reference/methods/{n}.png") for n in ("ir", "vis", name)
        )
        return sf.fuse([ir, vis], method, **options), expected

    return both


@pytest.mark.parametrize(("name", "method"), [("lp", "laplacian"), ("ratio", "ratio")])
def test_pyramids_match_the_authors_code_away_from_its_corner_quirk(
    against_reference, name, method
):
    ours, theirs = against_reference(name, method)
    assert_array_equal(ours[32:-32, 32:-32], theirs[32:-32, 32:-32])
    assert largest_difference(ours[16:-16, 16:-16], theirs[16:-16, 16:-16]) <= 3


def test_nsct_matches_the_authors_code(against_reference):
    assert largest_difference(*against_reference("nsct_233", "nsct", stages=[2, 3, 3])) <= 3
    ours, theirs = against_reference("nsct_2334", "nsct")
    assert largest_difference(ours, theirs) <= 5
    assert psnr(ours, theirs) > 50.5


def test_gff_matches_the_authors_code(against_reference):
    assert_array_equal(*against_reference("gff", "gff"))


def test_gtf_matches_the_authors_code_as_octave_ran_it(against_reference):
    assert_array_equal(*against_reference("gtf", "gtf", octave=True))


def mean_scores(scenes, fuse, metrics):
    scores = [sf.score(pair := read_scene(scene), fuse(scene, pair), metrics) for scene in scenes]
    return np.mean([list(each.values()) for each in scores], axis=0)


def test_lp_sr_scores_as_its_published_outputs(shared):
    scenes, folder = list((shared / "data/vifb").iterdir()), shared / "published/vifb/LP_SR"
    theirs = mean_scores(
        scenes, lambda scene, _: sf.read_image(folder / f"{scene.name}.jpg"), "qabf"
    )
    assert mean_scores(scenes, lambda _, pair: sf.fuse(pair, "lp-sr"), "qabf") >= theirs - 0.01


def test_sr_scores_as_its_published_outputs(shared):
    scenes = (shared / "data/lytro").iterdir()
    assert mean_scores(scenes, lambda _, pair: sf.fuse(pair, "sr"), "qabf") >= 0.76
