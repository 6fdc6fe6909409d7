"""The report in headless Chromium."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import dntest
from tests import shapes
from tests.causes.conftest import Weeks
from tests.support import LINEAR, ROOT, SPEC, Digits, Sandbox, fit_linear, mislabelled
from tests.tasks.specs import MAIN, TASKS, sections

pytestmark = pytest.mark.slow
NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", '"]{}', "</style>", "5", "6", "&x=`7`#", "8", "__proto__"]
CAMERAS = ["<img src=x onerror=alert(1)>", "day"]
SECTIONS = {
    "model": LINEAR | {"classes": NAMES},
    "baseline": {"path": "old.npy"},
    "data": {"train": "train.npz", "test": "test.csv"},
    "generators": {
        "turned": {"method": "rotation", "degrees": 60},
        "bad": {"method": "corruption", "kind": ["fog", "impulse_noise"], "severity": [1, 5], "count": 30},
    },
    "filters": {"near": {"method": "toys:NearMean", "keep": 0.8}},
    "prioritizers": {"gini": {"method": "deepgini"}},
    "slices": {"cameras": {"method": "column"}},
    "explainers": {"ink": {"method": "toys:Ink", "top": 10}},
    "gates": {
        "anywhere": {"max_drop": 0.05, "slices": ["cameras"]},
        "clean": {"max_drop": 0.2, "class_max_drop": 0.1},
        "daylight": {"where": {"camera": "day"}, "min": 0.5},
    },
}


@pytest.fixture(scope="module")
def retrained(train, test, tmp_path_factory):
    """The retrain takes sevens for ones. Classes, files and metadata have names that a page could run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("retrained"))
        patch.setattr(sys, "path", [*sys.path])
        sandbox, digits = Sandbox(train.first(1500), test), test.first(600)
        shutil.copy("linear.npy", "old.npy")
        np.save("linear.npy", fit_linear(mislabelled(train.first(1500))))
        files = [f"<i onmouseover=alert(1)>{number}.png" for number in range(600)]
        for file, image in zip(files, digits.x, strict=True):
            Image.fromarray(image).save(file)
        cameras = np.where((digits.y == 7) | (np.arange(600) % 47 == 0), *CAMERAS)
        pd.DataFrame({"file": files, "label": digits.y, "camera": cameras}).to_csv("test.csv", index=False)
        sandbox.run(expect=1, **SECTIONS)
        sandbox.results = sandbox.results.resolve()
        sandbox.report, sandbox.folder = sandbox.results / "report.html", Path.cwd()
    sys.modules.pop("toys", None)
    return sandbox


def choose(page, **choices):
    for name, label in choices.items():
        page.locator(f'#controls [name="{name}"]').select_option(label=label)


def expect_count(page, number):
    expect(page.locator("#count")).to_have_text(re.compile(rf"^{number:,} "))


def assert_it_fits(page):
    """With everything unfolded, nothing is wider than the screen but the matrix, which says that it scrolls."""
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    clipped = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    assert not page.locator(".scroll:not(:has(.matrix)), .bars").evaluate_all(clipped)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")


def test_the_first_screen_says_what_got_worse_where_and_what_to_do(retrained, visit):
    page = visit(retrained.report, viewport={"width": 1280, "height": 800})
    assert page.locator("h1").inner_text() == "Fail: do not ship this model"
    first = page.locator(".first")
    assert CAMERAS[0] in first.inner_text() and "dntest pin specs/check.yaml --slice 1" in first.inner_text()
    assert f"class {NAMES[7]} fell from" in first.inner_text()
    assert f"mostly taken for {NAMES[1]}" in first.inner_text()
    assert page.locator("#next").bounding_box()["y"] < 750 and "linear.npy" in page.locator("header").inner_text()
    titles = ["Gates", "Slices", "What changed", "Confusions", "Suites", "Corruptions", "Cases", "More results"]
    assert page.locator("main > h2").all_inner_texts() == titles
    assert page.locator("details.section").count() >= 5 and not page.locator("details.section[open]").count()


def test_it_fits_a_phone_and_follows_dark_mode(retrained, visit):
    light, dark = (visit(retrained.report, color_scheme=scheme) for scheme in ("light", "dark"))
    assert_it_fits(dark)
    colours = [page.evaluate("getComputedStyle(document.body).backgroundColor") for page in (light, dark)]
    assert colours == ["rgb(255, 255, 255)", "rgb(15, 20, 26)"]


