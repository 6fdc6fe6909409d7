import json
from pathlib import Path

import jsonschema
import pytest

from dntest.core.errors import DntestError
from dntest.core.yaml import Document
from dntest.spec.loading import json_schema, read_document, validate
from tests.support import ROOT

START = "version: 1\nmodel: {path: m.keras, pixels: 0-1}\ndata: {train: a.npz, test: b.npz}\n"


def parse(text):
    return validate(Document.parse("s.yaml", text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("generator: {}", "s.yaml:4: generator: unknown key. Did you mean 'generators'?"),
        (
            "generators:\n  a:\n    method: rotate",
            "s.yaml:6: generators.a.method: no method is called 'rotate'. Did you mean 'rotation'?",
        ),
        (
            "generators:\n  a:\n    method: pgd\n    epsilom: 0.1",
            "s.yaml:7: generators.a.epsilom: unknown key. Did you mean 'epsilon'?",
        ),
        ("generators: {a: {method: pgd, epsilon: 8}}", "write 8/255"),
        ("generators: {a: {method: pgd, count: '5'}}", "must be a whole number"),
        ("generators: {a: {method: pgd, count: 0}}", "greater than or equal to 1"),
        ("generators: {a: {method: fuzz, changed: 0.2}}", "generators.a.changed: has no meaning for images"),
        ("generators: {a: pgd}", "such as {method: pgd}"),
        ("generators: [{method: pgd}]", "must be a map"),
        ("generators: {test: {method: blur}}", "reserved"),
        ("generators: {a: {method: blur}, A: {method: blur}}", "only in case"),
        *((f"generators: {{'a{mark}b': {{method: blur}}}}", "a name starts with a letter") for mark in ".@:/ "),
        ("seed: 1\nseed: 2", 's.yaml:5: this is not valid YAML: found duplicate key "seed"'),
        ("gates:\n\tg: {}", "not tabs"),
        ("gates: {g: {min: 95}}", "write 0.95"),
        ("gates: {g: {suite: test}}", "could never fail"),
        ("gates: {g: {suite: tset, min: 0.5}}", "Did you mean 'test'?"),
        ("gates: {g: {metric: robustness, min: 0.5}}", "cannot have `robustness`"),
        ("gates: {g: {max_drop: 0.01}}", "needs `baseline.path`"),
        ("prioritizers: {p: {method: entropy, using: ensemble}}", "Add `ensemble: {...}` under `uncertainty`"),
        ("explainers: {e: {method: gradcam, by: gini}}", "no prioritizer is called 'gini'"),
        ("groups: {g: [nothing]}", "no suite is called 'nothing'"),
        ("on_inconclusive: Fail", "Did you mean 'fail'?"),
        ("output: ${folder}", "DVC would expand"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("x: " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "aliases expanded"),
        ("x: &x [*x]", "refers to a value that holds it"),
        ("# " + "x" * 1_000_000, "limit of 1,000,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_refusal(text, message):
    with pytest.raises(DntestError) as raised:
        parse(START + text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "needs a newer dntest"),
        ("version: 1", "", "version: is required"),
        (", pixels: 0-1", "", "needs `pixels`"),
        ("0-1", "{mean: [0.485], std: [0.229]}", "mean: [123.675]"),
        ("train: a.npz, test: b.npz}", "test: b.npz}\nfilters: {f: {method: vae}}", "needs `data.train`"),
    ],
)
def test_required_keys(old, new, message):
    with pytest.raises(DntestError) as raised:
        parse(START.replace(old, new))
    assert message in str(raised.value)


def test_values_are_read_as_dvc_reads_them():
    text = START.replace("0-1", "0-1, classes: [yes, no, 3]")
    spec = parse(text + "generators: {a: {method: pgd, epsilon: 8/255, step_size: 1e-3}}\nfilters:")
    assert spec.model.classes == ["yes", "no", "3"]
    assert (spec.generators["a"].epsilon, spec.generators["a"].step_size) == (8 / 255, 0.001)


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "specs/schema.json").read_text()) == json.loads(json_schema()), "Run `make schema`."


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/**/*.yaml")), ids=lambda path: path.name)
def test_shipped_specs_meet_the_schema(path):
    document, schema = read_document(path), json.loads(json_schema())
    validate(document)
    jsonschema.validate(document.content, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document.content | {"generators": {"a": {"method": "pgd", "epsilom": 0.1}}}, schema)


def test_validate_runs_no_user_code(sandbox):
    Path("trap.py").write_text("open('ran', 'w')")
    sandbox.spec(model={"load": "trap:load", "pixels": "0-1"}, generators={"own": {"method": "trap:Own"}})
    assert sandbox.dntest("validate", "specs/check.yaml").code == 0
    assert not Path("ran").exists()
