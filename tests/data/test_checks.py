import json

import numpy as np
import pytest

from tests.support import DATA, SPEC, save_images

GATED = {"gates": {"floor": {"min": 0.5}}}


def between(column, **bounds):
    return {"type": "expect_column_values_to_be_between", "kwargs": {"column": column, **bounds}}


@pytest.mark.slow
def test_duplicates_and_leaks_name_the_files(sandbox, train, test):
    files = save_images("images", test.first(50))
    copy, leak = files[0].with_name("copy.png"), save_images("images", train.first(1), suffix=".bmp")[0]
    copy.write_bytes(files[0].read_bytes())
    sandbox.run(data=DATA | {"test": "images", "checks": {"leakage": "warn"}}, **GATED)
    checks = sandbox.verdict["checks"]
    assert (checks["data:duplicates"]["files"], checks["data:leakage"]["files"]) == ([str(copy)], [str(leak)])
    assert str(leak) in (sandbox.results / "report.html").read_text()
    sandbox.run(expect=1, data=DATA | {"test": "images"}, **GATED)


def test_nan_fails_with_the_report_written(sandbox, test):
    pixels = test.pixels[:50]
    pixels[7, 3, 3] = np.nan
    np.savez("test.npz", x=pixels, y=test.y[:50])
    assert "test.npz[7]" in sandbox.run(expect=1, **GATED).text
    assert sandbox.metrics["suites"]["test"]["cases"] == 49


@pytest.mark.parametrize(("severity", "code"), [("fail", 1), ("warn", 0)])
def test_an_expectation_fails_or_warns(severity, code, sandbox, test):
    lit = between("brightness", min_value=0.06) | {"split": "test", "severity": severity}
    sandbox.run(expect=code, data=DATA | {"expect": {"lit": lit, "square": between("width", max_value=28)}}, **GATED)
    checks, dim = sandbox.verdict["checks"], np.flatnonzero(test.pixels[:200].mean(axis=(1, 2, 3)) < 0.06)
    assert (checks["lit"]["verdict"], checks["square"]["verdict"]) == (severity, "pass")
    assert checks["lit"]["files"] == [f"test.npz[{row}]" for row in dim] != []


def test_nothing_passes_on_an_empty_split(sandbox, train):
    np.savez("train.npz", **train.first(0)._asdict())
    sandbox.run(
        expect=1, data=DATA | {"expect": {"lit": between("brightness", min_value=0) | {"split": "train"}}}, **GATED
    )
    checks = sandbox.verdict["checks"]
    assert checks["lit"]["verdict"] == checks["data:train_size"]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        ({"type": "expect_column_mean_to_be_betwen", "kwargs": {"column": "width"}}, "Did you mean"),
        (between("width", min_value=1, mostly=7), "data.expect.mine.kwargs"),
        (between("brightnes", min_value=1), "Did you mean 'brightness'?"),
    ],
)
def test_a_faulty_expectation_is_refused(expectation, message, sandbox):
    assert message in sandbox.refusal(data=DATA | {"expect": {"mine": expectation}})


def test_an_expectation_can_compare_distributions(sandbox):
    even = {"values": list(range(10)), "weights": [0.1] * 10}
    kwargs = {"column": "label", "partition_object": even, "threshold": 0.01}
    expect = {"even": {"type": "expect_column_kl_divergence_to_be_less_than", "kwargs": kwargs}}
    sandbox.spec(data=DATA | {"expect": expect})
    sandbox.dntest("sync", SPEC)
    sandbox.dntest("step", SPEC, "data")
    checks = json.loads((sandbox.stored("check") / "checks.json").read_text())["checks"]
    assert checks["even"]["verdict"] == "pass" and checks["even"]["observed"] == pytest.approx(0)
