"""From inputs with no label to a verdict, in Python and with a spec."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dntest
from tests.support import DATA, SPEC, Digits, fit_linear
from tests.verdicts.projects import put, said


def models(drop, count=3000, seed=0):
    """Return the labels, and scores that differ on a tenth of the cases."""
    random = np.random.default_rng(seed)
    labels, rows = random.integers(4, size=count), random.permutation(count) / count
    is_lost, is_won = rows < 0.05 + drop / 2, rows > 0.95 + drop / 2
    return labels, *(4 * np.eye(4)[(labels + wrong) % 4] + random.random((count, 4)) for wrong in (is_lost, is_won))


def labelled_until_decided(truth, *scores, **options):
    labels = [None] * len(truth)
    while (result := dntest.compare(*scores, labels, **options)).verdict == "inconclusive":
        rows = result.cases_to_label(40)
        assert len(rows), str(result)
        for row in rows:
            labels[row] = truth[row]
    return result, sum(label is not None for label in labels)


@pytest.mark.parametrize(("drop", "verdict"), [(0.055, "fail"), (-0.03, "pass")])
def test_a_few_labels_decide(drop, verdict):
    truth, new, old = models(drop)
    first = dntest.compare(new, old)
    assert first.verdict == "inconclusive" and "the models disagree on 300 of 3,000 inputs" in str(first)
    assert (new.argmax(axis=1) != old.argmax(axis=1))[first.cases_to_label(500)].tolist() == [True] * 300
    result, count = labelled_until_decided(truth, new, old)
    assert result.verdict == verdict and count <= 80 and "on these inputs" in str(result)
    assert result.gates["clean"].claim == "these_inputs" and "accuracy" not in result.metrics["suites"]["test"]


def test_too_few_disagreements_pass_with_no_label(tmp_path):
    _, _, old = models(0)
    new = np.vstack([np.roll(old[:30], 1, axis=1), old[30:]])
    result = dntest.compare(new, old)
    assert result.verdict == "pass" and result.gates["clean"].labelling.is_certain
    new[30] = np.roll(old[30], 1)
    (result := dntest.compare(new, old)).save(tmp_path)
    assert result.verdict == "inconclusive"
    assert dntest.Result.load(tmp_path).cases_to_label(9).tolist() == result.cases_to_label(9).tolist()


def test_labels_on_the_baselines_errors_buy_no_pass():
    truth, new, old = models(0.03)
    assert dntest.compare(new, old, np.where(old.argmax(axis=1) != truth, truth, -1)).verdict == "inconclusive"


@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_one_classs_recall_and_precision(metric):
    truth, new, old = models(0.09, count=1000)
    options = {
        "task": {"method": "classification", "positive": "1"},
        "gates": {"g": {"metric": metric, "max_drop": 0.02}},
    }
    assert labelled_until_decided(truth, new, old, **options)[0].verdict == "fail"
    assert labelled_until_decided(truth, old, new, **options)[0].verdict == "pass"


def test_what_disagreements_cannot_judge_is_refused_by_name():
    _, new, old = models(0)
    gates = {"f1": {"metric": "f1", "max_drop": 0.01}, "floor": {"min": 0.5, "max_drop": 0.5, "per_class": True}}
    result = dntest.compare(new, old, gates=gates)
    assert "a drop of `f1` cannot be judged" in str(result) and "`min`, `per_class` cannot be judged" in str(result)


def test_a_detector_and_a_multilabel_model_are_judged_image_by_image():
    truth = [{"boxes": [[1, 1, 9, 9]], "labels": [0]}] * 200
    old = [one | {"scores": [0.9]} for one in truth]
    new = [one | {"boxes": [[20, 20, 29, 29]]} if row % 4 == 0 else one for row, one in enumerate(old)]
    result, count = labelled_until_decided(truth, new, old, task="detection", classes=["cat"])
    assert (result.verdict, result.gates["clean"].metric, count) == ("fail", "image_f1", 40)
    tags = np.random.default_rng(0).random((300, 4)) < 0.4
    old, new = 8.0 * tags - 4, 8.0 * (tags ^ (np.arange(300) < 60)[:, None]) - 4
    assert labelled_until_decided(1 * tags, old, new, task="multilabel")[0].verdict == "pass"


def test_where_the_models_disagree_is_named_with_no_label_and_no_private_value():
    _, _, old = models(0)
    rows = np.arange(3000)
    metadata = pd.DataFrame(
        {"camera": np.where(rows % 10, "day", "night"), "patient": [f"Roe {row // 100}" for row in rows]}
    )
    new = np.where(((rows % 20 == 0) | (rows < 90))[:, None], np.roll(old, 1, axis=1), old)
    text = str(dntest.compare(new, old, metadata=metadata))
    assert "cases with camera = night" in text and "one value of patient" in text and "Roe" not in text


def test_a_spec_goes_from_no_label_to_a_verdict(sandbox, train, test):
    pool = Digits(*(values[2000:2600] for values in train))
    for number, image in enumerate(pool.x):
        put(f"production/{number}.png", image if number % 3 else 255 - image)
    np.save("old.npy", np.load("linear.npy"))
    np.save("linear.npy", fit_linear(train.first(60)))
    sections = {
        "baseline": {"path": "old.npy"},
        "data": DATA,
        "generators": {"production": {"method": "collected", "path": "production"}},
        "filters": {"usual": {"method": "toys:NearMean", "drop": False}},
        "gates": {"today": {"suite": "production", "max_drop": 0.01}},
    }
    text = said(sandbox.run(1, **sections))
    assert "labels should decide" in text and f"dntest sheet {SPEC} production" in text
    assert "stranger than 95% of the test data. That is commonest among low-contrast images (100%" in text

    def answer(number, count, unsure=0):
        assert sandbox.dntest("sheet", SPEC, "production").code == 0
        sheet = pd.read_csv(path := f"labelling/check/production-{number}/sheet.csv", dtype=str)[: count + unsure]
        labels = [str(pool.y[int(Path(file).stem)]) for file in sheet["file"]]
        sheet.assign(label=[""] * unsure + labels[unsure:], valid=["unsure"] * unsure + [""] * count).to_csv(path)
        assert sandbox.dntest("label", SPEC, path).code == 0
        return set(sheet["case"])

    first = answer(1, 3, unsure=1)
    sandbox.run(1)
    assert sandbox.verdict["gates"]["today"]["labelling"].items() >= {"labelled": 3, "skipped": 1}.items()
    assert not first & answer(2, 80)
    assert "no more labels are needed" in said(sandbox.dntest("sheet", SPEC, "production"))
    text = said(sandbox.run(1))
    assert "83 labels show that on these inputs, accuracy fell by more than the accepted 1.00 points" in text
