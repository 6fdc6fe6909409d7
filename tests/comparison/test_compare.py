"""`dntest.compare` on what a notebook holds, and the `Result` that it returns."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import dntest
from dntest import DntestError
from tests.support import SPEC

COUNT, NAMES = 1200, np.array(["ant", "bee", "cat"])
LABELS = np.arange(COUNT) % 3
SITES = np.array(list("abcdefgh"))[np.arange(COUNT) // 3 % 8]


def scores(seed, weak=False):
    """About 93% right; and on the `weak` cases, about 55%."""
    noise = np.random.default_rng(seed).normal(size=(COUNT, 3))
    return noise + np.where(weak, 0.7, 2.6).reshape(-1, 1) * np.eye(3)[LABELS]


OLD, SAME, WORSE = scores(0), scores(1), scores(1, weak=SITES == "c")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_harmless_retrain_passes_and_its_metrics_are_scikit_learns():
    result = dntest.compare(SAME, OLD, labels=LABELS)
    result.assert_passes()
    test = result.metrics["suites"]["test"]
    assert test["accuracy"] == pytest.approx(metrics.accuracy_score(LABELS, SAME.argmax(axis=1)))
    assert test["f1"] == pytest.approx(metrics.f1_score(LABELS, SAME.argmax(axis=1), average="macro"))
    assert result.gates["clean"].baseline == pytest.approx(metrics.accuracy_score(LABELS, OLD.argmax(axis=1)))
    assert not list(Path().iterdir())


def test_a_worse_site_fails_with_its_name_and_its_rows():
    result = dntest.compare(WORSE, OLD, labels=LABELS, metadata=pd.DataFrame({"site": SITES}))
    assert result.verdict == "fail" and result.slices[0].name == "cases with site = c"
    assert sorted(map(int, result.slices[0].cases)) == np.flatnonzero(SITES == "c").tolist()
    (condition,) = (one for one in result.gates["anywhere"].conditions if one.kind == "slices")
    assert (condition.verdict, condition.subset) == ("fail", "cases with site = c")
    with pytest.raises(AssertionError, match=r"FAIL: do not ship(.|\n)*site = c"):
        result.assert_passes()
    tested = result.cases.query("model == 'tested'")
    assert tested["error"].tolist() == (WORSE.argmax(axis=1) != LABELS).tolist()


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


FORMS = {
    "probabilities": lambda own: (softmax(own), LABELS),
    "rounded probabilities": lambda own: (softmax(own).round(6), LABELS.astype(np.uint8)),
    "lists": lambda own: (own.tolist(), LABELS.tolist()),
    "one-hot labels": lambda own: (own, np.eye(3)[LABELS]),
    "names as labels": lambda own: (own, pd.Series(NAMES[LABELS], dtype="category")),
    "classes": lambda own: (own.argmax(axis=1), LABELS),
    "classes from 1": lambda own: (own.argmax(axis=1) + 1, LABELS + 1),
    "names": lambda own: (NAMES[own.argmax(axis=1)], NAMES[LABELS].tolist()),
    "named columns in another order": lambda own: (pd.DataFrame(own, columns=NAMES).iloc[:, ::-1], NAMES[LABELS]),
    "an index": lambda own: (
        pd.DataFrame(own, index=7 * np.arange(COUNT))[::-1],
        pd.Series(LABELS, index=7 * np.arange(COUNT)),
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_the_same_answers_gives_the_same_drop(form):
    (new, labels), (old, _) = form(WORSE), form(OLD)
    gate = dntest.compare(new, old, labels).gates["clean"]
    assert gate.drop == pytest.approx(np.mean(OLD.argmax(axis=1) == LABELS) - np.mean(WORSE.argmax(axis=1) == LABELS))


def test_one_probability_stands_for_two_classes_and_the_rare_one_gets_a_gate():
    truth = np.arange(COUNT) % 10 == 0
    old = np.where(truth, 0.9, 0.1)
    result = dntest.compare(np.where(np.arange(COUNT) % 20 == 0, 0.4, old), old, truth)
    assert result.gates["clean_recall"].verdict == "fail" and result.gates["clean_recall"].drop == 0.5


def test_predicted_classes_have_no_metric_that_needs_scores():
    result = dntest.compare(SAME.argmax(axis=1), OLD, LABELS)
    assert "log_loss" not in result.metrics["suites"]["test"] and result.record.labels is None
    result.save("out")
    with pytest.raises(DntestError, match="`log_loss` needs a score for each class, and tested holds only"):
        dntest.compare(SAME.argmax(axis=1), OLD, LABELS, gates={"loss": {"metric": "log_loss", "max_drop": 0.1}})


def test_missing_labels_are_counted_and_offered_for_labelling():
    partial = np.where(np.arange(COUNT) % 20, LABELS, -1)
    result = dntest.compare(SAME, OLD, partial)
    assert result.gates["clean"].pairs == 1140 and result.record.checks["data:labelled"].observed == 60
    picks = result.cases_to_label(50)
    assert len(set(picks)) == 50 and (partial[picks] == -1).all()
    with_none = dntest.compare(SAME, OLD, [None if label < 0 else NAMES[label] for label in partial])
    assert with_none.gates["clean"].interval == result.gates["clean"].interval
    unlabelled = dntest.compare(SAME, OLD, [None] * COUNT)
    assert (
        unlabelled.verdict != "pass"
        and (SAME.argmax(axis=1) != OLD.argmax(axis=1))[unlabelled.cases_to_label(20)].all()
    )


def test_a_regression_keeps_a_label_of_minus_one():
    truth = np.tile([-1.0, 0.5, 2.0, 3.5], 100)
    noise = np.random.default_rng(0).normal(size=(2, 400))
    result = dntest.compare(truth + 0.6 * noise[0], truth + 0.2 * noise[1], truth, task="regression")
    assert result.verdict == "fail" and result.gates["clean"].pairs == 400
    assert result.gates["clean"].value == pytest.approx(0.6 * np.abs(noise[0]).mean())
    dntest.compare(truth + 0.2 * noise[0], truth + 0.2 * noise[1], truth).assert_passes()


def test_groups_widen_the_interval_and_stay_private():
    patients = np.char.add("Zorblat", (np.arange(COUNT) // 60).astype(str))
    new, gates = scores(1, weak=patients == "Zorblat3"), {"clean": {"max_drop": 0.05, "slices": ["columns"]}}
    table = pd.DataFrame({"who": patients, "site": SITES})
    alone = dntest.compare(new, OLD, LABELS, metadata=table, gates=gates).gates["clean"]
    named = dntest.compare(new, OLD, LABELS, metadata=table, gates=gates, group_by="who")
    listed = dntest.compare(new, OLD, LABELS, metadata=table[["site"]], gates=gates, group_by=patients)
    assert named.gates["clean"].groups == 20 and named.gates["clean"].interval == listed.gates["clean"].interval
    assert np.ptp(named.gates["clean"].interval_on_new_groups) > np.ptp(alone.interval)
    named.save("out")
    leaking = [file.name for file in Path("out").glob("*.*") if b"Zorblat" in file.read_bytes()]
    assert leaking == ["cases.parquet"] and "Zorblat" not in repr(named)


def test_embeddings_find_a_slice_that_no_column_names():
    embeddings = (
        np.random.default_rng(0).normal(size=(COUNT, 8)) + 6 * np.eye(8)[np.unique(SITES, return_inverse=True)[1]]
    )
    found = dntest.compare(WORSE, OLD, LABELS, embeddings=embeddings).slices[0]
    assert found.confirmed and np.mean(SITES[list(map(int, found.cases))] == "c") > 0.8


def test_a_drop_that_two_gates_find_is_told_once():
    gates = {"clean": {"max_drop": 0.005}, "anywhere": {"max_drop": 0.005, "slices": ["columns"]}}
    result = dntest.compare(WORSE, OLD, LABELS, metadata={"site": SITES}, gates=gates)
    assert "site = c" in str(result) and str(result).count("On the test data, accuracy fell") == 1


def test_peers_measure_the_seed():
    gate = dntest.compare(SAME, OLD, LABELS, peers=[scores(seed) for seed in (2, 3, 4)]).gates["clean"]
    assert 0 < gate.allowance < 0.05


def test_too_few_cases_are_no_pass():
    assert dntest.compare(SAME[:9], OLD[:9], LABELS[:9]).verdict != "pass"


def test_tables_and_texts_reach_their_models_as_they_are():
    table = pd.DataFrame({"number": np.arange(COUNT)}, index=np.arange(COUNT)[::-1])
    by_table = dntest.compare(lambda rows: WORSE[rows["number"]], OLD, LABELS, inputs=table)
    texts = [f"case {number}" for number in range(COUNT)]
    by_text = dntest.compare(
        lambda own: [NAMES[WORSE[int(text[5:])].argmax()] for text in own], OLD, NAMES[LABELS], inputs=texts
    )
    assert (
        by_table.gates["clean"].drop
        == by_text.gates["clean"].drop
        == dntest.compare(WORSE, OLD, LABELS).gates["clean"].drop
    )
    assert "case 1" in html.unescape(by_text._repr_html_()).replace('",0],[" ",0],["', " ")


@pytest.mark.slow
def test_keras_and_pytorch_models_and_their_files(lenet, lenet_file, test):
    torch = pytest.importorskip("torch")
    digits = test.first(200)
    expected = np.mean(np.asarray(lenet(digits.pixels)).argmax(axis=1) == digits.y)
    linear = torch.nn.Sequential(torch.nn.Conv2d(1, 10, 28), torch.nn.Flatten(), torch.nn.Dropout())
    outputs = linear.eval()(torch.from_numpy(digits.pixels).permute(0, 3, 1, 2))
    for model in (lenet, lenet_file):
        gate = dntest.compare(linear.train(), model, torch.from_numpy(digits.y), inputs=digits.pixels).gates["clean"]
        assert (gate.value, gate.baseline) == (np.mean(outputs.argmax(dim=1).numpy() == digits.y), expected)
    assert linear.training
    assert dntest.compare(outputs, lenet(digits.pixels), digits.y).gates["clean"].drop == gate.drop


REFUSALS = {
    "tested: it has 1,199 rows, but the test data has 1,200": {"tested": SAME[1:]},
    "baseline: the model has 4 classes, but 3 are named": {"baseline": np.hstack([OLD, OLD[:, :1]])},
    "labels run from 0 to 2, but found 3": {"labels": LABELS + 1},
    "metadata: it has 8 rows": {"metadata": {"site": list("abcdefgh")}},
    "embeddings: there are 5": {"embeddings": np.zeros((5, 2))},
    "group_by: the data has no column 'sight'. Did you mean 'site'": {"metadata": {"site": SITES}, "group_by": "sight"},
    "tested: it is a model, so it needs `inputs`": {"tested": softmax},
    "the slicer `looks` needs `inputs`": {"gates": {"any": {"max_drop": 0.1, "slices": ["looks"]}}},
    "gates.turned.suite: no suite is called 'turned'": {"gates": {"turned": {"suite": "turned", "min": 0.5}}},
    "gates.clean.max_drop: accuracy is a fraction": {"gates": {"clean": {"max_drop": 2}}},
    "no method is called 'regresion'": {"task": "regresion"},
    "no class called 'wasp'": {"tested": np.where(SITES == "a", "wasp", NAMES[LABELS]), "labels": NAMES[LABELS]},
    "predictions are names, and the labels are numbers": {"tested": NAMES[LABELS], "baseline": NAMES[LABELS]},
    "nothing but NaN": {"tested": SAME * np.nan},
    "labels: must have an entry for each case": {"labels": 3},
}


@pytest.mark.parametrize(("message", "changed"), REFUSALS.items(), ids=range(len(REFUSALS)))
def test_bad_arguments_are_refused_by_name(message, changed):
    with pytest.raises(DntestError, match=re.escape(message)):
        dntest.compare(**{"tested": SAME, "baseline": OLD, "labels": LABELS} | changed)


@pytest.mark.parametrize("broken", [np.where(SITES[:, None] == "a", np.nan, OLD), [None, *OLD.argmax(axis=1)[1:]]])
def test_an_answer_that_is_missing_stops_a_pass(broken):
    result = dntest.compare(SAME, broken, LABELS)
    assert result.verdict == result.record.checks["baseline:not_a_number"].verdict == "fail"


def test_a_result_is_saved_loaded_and_never_replaces_a_users_file():
    result = dntest.compare(WORSE, OLD, LABELS, metadata={"site": SITES})
    Path("out").mkdir()
    Path("out/metrics.json").write_text("mine")
    with pytest.raises(DntestError, match=r"would replace out/metrics\.json"):
        result.save("out")
    Path("out/metrics.json").rename("out/mine.json")
    dntest.compare(SAME, OLD, LABELS).save("out")
    result.save("out")
    loaded = dntest.Result.load("out")
    assert (loaded.record, loaded.metrics, loaded.slices) == (result.record, result.metrics, result.slices)
    pd.testing.assert_frame_equal(loaded.cases, result.cases)
    assert Path("out/mine.json").read_text() == "mine"
    assert json.loads(Path("out/verdict.json").read_text())["gates"]["clean"]["conditions"][0]["kind"] == "min"
    shown = html.unescape(loaded._repr_html_())
    assert "site = c" in shown and not re.search(r"dntest (pin|promote|replay|sheet)", shown + repr(result))


def test_run_returns_the_result_of_a_spec(sandbox):
    sandbox.spec(gates={"floor": {"min": 0.99}})
    result = dntest.run(SPEC)
    assert result.verdict == "fail" and result.metrics == sandbox.metrics and len(result.cases) == 200
    with pytest.raises(DntestError, match="holds the results of a spec"):
        result.save(sandbox.results)
    sandbox.spec(gates={"floor": {"min": 0.5}})
    dntest.run(SPEC).assert_passes()
    assert (sandbox.results / "passed.json").exists() and result.cases["error"].any()


def test_arrays_import_no_framework_and_no_pipeline():
    code = (
        "import sys, dntest\n"
        "dntest.compare([0, 1] * 60, [0, 1] * 60, [0, 1] * 60, metadata={'site': [1, 2, 3] * 40}).save('out')\n"
        "print(*sys.modules)"
    )
    modules = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "dntest.comparison.verdict" in modules
    assert not modules & {"tensorflow", "keras", "torch", "onnxruntime", "dvc", "great_expectations", "dntest.pipeline"}


def test_pandas_arguments_are_matched_by_their_index_and_an_ambiguous_order_is_refused():
    index, rows = np.random.default_rng(0).permutation(600) + 1000, np.arange(600)
    labels, sites = pd.Series(rows % 2, index), pd.DataFrame({"site": np.where(rows < 150, "east", "west")}, index)
    tested, gates = labels.where(rows >= 60, 1 - labels), {"east": {"where": {"site": "east"}, "max_drop": 0.05}}
    for metadata in (sites, sites.sort_index()):
        assert dntest.compare(tested, labels, labels, metadata=metadata, gates=gates).gates["east"].drop == 0.4
    counted = labels.reset_index(drop=True)
    with pytest.raises(DntestError, match="tested: its index and that of the labels hold the same numbers"):
        dntest.compare(counted[::-1], counted, counted)


def test_labels_of_minus_one_and_one_are_not_taken_for_one_class():
    labels = np.arange(100) % 2 * 2 - 1
    with pytest.raises(DntestError, match="Give the two classes as 0 and 1"):
        dntest.compare(np.ones(100, int), labels, labels)


def test_a_class_that_is_shown_to_be_worse_is_named_beside_a_failure_and_peers_are_explained():
    labels, noise = np.arange(9000) % 3, np.random.default_rng(0).normal(size=(9000, 3))
    old = noise + 2 * np.eye(3)[labels]
    gates = {"clean": {"max_drop": 0.05, "class_max_drop": 0.05}}
    assert "give those models as its `peers`" in str(dntest.compare(old - [0, 0.6, 0], old, labels, gates=gates))
    failed = dntest.compare(old - [0, 0.6, 0], old, labels, gates=gates | {"floor": {"min": 0.99}})
    assert failed.verdict == "fail" and "The class that lost most is 1" in str(failed)
