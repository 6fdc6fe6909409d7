"""The cause of a regression, as a user meets it from week to week."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dntest
from tests.support import LINEAR, SPEC, Digits, fit_linear
from tests.verdicts.projects import put, said


def test_a_supplier_who_swapped_two_labels_is_named_and_the_review_lists_corrections(weeks, sandbox):
    weeks.promote().retrain(table := weeks.with_swap())
    text = said(weeks.run(1))
    cause = weeks.found["causes"][0]
    assert (cause["kind"], cause["confirmed"]) == ("added", True)
    assert "with supplier cobalt that were added as 3 or 8" in cause["name"] and f"Cause: {cause['name']}" in text
    assert "borealis" not in text and f"dntest sheet {SPEC} --cause 1" in text
    guilty = table[table["label"] != weeks.pool.y[table.index]]
    assert set(cause["files"][:20]) <= set(guilty["file"])
    assert weeks.found["training_data"]["by_column"]["supplier"]["cobalt"]["added"] == 2000
    assert dntest.Result.load(sandbox.results).causes[0].name == cause["name"]
    assert "The most harmful of those training rows" in (sandbox.results / "report.html").read_text()

    before = Path("train.csv").read_bytes()
    assert sandbox.dntest("sheet", SPEC, "--cause", 1, "--budget", 5).code == 0
    sheet = pd.read_csv(path := "labelling/check/training-1/sheet.csv", dtype=str)
    truth = [weeks.pool.y[int(Path(file).stem)] for file in sheet["file"]]
    sheet.assign(label=truth).to_csv(path, index=False)
    assert "lists 5 corrections" in said(sandbox.dntest("label", SPEC, path))
    corrections = pd.read_csv("labelling/check/training-corrections-1.csv").set_index("file")
    assert (
        corrections["label"][sheet["file"]].tolist() == truth
        and (corrections["label"] != corrections["old_label"]).all()
    )
    assert Path("train.csv").read_bytes() == before


@pytest.mark.slow
def test_rows_that_were_removed_are_named_although_their_files_have_gone(weeks, sandbox):
    weeks.promote()
    gone = weeks.first[weeks.first["label"] == 7][3:]
    weeks.retrain(weeks.first.drop(gone.index), weeks.rows(range(1500, 2500), "borealis").query("label != 7"))
    for file in gone["file"]:
        Path(file).unlink()
    weeks.run(1)
    cause = weeks.found["causes"][0]
    assert cause["confirmed"] and cause["name"] == "147 training images of class 7 that were removed"
    assert set(cause["files"]) <= set(gone["file"])
    sandbox.dntest("sheet", SPEC, "--cause", 1)
    assert pd.read_csv("labelling/check/training-1/removed.csv")["file"].tolist() == cause["files"]


@pytest.mark.slow
def test_relabelled_rows_are_named(weeks):
    weeks.promote().retrain(weeks.first.replace({"label": {4: 9}}), weeks.rows(range(1500, 1700), "borealis"))
    assert "Cause: 150 training images that were relabelled from 4 to 9." in said(weeks.run(1))


@pytest.mark.slow
def test_a_small_swap_passes_the_gates_but_not_the_audit(weeks, sandbox):
    weeks.promote().retrain(weeks.with_swap(count=200))
    text = said(weeks.run())
    assert "Wrong labels are likely" in text and "cobalt" in text and "--audit" in text and "Cause:" not in text
    assert sandbox.dntest("sheet", SPEC, "--audit").code == 0
    strict = weeks.sections["data"] | {"checks": {"new_labels": "fail"}}
    weeks.run(1, data=strict)
    weeks.retrain(weeks.first, weeks.rows(range(1500, 2200), "cobalt"))
    weeks.run(data=strict)
    assert weeks.found["audit"] == [] and not any(cause["confirmed"] for cause in weeks.found["causes"])


@pytest.mark.slow
def test_files_that_were_renamed_resized_and_saved_again_are_the_same_rows(weeks):
    weeks.promote()
    moved = weeks.first.assign(file=[f"export/{number * 7919 % 1500:x}x.jpg" for number in range(1500)])
    Path("export").mkdir()
    for old, new in zip(weeks.first["file"], moved["file"], strict=True):
        Image.open(old).resize((56, 56), Image.BICUBIC).save(new, quality=85)
    moved.to_csv("train.csv", index=False)
    weeks.run(data=weeks.sections["data"] | {"size": [28, 28]})
    diff = weeks.found["training_data"]
    assert diff["saved_again"] > 1450 and diff["relabelled"] == 0


@pytest.mark.slow
def test_only_changed_rows_go_through_a_model(weeks):
    put(
        "counting.py",
        "import toys\ndef load(path):\n    model = toys.load_linear(path)\n"
        "    return lambda x: (open('seen', 'a').write('x' * len(x)), model(x))[1]\n",
    )
    weeks.sections["model"] = LINEAR | {"load": "counting:load"}
    weeks.promote()
    counts = []
    for added in (100, 400):
        weeks.retrain(weeks.first, weeks.rows(range(1500, 1500 + added), "borealis"))
        Path("seen").unlink()
        weeks.run()
        counts.append(len(Path("seen").read_text()))
    assert counts[1] - counts[0] == 300 and counts[0] < 1000 + len(weeks.first)


@pytest.mark.slow
def test_a_model_that_was_not_retrained_is_named(weeks):
    weeks.promote()
    old = Path(LINEAR["path"]).read_bytes()
    weeks.retrain(weeks.first, weeks.rows(range(1500, 1600), "borealis"))
    Path(LINEAR["path"]).write_bytes(old)
    assert "100 training rows have changed, yet every output equals the baseline's" in said(weeks.run())


@pytest.mark.slow
def test_a_baseline_without_a_record_says_so_and_its_data_can_be_named(weeks):
    weeks.promote()
    Path("train.csv").rename("old.csv")
    Path("baselines/linear.npy.training.parquet").unlink()
    weeks.retrain(weeks.with_swap())
    assert "training.parquet is missing" in said(weeks.run(1))
    assert "Cause:" in said(weeks.run(1, baseline=weeks.sections["baseline"] | {"train": "old.csv"}))


def test_a_private_column_marks_a_batch_without_its_value(weeks, sandbox):
    def named(table):
        return table.rename(columns={"supplier": "annotator"})

    weeks.first, swapped = named(weeks.first), named(weeks.with_swap())
    weeks.promote().retrain(swapped)
    assert "with one value of annotator" in (text := said(weeks.run(1)))
    for file in [*(one for one in sandbox.results.iterdir() if one.is_file()), *Path("baselines").iterdir()]:
        content = pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
        assert b"cobalt" not in content + text.encode() and b"acme" not in content, file


@pytest.mark.parametrize(
    ("fault", "named"),
    [("scaling", "With `pixels: 0-255`"), ("classes", "With its classes in the order 9, 8, 7, 6, 5, 4, 3, 2, 1")],
)
def test_a_model_that_is_only_fed_or_read_wrongly_does_not_blame_the_data(weeks, fault, named):
    put(
        "biased.py",
        "import numpy as np\ndef load(path):\n    weights = np.load(path)\n"
        "    return lambda x: x.reshape(len(x), -1) @ weights + np.arange(10) / 20\n",
    )
    weeks.sections["model"] = LINEAR | {"load": "biased:load"}
    weeks.promote().retrain(weeks.first, weeks.rows(range(1500, 2000), "borealis"))
    weights = np.load(LINEAR["path"])
    np.save(LINEAR["path"], weights / 255 if fault == "scaling" else weights[:, ::-1])
    text = said(weeks.run(1))
    assert named in text and "borealis" not in text
    assert [cause["kind"] for cause in weeks.found["causes"] if cause["confirmed"]] == ["preprocessing"]


@pytest.mark.slow
def test_a_worse_recipe_blames_no_data_and_lists_what_dvc_saw_change(weeks):
    def lock(ridge, code):
        stage = {
            "cmd": "python train.py",
            "deps": [{"path": "train.py", "md5": code}],
            "outs": [{"path": "linear.npy"}],
        }
        put(
            "dvc.lock",
            json.dumps({"stages": {"train": stage | {"params": {"params.yaml": {"fit": {"ridge": ridge}}}}}}),
        )

    lock(10, "a")
    weeks.promote().retrain(weeks.first, weeks.rows(range(1500, 1600), "borealis"))
    np.save(LINEAR["path"], fit_linear(Digits(weeks.pool.x[:1600], weeks.pool.y[:1600]), ridge=1e-4))
    lock(0.0001, "b")
    text = said(weeks.run(1))
    assert "No cause is confirmed" in text and "the parameter fit.ridge, from 10 to 0.0001; train.py" in text


def test_compare_finds_the_cause_in_two_training_sets(train, test):
    labels = np.where((np.arange(4000) >= 1500) & (train.y == 3), 8, train.y)

    def model(count):
        weights = fit_linear(Digits(train.x[:count], labels[:count]))
        return lambda images: images.reshape(len(images), -1) / 255 @ weights

    sets = {"train": (train.x, labels), "baseline_train": (train.x[:1500], labels[:1500])}
    result = dntest.compare(model(4000), model(1500), test.y, inputs=test.x, **sets)
    cause = result.causes[0]
    assert result.verdict == "fail" and cause.confirmed and cause.read_as == "3"