def test_without_scripts_the_verdict_and_the_tables_read(retrained, visit):
    page = visit(retrained.report, java_script_enabled=False)
    text = page.locator("body").inner_text()
    assert all(words in text for words in ("do not ship", "daylight", "Newly broken", "needs scripts"))
    assert not page.locator("#controls").is_visible() and "See the cases" not in text


def test_the_counts_agree_with_the_tables(retrained, visit):
    page, metrics = visit(retrained.report), retrained.metrics
    for suite, changes in metrics["changes"].items():
        for show, key in (("newly broken", "broken"), ("newly fixed", "fixed")):
            choose(page, suite=suite, show=show)
            expect_count(page, changes[key])
        choose(page, show="all errors")
        expect_count(page, metrics["suites"][suite]["errors"])

    errors = retrained.cases.query("model == 'tested' and suite == 'test' and error")
    choose(page, suite="test", **{"meta.camera": CAMERAS[0]})
    expect_count(page, (errors["meta.camera"] == CAMERAS[0]).sum())
    choose(page, **{"meta.camera": "day"})
    for name in NAMES:
        choose(page, **{"class": name})
        expect_count(page, count := ((errors["meta.camera"] == "day") & (errors["label_name"] == name)).sum())
        tiles = page.locator("#list .tile").all_inner_texts()
        assert len(tiles) == count and all(f"{name}, predicted" in text for text in tiles)


def test_a_slice_a_gate_and_a_cell_of_the_matrix_list_their_cases(retrained, visit):
    page = visit(retrained.report)
    errors = retrained.cases.query("model == 'tested' and suite == 'test' and error")
    page.get_by_role("link", name=re.compile(r"^1\. ")).click()
    expect_count(page, retrained.verdict["slices"][0]["size"])
    expect(page.locator("#cases")).to_be_in_viewport()
    page.get_by_role("table").get_by_role("link", name="daylight").click()
    expect_count(page, (errors["meta.camera"] == "day").sum())
    page.get_by_role("link", name=f"of {NAMES[7]} taken for {NAMES[1]}").click()
    expect_count(page, count := len(errors.query("label == 7 and prediction == 1")))

    shared = visit(retrained.report, "#" + page.url.partition("#")[2])
    expect_count(shared, count)
    assert count > 20 and shared.locator('[name="class"]').input_value() == NAMES[7]


def test_cases_are_sorted_by_priority_or_by_change(retrained, visit):
    page = visit(retrained.report, "#cases?show=broken&suite=test")
    tested, baseline = (
        retrained.cases.query(f"model == '{model}' and suite == 'test'").set_index("case")
        for model in ("tested", "baseline")
    )
    is_broken = tested["error"] & ~baseline["error"]
    orders = {"priority": tested["priority.gini"], "largest change": baseline["correctness"] - tested["correctness"]}
    assert len({values[is_broken].idxmax() for values in orders.values()}) == 2
    for sort, values in orders.items():
        choose(page, sort=sort)
        expect(page.locator("#list .tile").first).to_have_attribute("href", re.compile(values[is_broken].idxmax()))


