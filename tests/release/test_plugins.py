"""Plugins that follow the manual keep working."""

import ast
import importlib
from pathlib import Path

import numpy as np
import pytest

from dntest.plugin import Cases, Filter, Generator, Prioritizer
from dntest.testing import check_method, run_method
from tests.release.project import DATA, MODEL, SIMILAR, images, write_model, write_project, write_texts


def hooks():
    """The functions of `plugins.py` that leave their names in `calls.txt`."""
    classes = [node for node in ast.parse(Path("plugins.py").read_text()).body if isinstance(node, ast.ClassDef)]
    return {f"{kind.name}.{one.name}" for kind in classes for one in kind.body if getattr(one, "decorator_list", None)}


def test_a_plugin_of_every_kind_runs_to_a_verdict(sandbox):
    write_project()
    write_model(SIMILAR, "baseline.json")
    sandbox.run(
        task={"method": "plugins:Bands", "slack": 0.0},
        model=MODEL | {"load": "keras_bands:load"},
        baseline={"path": "baseline.json"},
        data=DATA,
        generators={"found": {"method": "plugins:Search", "count": 12, "depth": 1}},
        filters={
            "bright": {"method": "plugins:Bright", "outliers": "live.npy", "factor": 2},
            "unsure": {"method": "plugins:Unsure", "drop": False},
        },
        prioritizers={"disputed": {"method": "plugins:Disputed"}},
        explainers={"ink": {"method": "plugins:Ink", "top": 3, "by": "disputed"}},
        slices={"edges": {"method": "plugins:Edges"}},
        gates={"clean": {"min": 0.7}, "found": {"suite": "found", "metric": "errors", "max": 8, "cases": "all"}},
    )
    assert sandbox.verdict["verdict"] == "pass" and sandbox.verdict["gates"]["found"]["value"] == 8
    assert {"task.code", "filters.bright.outliers"} <= set(sandbox.verdict["inputs"])
    found = sandbox.cases.query("suite == 'found' and model == 'tested'")
    assert found["correctness"].tolist() == [0.25] * 8
    assert found[["filter.bright.score", "filter.unsure.kept", "priority.disputed"]].notna().all(axis=None)

    sandbox.run(**write_texts(), generators={"loud": {"method": "plugins:Shout"}})
    assert sandbox.metrics["suites"]["loud"]["accuracy"] == 0.5
    assert set(Path("calls.txt").read_text().split()) == hooks()


def test_a_task_without_classes_needs_three_functions(sandbox):
    write_project()
    model = {key: MODEL[key] for key in ("path", "load", "pixels")}
    for tolerance, code in ((2, 0), (0.5, 1)):
        task = {"method": "plugins:Number", "tolerance": tolerance}
        gates = {"none": {"metric": "errors", "max": 0}, "near": {"metric": "miss", "max": 0.5}}
        sandbox.run(code, task=task, model=model, data=DATA, gates=gates)


def test_a_plugins_error_reaches_the_user(sandbox):
    write_project()
    assert "own words" in sandbox.refusal(model=MODEL, data=DATA, generators={"no": {"method": "plugins:Refusing"}})


class Seen(Prioritizer):
    """Gives the first output of each case, or with `errors`, whether the task finds 'left' wrong."""

    errors: bool = False

    def score(self, cases, context):
        return context.task.errors(cases.outputs, np.zeros(len(cases.ids))) if self.errors else cases.outputs[:, 0]


class Screened(Generator):
    def uses(self):
        return ("filters.dark",)

    def generate(self, sources, context):
        return Cases(sources.inputs * context.filters["dark"].keeps(sources.inputs)[:, None, None, None])


class Restless(Filter):
    def score(self, inputs, context):
        return np.random.default_rng().random(len(inputs))


@pytest.fixture
def user_code(sandbox, monkeypatch):
    write_project()
    monkeypatch.syspath_prepend(Path.cwd())
    return importlib.import_module


def test_run_method_and_check_method_keep_their_arguments(user_code):
    plugins, model = user_code("plugins"), user_code("bands").load()
    inputs, labels = images("test", 6)
    left = inputs[:, :, :3].sum(axis=(1, 2)) * 100 / 2**14

    assert run_method(Seen(), inputs, labels, model, pixels="0-255") == pytest.approx(left)
    named = {"inputs": inputs[..., None] / 255, "labels": labels, "model": model, "pixels": {"std": 0.5, "mean": 1}}
    assert run_method(method=Seen(), **named) == pytest.approx(2 * left - 48 * 100 / 2**14)
    assert not run_method(Seen(errors=True), **named, task=plugins.Number(tolerance=2)).any()
    assert run_method(Seen(errors=True), **named).any()
    assert run_method(plugins.Shout(), np.array(["a b", "c"]), np.array([0, 1])).tolist() == ["A B", "C"]

    plain, zero, one = (run_method(plugins.Jitter(), inputs, labels, **seed) for seed in ({}, {"seed": 0}, {"seed": 1}))
    assert plain.shape == (6, 8, 9, 1) and np.array_equal(plain, zero) and not np.array_equal(plain, one)

    filters = {"dark": (lambda batch: batch[:, 0, 0, 0], 0.3)}
    kept = run_method(Screened(), inputs, labels, filters=filters).any(axis=(1, 2, 3))
    assert kept.tolist() == (inputs[:, 0, 0] <= 0.3 * 255).tolist() and 0 < kept.sum() < 6

    check_method(method=Screened(), **named, task=plugins.Bands(), seed=3, filters=filters)
    check_method(plugins.Ink(top=3, by="disputed"), inputs, labels, model, pixels="0-255")
    with pytest.raises(AssertionError, match="Restless"):
        check_method(Restless(), inputs, labels)


def test_run_method_takes_a_keras_model_or_its_file(user_code):
    model, (inputs, labels) = user_code("keras_bands").load("model.json"), images("test", 6)
    model.save("model.keras")
    left = inputs[:, :, :3].sum(axis=(1, 2)) * 100 / 2**14 / 255
    for given in (model, "model.keras", Path("model.keras")):
        assert run_method(Seen(), inputs, labels, given) == pytest.approx(left, rel=1e-4)
