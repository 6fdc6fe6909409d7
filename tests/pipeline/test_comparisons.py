"""A comparison that could not have failed is no pass."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.data.images import content_id
from tests import weekly
from tests.support import SPEC, edit, fit_linear, save_images
from tests.weekly import BASELINE, MODEL, RECORD, SECTIONS, weights

pytestmark = pytest.mark.slow

DROP = {"clean": {"max_drop": 0.02}}


@pytest.fixture
def worse(sandbox, train):
    """The tested model is bad, and good.npy lies beside it."""
    weekly.write_code()
    for name, kind in (("linear", "bad"), ("good", "good"), ("peer", "peer"), ("dead", "dead")):
        np.save(f"{name}.npy", weights(kind, train))
    return sandbox


@pytest.fixture
def promoted(sandbox):
    weekly.write_code()
    sandbox.run(**SECTIONS, baseline=BASELINE, gates=DROP)
    assert sandbox.dntest("promote", SPEC).code == 0
    return sandbox


def failed(sandbox):
    results = sandbox.verdict["checks"] | sandbox.verdict["gates"]
    return {name for name, result in results.items() if result["verdict"] == "fail"}


@pytest.mark.parametrize("key", ["path", "peers"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_models_own_file_is_no_baseline_and_no_peer(key, link, worse):
    path = "alias.npy" if link else "./linear.npy"
    if link:
        link("linear.npy", path)
    baseline = {"path": path} if key == "path" else {"path": "good.npy", "peers": [path]}
    assert "is the tested model itself" in worse.refusal(**SECTIONS, baseline=baseline, gates=DROP)
    assert worse.dntest("validate", SPEC).code == 2


@pytest.mark.parametrize(("peer", "check"), [("dead.npy", "accuracy"), ("copy.npy", "separate")])
def test_a_broken_peer_is_named_and_excuses_nothing(peer, check, worse):
    shutil.copy("linear.npy", "copy.npy")
    worse.run(expect=1, **SECTIONS, baseline={"path": "good.npy", "peers": ["peer.npy", peer]}, gates=DROP)
    assert failed(worse) == {"clean", f"baseline.peers.2:{check}"}


def test_a_baseline_that_goes_missing_is_no_first_run(worse):
    worse.run(expect=1, **SECTIONS, baseline={"path": "good.npy", "first_run": True}, gates=DROP)
    Path("good.npy").unlink()
    assert "but it did" in worse.refusal()
    assert worse.dntest("promote", SPEC).code == 2


@pytest.mark.parametrize("returned", ["network", "lambda batch: network(batch)"])
def test_a_loader_that_reuses_one_object_still_gives_two_models(returned, worse):
    Path("serving.py").write_text(
        "import numpy as np\nstate = {}\nnetwork = lambda batch: batch.reshape(len(batch), -1) @ state['weights']\n"
        f"def load(path):\n    state['weights'] = np.load(path)\n    return {returned}\n"
    )
    generators = {"fuzzed": {"method": "fuzz", "count": 20, "budget": 100, "criterion": "ngtc"}}
    worse.run(expect=1, model=MODEL, baseline={"path": "good.npy"}, generators=generators, gates=DROP)
    assert failed(worse) == {"clean"} and worse.verdict["gates"]["clean"]["drop"] > 0.1


@pytest.mark.parametrize("file", ["linear.npy", "dead.npy"])
def test_a_loader_that_ignores_its_path_compares_nothing(file, worse):
    edit("serving.py", "np.load(path)", f"np.load('{file}')")
    worse.run(expect=1, **SECTIONS, baseline={"path": "good.npy"}, gates=DROP)
    assert "baseline:separate" in failed(worse)


@pytest.mark.slow
def test_weights_beside_the_models_file_are_not_promoted_unnoticed(sandbox, train):
    weekly.write_code()
    Path("model.txt").write_text("linear.npy")
    edit("serving.py", "np.load(path)", "np.load(open(path).read())")
    sandbox.run(model=MODEL | {"path": "model.txt"}, baseline=BASELINE | {"path": "old.txt"}, gates=DROP)
    sandbox.dntest("promote", SPEC)
    assert "both models read linear.npy" in " ".join(sandbox.run().text.split())
    np.save("linear.npy", weights("bad", train))
    assert sandbox.dntest("gate", SPEC).code == 2
    sandbox.run(expect=1)
    assert failed(sandbox) == {"baseline:unchanged"}


@pytest.mark.slow
@pytest.mark.parametrize("record", ["with outcomes", "as first released"])
def test_a_bug_that_both_models_share_shows_in_the_baseline(record, promoted, test):
    if record == "with outcomes":  # The test set may grow meanwhile.
        np.savez("test.npz", **test.first(300)._asdict())
    else:
        RECORD.write_text(json.dumps(json.loads(RECORD.read_text()) | {"outcomes": None}))
    promoted.run()
    assert promoted.verdict["checks"]["baseline:unchanged"]["verdict"] == "pass"
    edit("preparing.py", ", 0,", ", 2,")
    promoted.forked("dntest", "run", SPEC, "--no-dvc", expect=1)
    assert failed(promoted) == {"baseline:unchanged"} and promoted.verdict["gates"]["clean"]["drop"] == 0

    assert "by force" in promoted.dntest("promote", SPEC, "--force").text
    promoted.forked("dntest", "run", SPEC, "--no-dvc")


def test_a_damaged_promotion_record_is_named(promoted):
    edit(RECORD, '"model": {', '"model": {"outputs": "0..1",')
    assert f"{RECORD} is damaged" in promoted.refusal()


def test_a_baseline_with_borrowed_classes_in_another_order_fails(worse):
    np.save("linear.npy", np.load("good.npy")[:, [*range(8), 9, 8]])
    model = MODEL | {"classes": [*range(8), 9, 8]}
    text = worse.run(expect=1, **SECTIONS | {"model": model}, baseline={"path": "good.npy"}, gates=DROP).text
    assert failed(worse) == {"baseline:classes"} and "borrows the model's `pixels` and `classes`" in text
    own = {"path": "good.npy", "classes": list(range(10)), "pixels": "0-1"}
    assert "borrows" not in worse.run(**SECTIONS | {"model": model}, baseline=own, gates=DROP).text


def test_a_baseline_with_borrowed_pixels_that_do_not_suit_it_fails(worse):
    model = MODEL | {"pixels": {"mean": 30, "std": 255}}
    np.save("good.npy", np.load("good.npy") + np.pad([[-30]], ((0, 783), (0, 9))))  # That corner is always black.
    worse.run(expect=1, **SECTIONS | {"model": model}, baseline={"path": "good.npy"}, gates=DROP)
    assert "baseline:pixels" in failed(worse)


@pytest.mark.parametrize("other", ["never run", "with its own output", "by an absolute path"])
def test_every_spec_that_shares_the_baseline_has_a_say(other, worse):
    path = str(Path("good.npy").resolve()) if other == "by an absolute path" else "good.npy"
    output = {"output": "out"} if other == "with its own output" else {}
    worse.spec("thorough.yaml", **SECTIONS, **output, baseline={"path": path}, gates=DROP)
    assert other == "never run" or worse.dntest("run", "thorough.yaml", "--no-dvc").code == 1
    worse.run(**SECTIONS, baseline={"path": "good.npy"}, gates={"floor": {"min": 0.5}})
    done = worse.dntest("promote", SPEC)
    assert done.code == 2 and "for thorough.yaml, which shares the baseline" in done.text


def test_a_suite_that_is_nearly_all_left_out_fails(sandbox, train):
    pixels = train.pixels[:50]
    pixels[1:] = np.nan
    np.savez("live.npz", x=pixels, y=train.y[:50])
    gates = {"none": {"suite": "live", "metric": "errors", "max": 0, "cases": "all"}}
    sandbox.run(expect=1, generators={"live": {"method": "collected", "path": "live.npz"}}, gates=gates)
    assert failed(sandbox) == {"live:left_out"} and sandbox.verdict["gates"]["none"]["verdict"] == "inconclusive"


def test_a_test_set_that_is_nearly_all_skipped_fails(sandbox, test):
    for file in save_images("images", test.first(50))[10:]:
        file.write_text("no image")
    sandbox.run(expect=1, data={"test": "images", "unreadable": "skip"}, gates={"floor": {"min": 0.1}})
    assert failed(sandbox) == {"test:left_out"}


def test_a_class_without_a_case_meets_no_floor(sandbox, test):
    np.savez("test.npz", x=test.x[test.y != 4], y=test.y[test.y != 4])
    sandbox.run(expect=1, data={"test": "test.npz"}, gates={"each": {"class_min": 0.2}})
    assert failed(sandbox) == {"data:test_classes"}
    assert sandbox.verdict["gates"]["each"]["reason"].startswith("the suite has no labelled case of class 4.")


@pytest.mark.parametrize("task", ["classification", {"method": "toys:Regression", "tolerance": 100}])
@pytest.mark.parametrize("value", ["inf", "nan"])
def test_an_output_that_is_no_number_is_an_error(task, value, sandbox):
    weekly.write_code()
    edit("serving.py", "@ weights", f"@ weights + np.where(len(batch) > 100, np.{value}, 0)")
    sandbox.run(expect=1, **SECTIONS, task=task, gates={"floor": {"min": 0.05}})
    assert sandbox.metrics["suites"]["test"]["accuracy"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("pick", [None, "ranked."])
def test_labels_of_unknown_origin_are_no_random_sample(pick, sandbox, train, test):
    np.savez("live.npz", x=test.x[200:])
    np.save("old.npy", fit_linear(train))
    gates = {"live": {"suite": "live", "min": 0.5}}
    generators, prioritizers = {"live": {"method": "collected", "path": "live.npz"}}, {"first": {"method": "margin"}}
    sandbox.run(expect=2, baseline={"path": "old.npy"}, generators=generators, prioritizers=prioritizers, gates=gates)
    sandbox.dntest("sheet", SPEC, "live", "--budget", "100", "--random", "0", "--to", "sheet")
    truth = {f"id-{content_id(image)}": label for image, label in zip(test.pixels[200:], test.y[200:], strict=True)}

    def label(cases):
        sheet = pd.DataFrame({"case": cases, "label": [truth[case] for case in cases]})
        (sheet.assign(pick=pick) if pick else sheet).to_csv("filled.csv", index=False)
        assert sandbox.dntest("label", SPEC, "filled.csv").code == 0
        sandbox.run(expect=(0, 1, 2))
        return sandbox.verdict["gates"]["live"]

    assert label(pd.read_csv("sheet/sheet.csv")["case"]).get("judged", 0) < 5
    assert label(list(truth))["judged"] == len(truth)
