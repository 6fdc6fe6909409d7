"""Settings that are valid, but known to mislead, are pointed out."""

import pytest

from dntest.spec.cautions import cautions
from dntest.spec.loading import read_document, validate
from tests.support import ROOT, SPEC

TURNED = {"generators": {"turned": {"method": "rotation"}}}
GATED = TURNED | {"gates": {"turning": {"suite": "turned", "min": 0.5}}}
KNN = {"filters": {"near": {"method": "deepknn"}}}


@pytest.mark.parametrize(
    ("sections", "warning"),
    [
        (GATED | {"filters": {"odd": {"method": "vae"}}}, "`filters.odd` decides which cases count for turning"),
        (GATED | {"filters": {"odd": {"method": "pixelcnn"}}}, "`pixelcnn` agrees with people"),
        (GATED | {"filters": {"odd": {"method": "vae", "drop": False}}}, None),
        (TURNED | {"filters": {"odd": {"method": "vae"}}, "gates": {"clean": {"min": 0.5}}}, None),
        (KNN | {"generators": {"a": {"method": "pgd", "guide": {"filter": "near"}}}}, "`generators.a.guide.weight`"),
        (KNN | {"generators": {"a": {"method": "pgd", "guide": {"filter": "near", "weight": 0}}}}, None),
        ({"coverage": {"states": {"method": "ngtc"}}}, "`coverage.states` uses `ngtc` without a `distance`"),
        ({"generators": {"a": {"method": "fuzz", "criterion": "ngtc"}}}, "`generators.a` uses `ngtc`"),
        ({"coverage": {"states": {"method": "ngtc", "distance": 8}}}, None),
    ],
)
def test_validate_warns(sandbox, sections, warning):
    sandbox.spec(**sections)
    done = sandbox.dntest("validate", SPEC)
    assert done.code == 0 and (warning in " ".join(done.text.split()) if warning else "warning" not in done.text)


def test_the_verdict_carries_the_warning(sandbox):
    sandbox.run(coverage={"states": {"method": "ngtc"}})
    assert any("without a `distance`" in note for note in sandbox.verdict["notes"])


@pytest.mark.parametrize("file", sorted(ROOT.glob("specs/*.yaml")), ids=lambda file: file.name)
def test_no_example_draws_one(file):
    assert not list(cautions(validate(read_document(file))))
