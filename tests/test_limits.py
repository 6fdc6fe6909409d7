"""Every count and size has a ceiling, and what exceeds it is refused before anything is built."""

import json
import tracemalloc

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.core.yaml import Document
from dntest.data.images import ImageModality
from dntest.data.suite import Suite
from dntest.methods.generators import GENERATORS
from dntest.spec.loading import json_schema, validate
from dntest.testing import run_method
from tests.support import DATA, LINEAR

NO_AMOUNTS = {
    *("Spec.seed", "Regression.tolerance", "Gate.min", "Gate.max", "Gate.class_min", "Gate.max_drop"),
    *("Lsc.low", "Lsc.high", "Dsc.low", "Dsc.high"),
    *("Gate.class_max_drop", "Gate.anchor_max_drop", "Gate.where", "Bounds.min", "Bounds.max"),
}
"""Numbers that set no amount of work: the seed, and limits in the user's own units."""
CLASS_NAMES = ("classes", "target", "positive")


def numbers(node):
    if node.get("type") in ("integer", "number") and "const" not in node:
        yield node
    for inner in [*node.get("anyOf", []), node.get("items"), node.get("additionalProperties")]:
        yield from numbers(inner) if isinstance(inner, dict) else ()


def test_every_number_in_the_schema_has_a_ceiling():
    schema = json.loads(json_schema())
    unbounded = {
        f"{name}.{key}"
        for name, definition in [("Spec", schema), *schema["$defs"].items()]
        for key, field in definition["properties"].items()
        if key not in CLASS_NAMES and any(not {"maximum", "exclusiveMaximum"} & one.keys() for one in numbers(field))
    }
    assert unbounded == NO_AMOUNTS


def check(**sections):
    return validate(Document.parse("spec.yaml", json.dumps({"version": 1, "model": LINEAR, "data": DATA} | sections)))


def entry(section, method, **settings):
    return {section: {"one": {"method": method, **settings}}}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (entry("generators", "fuzz", mutants=10**12), "mutants: must be at most 10,000"),
        (entry("generators", "fuzz", budget=10**12), "budget: must be at most 100,000,000"),
        (entry("generators", "distxplore", tournament=10**12), "tournament: must be at most 1,000"),
        (entry("generators", "gan", count=10**12), "count: must be at most 10,000,000"),
        (entry("generators", "pgd", steps=10**9), "steps: must be at most 1,000,000"),
        (entry("filters", "vae", samples=10**9), "samples: must be at most 10,000"),
        (entry("filters", "vae", latent=10**9), "latent: must be at most 4,096"),
        ({"uncertainty": {"ensemble": {"members": 10**9}}}, "members: must be at most 100"),
        ({"uncertainty": {"dropout": {"samples": 10**9}}}, "samples: must be at most 10,000"),
        (entry("generators", "blur", amount=1e9), "amount: is a fraction from 0 to 1"),
        (entry("generators", "translation", amount=1e300), "amount: is a fraction from 0 to 1"),
        (entry("generators", "deepfool", epsilon="9999999/2"), "epsilon: must be at most 1,000,000"),
        (entry("coverage", "ngtc", distance=1e200), "distance: must be at most 1,000,000"),
        ({"data": DATA | {"range": [0, 1e300]}}, "range.1: must be at most 1e+30"),
        ({"baseline": {"path": "a", "peers": [f"p{n}" for n in range(101)]}}, "peers: may list at most 100"),
        ({"gates": {f"g{n}": {"min": 0.5} for n in range(1001)}}, "gates: has 1,001 entries"),
        ({"data": DATA | {"size": [100_000, 100_000]}}, "size: 100000 x 100000 is more than the limit"),
        (entry("generators", "carlini_wagner", steps=10**6, searches=2), "`steps` times `searches` is 2,000,000"),
        (entry("generators", "dlfuzz", steps=10**4, rounds=101), "`steps` times `rounds`"),
        (entry("generators", "distxplore", generations=10**4, population=10**4), "`generations` times `population`"),
        (entry("filters", "pixelcnn", blocks=100, channels=1024), "`blocks` times `channels`"),
    ],
)
def test_too_much_is_refused_at_validation(sections, message):
    with pytest.raises(DntestError) as refused:
        check(**sections)
    assert message in str(refused.value)


def test_the_heaviest_real_settings_are_accepted():
    check(
        data=DATA | {"size": [4000, 6000]},
        generators={
            "every": {"method": "noise", "count": 999_999_999},
            "thorough": {"method": "carlini_wagner", "steps": 10_000, "searches": 20},
            "overnight": {"method": "fuzz", "budget": 10_000_000},
            "painted": {"method": "dcgan", "steps": 500_000, "latent": 512, "count": 1_000_000},
        },
        filters={"published": {"method": "pixelcnn", "blocks": 5, "channels": 160}},
    )


def blank_array(path, shape):
    """A sparse file, which takes no time to write."""
    np.lib.format.open_memmap(path, "w+", np.uint8, shape).flush()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 30_000, 30_000), (1, 1000, 1000, 1000)])
def test_an_array_of_huge_images_is_refused_unread(sandbox, shape):
    blank_array("huge.npy", shape)
    sandbox.run(data=DATA)  # So that the imports are not measured.
    tracemalloc.start()
    try:
        text = sandbox.refusal(data={"test": "huge.npy"})
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
    assert "huge.npy" in text and "limit of 100,000,000 pixels" in text


def test_a_huge_array_in_a_manifest_is_unreadable(sandbox, tmp_path):
    blank_array("huge.npy", (10_001, 10_000))
    (tmp_path / "list.csv").write_text("file,label\nhuge.npy,0\n")
    assert "huge.npy: larger than the limit" in sandbox.refusal(data={"test": "list.csv"})


def test_a_model_is_never_fed_more_than_data_size_allows():
    assert ImageModality(shape=(5000, 5000, 3)).batch_size == 2
    with pytest.raises(DntestError, match=r"5001 x 5000.*`size"):
        ImageModality(shape=(5001, 5000, 3))


@pytest.mark.parametrize(
    ("method", "settings", "shape"),
    [
        ("fuzz", {"mutants": 10_000, "criterion": {"method": "ngtc", "distance": 1}}, (2, 400, 400)),
        ("distxplore", {"generations": 10_000, "population": 1000, "mutation_rate": 0}, (200, 4, 4)),
        ("distxplore", {"population": 5000, "examples": 10_000}, (200, 4, 4)),
    ],
)
def test_a_search_that_would_fill_the_memory_with_these_inputs_is_refused(method, settings, shape):
    inputs, labels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), np.arange(shape[0]) % 2
    with pytest.raises(DntestError, match="GB, and the limit is 4"):
        run_method(GENERATORS[method].model_validate(settings), inputs, labels, lambda x: [[2, -1]] * len(x))


def test_epochs_that_would_fill_the_memory_with_this_data_are_refused():
    with pytest.raises(DntestError, match="Lower `epochs`"):
        Suite(range(60_000), None, None).shuffled_rows(1, 10_000, np.random.default_rng(0))
