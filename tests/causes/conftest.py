import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import LINEAR, SPEC, Digits, fit_linear
from tests.verdicts.projects import put


class Weeks:
    """A project whose linear model is retrained on the rows of `train.csv`. The first 1,500 digits are promoted."""

    def __init__(self, sandbox, train, test):
        self.sandbox, self.pool = sandbox, train
        np.savez("test.npz", **test._asdict())
        self.sections = {
            "data": {"train": "train.csv", "test": "test.npz"},
            "baseline": {"path": "baselines/linear.npy", "first_run": True},
            "gates": {"clean": {"max_drop": 0.04, "class_max_drop": 0.2}},
        }
        self.first = self.rows(range(1500), "acme")

    def rows(self, numbers, supplier):
        files = [f"images/{number}.png" for number in numbers]
        return pd.DataFrame({"file": files, "label": self.pool.y[numbers], "supplier": supplier}, numbers)

    def with_swap(self, count=2000):
        """The supplier cobalt exchanges 3 and 8, while borealis is right."""
        swapped = self.rows(range(2000, 2000 + count), "cobalt").replace({"label": {3: 8, 8: 3}})
        return pd.concat([self.first, self.rows(range(1500, 2000), "borealis"), swapped])

    def retrain(self, *parts):
        table = pd.concat(parts)
        for number, file in table["file"].items():
            if not Path(file).exists():
                put(file, self.pool.x[number])
        table.to_csv("train.csv", index=False)
        np.save(LINEAR["path"], fit_linear(Digits(self.pool.x[table.index], table["label"].to_numpy())))

    def run(self, expect=0, **sections):
        return self.sandbox.run(expect, **self.sections | sections)

    def promote(self, **sections):
        self.retrain(self.first)
        self.run(**sections)
        done = self.sandbox.dntest("promote", SPEC)
        assert done.code == 0 and "not recorded" not in done.text, done.text
        return self

    @property
    def found(self):
        return json.loads((self.sandbox.results / "causes.json").read_text())


@pytest.fixture
def weeks(sandbox, train, test):
    return Weeks(sandbox, train, test)
