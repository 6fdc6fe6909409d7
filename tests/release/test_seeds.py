"""A seed gives the cases that it gave in release 0.1.0. Labels, pins and histories rest on that."""

import pytest

from tests.release.project import HERE, read_json
from tests.release.seeded import observe


@pytest.mark.parametrize("seed", [0, 7])
def test_a_seed_gives_the_same_sources_cases_and_picks(sandbox, seed):
    released, today = read_json(HERE / "seeds.json")[str(seed)], observe(sandbox, seed)
    assert today["exact"] == released["exact"]
    for suite, distances in released["distances"].items():
        assert today["distances"][suite] == pytest.approx(distances, abs=0.05), suite