def test_a_case_opens_by_keyboard_beside_its_source_with_a_command_that_works(retrained, visit, monkeypatch):
    page = visit(retrained.report, "#cases?show=broken&suite=turned")
    page.get_by_role("link", name="Clear all filters").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("made from <i onmouseover=alert(1)>")
    assert "the baseline predicted" in dialog.inner_text() and "camera: " in dialog.inner_text()
    assert {"input", "source"} <= set(dialog.locator("figcaption").all_inner_texts())
    first = dialog.locator(".hint code").inner_text()
    page.keyboard.press("ArrowRight")
    expect(dialog).not_to_contain_text(first)
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('case=')")
    page.go_forward()
    page.reload()
    expect(dialog).to_be_visible()
    commands = dialog.locator(".command code").all_inner_texts()
    dialog.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("getSelection().toString()") == commands[0]
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('case=')")

    monkeypatch.chdir(retrained.folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    done = [retrained.dntest(*shlex.split(command)[1:]) for command in commands]
    sys.modules.pop("toys", None)
    assert [command.split()[1] for command in commands] == ["replay", "pin"]
    assert not any("error:" in one.text or one.code > 1 for one in done), done


def test_a_newly_broken_case_has_both_models_maps(retrained, visit):
    page = visit(retrained.report, "#cases?show=broken&suite=test")
    while page.locator("#more").is_visible():
        page.locator("#more").click()
    captions = set()
    for tile in page.locator("#list .tile", has_text="has heat maps").all():
        tile.click()
        expect(page.locator("dialog")).to_be_visible()
        captions |= set(page.locator("dialog figcaption").all_inner_texts())
        page.get_by_role("button", name="Close").click()
    assert {"heat map of the baseline (ink)", "heat map of this model (ink)"} <= captions


def test_back_undoes_a_filter_and_one_link_clears_them_all(retrained, visit):
    page = visit(retrained.report, "#cases?show=errors&suite=test")
    errors = retrained.cases.query("model == 'tested' and suite == 'test' and error")
    choose(page, **{"class": "5"})
    choose(page, **{"meta.camera": CAMERAS[0]})
    expect_count(page, ((errors["label"] == 5) & (errors["meta.camera"] == CAMERAS[0])).sum())
    page.go_back()
    expect_count(page, (errors["label"] == 5).sum())
    assert page.locator('[name="meta.camera"]').input_value() == ""
    page.get_by_role("link", name="Clear all filters").click()
    expect_count(page, sum(suite["errors"] for suite in retrained.metrics["suites"].values()))
    page.go_back()
    page.get_by_role("link", name="Cases", exact=True).click()
    expect_count(page, sum(suite["broken"] for suite in retrained.metrics["changes"].values()))
    assert page.locator('[name="class"]').input_value() == "" and not page.locator(".chip").count()


def test_a_prediction_narrows_any_suite_and_a_confused_pair_counts_each_suite(retrained, visit):
    page = visit(retrained.report, "#cases?show=errors&suite=turned")
    errors = retrained.cases.query("model == 'tested' and kept and error and prediction == 1")
    choose(page, predicted=NAMES[1])
    expect_count(page, count := (errors["suite"] == "turned").sum())
    page.locator("#confused summary").click()
    assert count > 5 and "in all suites together" in page.locator("#confused").inner_text()
    counts = errors.query("label == 7").groupby("suite", sort=False).size()
    links = page.locator("#confused h3").first.get_by_role("link")
    assert links.all_inner_texts() == [f"{number} in {suite}" for suite, number in counts.items()]
    links.first.click()
    expect_count(page, counts["test"])
    assert page.get_by_role("link", name=f"{counts['test']} of {NAMES[7]} taken for {NAMES[1]}").count() == 1


def test_a_case_fills_a_phone_and_no_chart_is_a_picture(retrained, visit):
    page = visit(retrained.report, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.locator("#filters svg").count() == 3 and page.locator("#prioritizers .curves svg").count() > 1
    assert not page.locator(":is(#filters, #prioritizers) img").count()
    assert page.locator("#filters .mark").first.evaluate("one => getComputedStyle(one).stroke") == "rgb(230, 237, 243)"
    page.locator("#list .tile").first.click()
    assert page.locator("dialog img").first.bounding_box()["width"] > 340


def test_a_filter_is_named_in_full_and_the_keyboard_keeps_its_place(retrained, visit):
    page = visit(retrained.report, "#cases?show=all&slice=1")
    chip = page.locator(".chip")
    assert retrained.verdict["slices"][0]["name"] in chip.inner_text()
    assert chip.evaluate("one => one.scrollWidth <= one.clientWidth && one.getBoundingClientRect().right <= innerWidth")
    chip.click()
    expect(chip).to_have_count(0)
    page.locator("#more").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#list .tile").nth(48)).to_be_focused()


def test_the_next_case_stays_in_the_slice_and_closing_returns_to_its_gallery(retrained, visit):
    page, found = visit(retrained.report), json.loads((retrained.results / "slices.json").read_text())["slices"][0]
    (tile := page.locator("#slices ~ details a.tile").first).click()
    expect(page.locator("dialog nav")).to_contain_text(f" of {found['size']}")
    for _ in range(5):
        shown = page.locator("dialog .hint code").inner_text()
        assert shown in found["cases"]
        page.keyboard.press("ArrowRight")
        expect(page.locator("dialog")).not_to_contain_text(shown)
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash")
    expect(tile).to_be_in_viewport()


def test_what_looks_like_a_link_leads_to_cases(retrained, visit):
    page = visit(retrained.report)
    page.locator("summary", has_text="newly broken cases").click()
    for tile in (page.locator(".strip img").first, page.locator("#changes ~ details .tile").first):
        tile.click()
        expect(page.locator("dialog")).to_contain_text("newly broken")
        page.get_by_role("button", name="Close").click()
        page.wait_for_function("() => !location.hash")
    page.locator(".diagonal").nth(7).click()
    expect_count(page, len(retrained.cases.query("model == 'tested' and suite == 'test' and label == 7 and error")))
    assert not page.locator(".first li:not(:has(a, .command))", has_text=re.compile(r"\d%")).count()
    for link in page.locator('.first a[href^="#cases?"]:not(.strip a), #drops a').all():
        link.click()
        expect(page.locator("#cases")).to_be_in_viewport()
        expect(page.locator("#list .tile").first).to_be_visible()


def detections(found_platelets, invented=0):
    """Each of 30 images holds nine cells, and every third a platelet too."""
    cells = [[60 * number + 5, 20, 60 * number + 55, 70] for number in range(9)]
    found = []
    for number in range(30):
        platelets = [[300, 200, 330, 230]] * (number % 3 == 0 and number < 3 * found_platelets)
        boxes = cells + [[20, 300, 70, 350]] * invented + platelets
        labels = ["cell"] * (9 + invented) + ["platelet"] * len(platelets)
        found.append({"boxes": boxes, "labels": labels, "scores": [0.9] * len(boxes)})
    return found


def test_a_detector_that_lost_a_class_says_so_when_inconclusive_and_has_not_fixed_those_images(tmp_path, visit):
    truth = [{key: one[key] for key in ("boxes", "labels")} for one in detections(10)]
    options = {"classes": ["cell", "platelet"], "inputs": np.full((30, 400, 600, 3), 128, dtype=np.uint8)}
    options["inputs"][:, 0, 0, 0] = np.arange(30)
    gates = {"clean": {"metric": "recall", "max_drop": 0.15}}
    result = dntest.compare(detections(0), detections(3, invented=2), truth, gates=gates, **options)
    assert result.verdict == "inconclusive" and result.metrics["changes"]["test"] == {"broken": 0, "fixed": 27}
    result.save(tmp_path)
    page = visit(tmp_path / "report.html", viewport={"width": 1280, "height": 800})
    first = page.locator(".first li").first
    assert "platelet" in first.inner_text() and first.locator(".strip > a").count() == 3
    first.get_by_role("link", name="See the cases").click()
    expect_count(page, 3)
    page.locator("#list .tile").first.click()
    assert page.locator("dialog .legend span").all_inner_texts() == ["cell", "platelet"]
    assert page.locator("dialog img").first.evaluate("one => [one.naturalWidth, one.width]") == [600, 600]
    layers = page.locator("dialog .layers img + img").evaluate_all("all => all.map(one => atob(one.src.split(',')[1]))")
    assert [(one.count(">cell"), one.count(">platelet")) for one in layers] == [(0, 1), (9, 1), (11, 1), (9, 0)]
    assert_it_fits(page)


def scores(wrong, count=600):
    """The scores of three classes, which are wrong on these rows."""
    return 4 * np.eye(3)[(np.arange(count) + np.isin(np.arange(count), wrong)) % 3]


@pytest.mark.parametrize("labelled", [0, 30])
def test_a_suite_without_labels_shows_its_disagreements(labelled, tmp_path, visit):
    labels = [number % 3 if number < labelled else None for number in range(600)]
    dntest.compare(scores(range(100, 109)), scores([]), labels).save(tmp_path)
    page = visit(tmp_path / "report.html")
    page.locator(".first").get_by_role("link", name=re.compile("^9 .*disagree")).click()
    expect(page.locator("#count")).to_contain_text("9 unlabelled cases on which the models disagree")
    assert page.locator("#list .tile", has_text="the baseline").count() == 9
    page.goto(page.url.partition("#")[0] + "#cases?show=errors&suite=test")
    expect(page.locator("#count")).to_contain_text(
        "Only 30 of 600 cases have a label" if labelled else "none was judged"
    )
    if not labelled:
        assert not re.search(r"\b0 (errors|newly)|Errors\s+0|test\s+0\s+0", page.locator("body").inner_text())


def test_the_seeds_range_lies_behind_each_drop_and_past_weeks_are_drawn_in_a_notebook(tmp_path, visit):
    labels, gates = np.arange(600) % 3, {"clean": {"max_drop": 0.02}}
    weeks = [dntest.compare(scores(range(n, 2 * n)), scores(range(30)), labels, gates=gates) for n in (24, 27)]
    peers = [scores(range(start, start + size)) for start, size in ((10, 30), (20, 36), (5, 27))]
    result = dntest.compare(scores(range(120)), scores(range(30)), labels, gates=gates, history=weeks, peers=peers)
    (tmp_path / "notebook.html").write_text(result._repr_html_())
    page = visit(tmp_path / "notebook.html").frame_locator("iframe")
    band, limit = (page.locator(f"#drops {name}").first for name in (".seed:not(.unmeasured)", ".mark"))
    start, width = (float(band.get_attribute(name)[:-1]) for name in ("x", "width"))
    drawn = 0.02 * width / (float(limit.get_attribute("x1")[:-1]) - start)
    assert drawn == pytest.approx(result.gates["clean"].allowance, rel=0.02)
    outcomes = f"96.00% {weeks[0].verdict}, 95.50% {weeks[1].verdict}, 80.00% fail"
    assert page.locator(".weeks svg").get_attribute("aria-label") == outcomes
    page.get_by_role("link", name="90 newly broken").click()
    page.locator('[name="class"]').select_option("1")
    expect_count(page, 30)
    page.locator("#list .tile").first.click()
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()
    expect_count(page, 30)
    assert "Over past weeks" not in weeks[0]._repr_html_()


def test_the_first_screen_shows_the_cause_with_its_rows_and_the_promotions_give_the_weeks(sandbox, train, test, visit):
    weeks = Weeks(sandbox, train, test).promote()
    weeks.retrain(weeks.first, weeks.rows(range(1500, 1700), "borealis"))
    weeks.run()
    assert sandbox.dntest("promote", SPEC).code == 0
    weeks.retrain(weeks.with_swap())
    weeks.run(1)
    page, cause = (
        visit(sandbox.results / "report.html", viewport={"width": 1280, "height": 800}),
        weeks.found["causes"][0],
    )
    assert_it_fits(page)
    assert re.findall("[a-z]+", page.locator(".weeks svg").get_attribute("aria-label")) == [
        "inconclusive",
        "pass",
        "fail",
    ]
    point = page.locator(".first li", has_text=cause["name"])
    expect(point.locator(".strip img").last).to_be_in_viewport()
    point.locator(".strip img").first.click()
    expect(page.locator("#causes")).to_be_in_viewport()
    assert cause["files"][0] in page.locator("#causes + details").inner_text()
    point.get_by_role("link", name="that it broke").click()
    expect_count(page, len(cause["cases"]))
    assert cause["name"] in page.locator(".chip").last.inner_text()
    for figure in ("drops", "suites"):
        assert ElementTree.parse(sandbox.results / f"plots/figures/{figure}.svg").getroot().tag.endswith("svg")


VERDICTS = {
    "Pass: every gate is met": (0, {"clean": {"min": 0.5}}),
    "Fail: do not ship this model": (1, {"clean": {"min": 0.99}}),
    "Inconclusive: the tests cannot tell yet": (1, {"few": {"suite": "noisy", "min": 0.1}}),
    "Error: a gate could not be judged": (2, {"clean": {"class_min": 0.5, "classes": ["ten"]}}),
    "Ungated: the spec has no gates, so nothing was decided": (0, {}),
}


@pytest.mark.parametrize("title", VERDICTS)
def test_every_verdict_renders(sandbox, visit, title):
    code, gates = VERDICTS[title]
    generators = {"turned": {"method": "rotation", "degrees": 90}, "noisy": {"method": "noise", "amount": 0.5}}
    sandbox.run(code, gates=gates, generators=generators, filters={"near": {"method": "toys:NearMean", "keep": 0.8}})
    page = visit(sandbox.results / "report.html")
    assert page.locator("h1").inner_text() == title and page.locator("#next").is_visible()
    notes = page.locator(".first").inner_text()
    assert "There was no baseline" in notes and ('No gate looks at the suite "' in notes or title[0] in "IU")
    assert_it_fits(page)


@pytest.mark.parametrize("task", TASKS)
def test_other_tasks_show_the_truth_and_both_models(sandbox, visit, task):
    shutil.copy(ROOT / "tests/shapes.py", "shapes.py")
    shapes.write_data("scenes")
    Path("sound.json").write_text("{}")
    Path("blind.json").write_text('{"blind": 1}')
    gates = {"clean": {"metric": MAIN[task], "max_drop": 0.5, "class_max_drop": 0.1}}
    sandbox.run(1, **sections(task, "blind", "sound"), gates=gates)
    page = visit(sandbox.results / "report.html")
    assert_it_fits(page)
    page.locator('.first a[href$="class=green"]').first.click()
    expect(page.locator("#cases")).to_be_in_viewport()
    scenes = [{box[4] for box in shapes.scene(number)[2]} for number in range(40)]
    expect_count(page, with_green := sum(1 in classes for classes in scenes))
    assert all("lost" in text and "green" in text for text in page.locator("#list .tile").all_inner_texts())
    page.locator("#list .tile").first.click()
    expect(page.locator("dialog")).to_contain_text("missed")
    drawn = {"lost since the baseline", "truth", "baseline", "tested"}
    assert (drawn <= set(page.locator("dialog figcaption").all_inner_texts())) == (task != "multilabel")
    page.keyboard.press("Escape")
    assert page.locator("#legend span").all_inner_texts() == ["green"] * (task != "multilabel")
    choose(page, **{"class": "red"})
    expect_count(page, 0)
    page.get_by_role("link", name="Clear all filters").click()
    expect_count(page, sandbox.metrics["changes"]["test"]["broken"])
    choose(page, show="worse in a class")
    expect_count(page, with_green)


def test_a_thousand_classes_and_many_errors_give_exact_counts_and_a_sample(sandbox, visit):
    random, labels = np.random.default_rng(0), np.arange(20_000) % 1000
    patterns = random.normal(size=(1000, 8, 8))
    images = 128 + 30 * (patterns[labels] + random.normal(size=(len(labels), 8, 8)))
    np.savez("test.npz", **Digits(images.clip(0, 255).astype(np.uint8), labels)._asdict())
    weights = (patterns - patterns.mean(axis=(1, 2), keepdims=True)).reshape(1000, 64).T
    np.save("old.npy", weights)
    np.save("linear.npy", weights + random.normal(size=weights.shape) * 0.7)
    sandbox.run(1, data={"test": "test.npz"}, baseline={"path": "old.npy"}, gates={"clean": {"max_drop": 0.01}})
    page = visit(report := sandbox.results / "report.html")
    expect_count(page, broken := sandbox.metrics["changes"]["test"]["broken"])
    assert broken > 2000 and "holds a sample of" in page.locator("#count").inner_text()
    assert "Of 1,000 classes" in page.locator("main").inner_text() and report.stat().st_size < 10_000_000
    choose(page, show="all errors", **{"class": "999"})
    expect_count(page, len(sandbox.cases.query("model == 'tested' and label == 999 and error")))
    assert_it_fits(page)


def test_without_pictures_it_holds_no_input(sandbox, visit):
    explainers = {"ink": {"method": "toys:Ink"}}
    sandbox.run(report={"pictures": False}, prioritizers=SECTIONS["prioritizers"], explainers=explainers)
    text = (sandbox.results / "report.html").read_text()
    assert ";base64," not in text and "test.npz[" not in text
    expect_count(visit(sandbox.results / "report.html"), sandbox.metrics["suites"]["test"]["errors"])
    assert sandbox.dntest("report", "specs/check.yaml").text.strip().endswith("results/check/report.html")


def test_many_large_pictures_stay_under_the_limit(sandbox):
    random = np.random.default_rng(0)
    np.savez("test.npz", x=random.integers(256, size=(900, 64, 64, 3), dtype=np.uint8), y=np.arange(900) % 10)
    np.save("linear.npy", random.normal(size=(64 * 64 * 3, 10)))
    sandbox.run(expect=1, data={"test": "test.npz"}, explainers={"ink": {"method": "toys:Ink", "top": 800}})
    assert 3_000_000 < (sandbox.results / "report.html").stat().st_size < 10_000_000
