"""The report in a real browser."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import sparsefuse as sf
from tests.images import photograph

SCENE, HOSTILE = "50% #1 <b>&'\"?", "<img src=x onerror=alert(1)></script>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    results = {"black": photograph() * 0, HOSTILE: photograph(), "white": photograph() // 32 + 248}
    for name, image in {
        "ir": photograph(),
        "vi": photograph()[::-1],
        **dict(enumerate(results.values())),
    }.items():
        folder = root / ("set" if name in ("ir", "vi") else "") / str(name)
        folder.mkdir(parents=True)
        Image.fromarray(image).save(folder / f"{SCENE}.png")
    externals = {label: root / str(index) for index, label in enumerate(results)}
    sf.compare(root / "set", root / "out", externals=externals, metrics="en,q_cv,scd")
    return shutil.move(root / "out", root / "moved")


@pytest.fixture
def page(browser, report):
    page, problems = browser.new_page(offline=True, viewport={"width": 1500, "height": 1500}), []
    for event in "pageerror", "dialog", "requestfailed":
        page.on(event, lambda problem: problems.append(problem))
    page.goto((report / "index.html").as_uri())
    page.wait_for_function("[...document.images].every(image => image.naturalWidth == 149)")
    yield page
    page.close()
    assert not problems


def seen(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L"), float)[2:-2, 2:-2]


def test_names_are_shown_as_text(page):
    assert page.locator("nav a").inner_text() == SCENE
    assert HOSTILE in page.locator("figcaption").all_inner_texts()
    assert HOSTILE in page.locator("select").first.locator("option").all_inner_texts()


def test_headings_sort_best_first_then_worst_first(page):
    def order_by(name):
        page.locator("#summary").get_by_role("button", name=name).first.click()
        return page.locator("#summary tbody th").all_inner_texts()

    assert order_by("en ↑") == [HOSTILE, "white", "black"]
    assert order_by("en ↑") == ["black", "white", HOSTILE]
    assert order_by("q_cv")[0] == HOSTILE  # Lower is better.
    assert order_by("scd")[-1] == order_by("scd")[-1] == HOSTILE  # Undefined


def test_zoom_and_drag_move_every_picture(page):
    source, copy = (page.locator(".panels .view").nth(index) for index in (0, 3))
    whole = seen(copy)
    source.dblclick(position={"x": 0, "y": 0})
    zoomed = seen(copy)
    height, width = whole.shape
    quarter = Image.fromarray(whole[: height // 2, : width // 2]).resize((width, height))
    assert np.corrcoef(np.ravel(quarter), zoomed.ravel())[0, 1] > 0.9
    source.drag_to(source, source_position={"x": 150, "y": 99}, target_position={"x": 90, "y": 99})
    assert np.abs(seen(copy)[:, :-60] - zoomed[:, 60:]).mean() < 2


def test_the_wipe_shows_any_two_pictures(page):
    page.get_by_label("Left picture").select_option(label="white")
    page.get_by_label("Right picture").select_option(label="black")
    page.get_by_label("Wipe").fill("25")
    page.wait_for_function("[...document.images].every(image => image.complete)")
    is_white = seen(page.locator(".wipe .view")).mean(axis=0) > 200
    assert is_white[0]
    assert is_white.mean() == pytest.approx(0.25, abs=0.01)
