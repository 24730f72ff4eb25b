import csv
import json
import math

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import metrics as skimage_metrics

import sparsefuse as sf
from tests import naive_metrics
from tests.images import focus_stack, photograph, psnr, thermal_pair

CASES = ["tno01_full", "tno03_full", "ctmr_full", "tno01_odd_crop", "ctmr_crop", "lytro_crop"]
FOR_ANY_COUNT = [name for name, m in sf.METRICS.items() if not (m.pairs_only or m.needs_truth)]


@st.composite
def triples(draw):
    """Two crops of a photograph, and a noisy blend of them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    height, width = draw(st.integers(44, 90)), draw(st.integers(44, 90))
    corners = rng.integers(40, size=(2, 2))
    a, b = (photograph()[y : y + height, x : x + width] for y, x in corners)
    share = draw(st.floats(0.1, 0.9))
    noisy = [each + rng.normal(0, 3, a.shape) for each in (a, b, share * a + (1 - share) * b)]
    return list(np.clip(noisy, 0, 255).astype(np.uint8))


def blend(a, b):
    return ((a.astype(int) + b) // 2).astype(np.uint8)


@pytest.mark.parametrize("case", CASES)
def test_every_metric_matches_the_reference_programs(shared, case):
    folder, expected = shared / "reference/metrics", {}
    for table in "expected.csv", "derived.csv":
        for row in csv.DictReader((folder / table).read_text().splitlines()):
            if row["case"] == case:
                expected[row["metric"].removesuffix("_flat")] = float(row["value"])
    a, b, fused = (sf.read_image(folder / case / f"{name}.png") for name in ("a", "b", "fused"))
    scores = sf.score([a, b], fused=fused, metrics="all")
    assert len(scores) == 21
    assert scores == pytest.approx({name: expected[name] for name in scores}, abs=1e-6, rel=0)


@settings(max_examples=10)
@given(triples())
def test_densefuse_metrics_match_the_plain_versions(images):
    expected = naive_metrics.densefuse_scores(*images)
    assert sf.score(images[:2], images[2], "densefuse") == pytest.approx(expected, abs=1e-7)


def test_values_worked_out_by_hand():
    stripes = np.tile(np.array([0, 200], np.uint8), (10, 5))
    assert sf.score([stripes, stripes.T], stripes, "itfsae,sf,q_mi") == pytest.approx(
        {
            "sd": 100,
            "mi": 1,
            "en": 1,
            "ag": 200 / math.sqrt(2),
            "sf4": 200 * math.sqrt(0.9 + 2 * 0.81 / math.sqrt(2)),
            "sf": 200 * math.sqrt(0.9),
            "q_mi": 1,
        }
    )


@settings(max_examples=10)
@given(triples())
def test_an_image_fused_with_itself_is_perfect(images):
    best = {"q_mi": 2, "vifp_sum": 2, "nabf": 0, "q_cv": 0}
    best["qabf"] = 0.9994 * 0.9879 / (1 + math.exp(-7.5)) / (1 + math.exp(-4.4))
    best |= dict.fromkeys(
        ["ssim_a", "ms_ssim", "fmi_pixel", "fmi_w", "fmi_dct", "viff", "q_y", "q_cb"], 1
    )
    assert sf.score([images[0]] * 2, images[0], best) == pytest.approx(best, abs=1e-3)


@settings(max_examples=10)
@given(triples())
def test_order_and_repetition_of_sources_change_nothing(images):
    a, b, fused = images
    scores = sf.score([a, b], fused, "all")
    assert sf.score([b, a], fused, "all") == pytest.approx(scores, abs=1e-3)
    doubled = {
        name: scores[name] * (2 if name in ("mi", "vifp_sum") else 1) for name in FOR_ANY_COUNT
    }
    assert sf.score([a, b, a, b], fused, FOR_ANY_COUNT) == pytest.approx(doubled, abs=1e-6)


def test_each_metric_knows_which_way_is_better():
    truth = photograph()
    sources = focus_stack(truth)
    blurred = np.where(sources[0] == truth, sources[1], sources[0])
    noisy = np.clip(truth + np.random.default_rng(0).normal(0, 20, truth.shape), 0, 255)
    good, soft, rough = (
        sf.score(sources, each.astype(np.uint8), "all", truth=truth)
        for each in (truth, blurred, noisy)
    )
    for name in good.keys() - {"en"}:
        bad = rough if name in ("nabf", "ssim_a") else soft
        assert (good[name] > bad[name]) == sf.METRICS[name].higher_is_better, name


def test_metrics_alone_and_on_threads_equal_metrics_together():
    a, b = (np.tile(each, (3, 2)) for each in thermal_pair())
    together = sf.score([a, b], blend(a, b), "all", n_threads=1)
    for name, value in together.items():
        assert sf.score([a, b], blend(a, b), name, n_threads=3) == {
            name: pytest.approx(value, abs=1e-12)
        }


@pytest.mark.parametrize(
    ("convert", "data_range"),
    [
        (lambda image: image * np.uint16(257), None),
        (lambda image: image / 255, None),
        (lambda image: image / np.float32(255), None),
        (lambda image: image * 1.0, 255),
        (lambda image: image * np.uint16(16), 4080),
    ],
)
def test_deep_copies_score_as_the_8_bit_picture(convert, data_range):
    sources = focus_stack(photograph(colour=True))
    fused = blend(*sources)
    expected = sf.score(sources, fused, "all")
    for each in sources, [convert(source) for source in sources]:
        assert sf.score(each, convert(fused), "all", data_range=data_range) == expected


def test_colour_is_scored_on_luma():
    images = [*focus_stack(photograph(colour=True)), photograph(colour=True)]
    greys = [np.asarray(Image.fromarray(image).convert("L")) for image in images]
    expected = sf.score(greys[:2], greys[2])
    assert sf.score(images[:2], images[2]) == pytest.approx(expected, abs=2e-3)


def test_raw_thermal_counts_are_windowed_as_fuse_does():
    infrared, visible = thermal_pair()
    infrared[9:12, :4], infrared[9:12, 4:8] = 0, 255
    fused = blend(infrared, visible)
    raw = infrared.astype(np.uint16) + 7000
    assert sf.score([raw, visible], fused) == sf.score([infrared, visible], fused)


def test_truth_adds_scikit_images_psnr_and_ssim():
    sources = focus_stack(photograph())
    assert sf.score(sources, sources[0], "en", truth=photograph()) == pytest.approx(
        {
            "en": sf.score(sources, sources[0], "en")["en"],
            "psnr": psnr(sources[0], photograph()),
            "ssim": skimage_metrics.structural_similarity(photograph(), sources[0]),
        }
    )


@pytest.mark.parametrize(
    ("image", "undefined"),
    [
        (np.zeros((50, 50), np.uint8), "q_mi scd qabf qabf_li vifp_sum q_cb q_cv"),
        (np.full((50, 50), 9, np.uint8), "q_mi scd vifp_sum q_cb q_cv"),
        (photograph()[:41, :60], "scd ms_ssim"),
        (photograph()[60:61, :], "sf sf4 ag scd nabf ms_ssim fmi_pixel fmi_dct viff vifp_sum q_y"),
    ],
)
def test_undefined_scores_are_nan(image, undefined):
    scores = sf.score([image, image], image, "all")
    assert [name for name, value in scores.items() if math.isnan(value)] == undefined.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metrics": ["sharpness"]}, "metric must be one of en, sd"),
        ({"metrics": "psnr"}, "needs the true image"),
        ({"sources": [np.eye(9)] * 3, "metrics": "focus"}, "q_y can score only two sources, not 3"),
        ({"fused": np.eye(8)}, "source 0 is 9x9, but fused is 8x8"),
        ({"fused": np.eye(9) * 255}, "fused holds floats from 0 to 255.*data_range"),
        ({"sources": [np.eye(9), -np.eye(9)]}, "source 1 holds floats"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.score(**{"sources": [np.eye(9)] * 2, "fused": np.eye(9), **arguments})


def test_the_command_prints_a_table_or_strict_json(cli):
    a, b = thermal_pair()
    Image.fromarray(a).save("a.png")
    Image.fromarray(b).save("b.png")
    tifffile.imwrite("fused.tif", a.astype(np.float32))
    command = "score", "a.png", "b.png", "--fused", "fused.tif", "--metrics", "qabf,scd"
    assert "--data-range" in cli(*command, status=1).stderr
    qabf = sf.score([a, b], a, "qabf")["qabf"]
    assert json.loads(cli(*command, "--data-range", 255, "--json").stdout) == {
        "qabf": qabf,
        "scd": None,
    }
    table = [
        line.split()[:2] for line in cli(*command, "--data-range", "0:255").stdout.splitlines()
    ]
    assert table == [["qabf", f"{qabf:.6f}"], ["scd", "undefined"]]


def test_a_range_for_raw_sources_leaves_a_full_range_result_alone():
    infrared, visible = thermal_pair()
    raw, fused = infrared.astype(np.uint16) + 7000, blend(infrared, visible)
    scores = sf.score([raw, visible], fused * np.uint16(257), data_range=(7000, 7255))
    assert scores == sf.score([infrared, visible], fused)
