"""How often the default gates stop a harmless retrain and a damaged one, on networks that are trained whole.

Every verdict comes from `dntest.compare`, with the images and the tested model's embeddings, so slices are searched.
The seeds of a recipe stand in a ring. A trial's baseline is one of them, its tested model a later one or a damaged
one, its peers the four before the baseline, and its past promotions the eight comparisons before it.
"""

import json
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from scipy.special import softmax

import dntest
from benchmarks.verdicts.recipes import CACHE, DEVELOPMENT, FAULTS, JUDGED, fault_seed
from dntest.evaluation.limits import tolerated_errors

PEERS, PROMOTIONS, PINNED = 4, 8, 20
POINT_LIMIT, ORACLE_RISK = 0.01, 0.02


class Ring:
    def __init__(self, recipe, seeds):
        self.recipe, self.seeds, self.labels = recipe, seeds, recipe.test.labels
        self.answers, self.week = cache(recipe.answers), cache(self.week)

    def seed(self, number):
        return self.answers(number % self.seeds, None)

    def week(self, number):
        return self.compare(number, self.seed(number + 1), "nothing")

    def compare(self, baseline, tested, knowing):
        peers = [self.seed(baseline - back)["logits"] for back in range(1, PEERS + 1)]
        weeks = [(baseline - back) % self.seeds for back in range(PROMOTIONS, 0, -1)]
        return dntest.compare(
            tested["logits"],
            self.seed(baseline)["logits"],
            self.labels,
            inputs=self.recipe.test.images,
            embeddings=tested["embeddings"],
            peers=peers if knowing == "peers" else (),
            history=[*map(self.week, weeks)] if knowing == "promotions" else (),
        )

    def right(self, answers):
        return answers["logits"].argmax(axis=1) == self.labels

    def accuracies(self, answers):
        """Return the accuracy on all cases, on the hidden kind, and on each class."""
        right = self.right(answers)
        by_class = np.bincount(self.labels, right) / np.bincount(self.labels)
        return np.r_[right.mean(), right[self.recipe.test.hidden].mean(), by_class]

    def oracle(self):
        """Return a rule that knows the hidden kind and each true deviation, and stops 2% of the pairs of seeds."""
        values = np.array([self.accuracies(self.seed(number)) for number in range(self.seeds)])

        def worst(before, after):
            return ((before - after) / values.std(axis=0, ddof=1).clip(1e-9)).max()

        limit = np.quantile([worst(*pair) for pair in permutations(values, 2)], 1 - ORACLE_RISK)
        return lambda baseline, tested: worst(values[baseline], self.accuracies(tested)) > limit

    def trials(self, partners, faulty):
        for baseline in range(self.seeds):
            yield from (("harmless", baseline, self.seed(baseline + step)) for step in range(1, partners + 1))
        for index, fault in enumerate(FAULTS):
            for number in range(faulty):
                tested, first = self.answers(fault_seed(fault, number), fault), index * faulty + number
                yield from ((fault, (first + 7 * step) % self.seeds, tested) for step in range(partners))

    def rows(self, partners, faulty):
        oracle = self.oracle()
        for fault, baseline, tested in self.trials(partners, faulty):
            row = {"recipe": self.recipe.name, "fault": fault}
            drop = self.right(self.seed(baseline)).mean() - self.right(tested).mean()
            for rule, stops in (("point value", drop > POINT_LIMIT), ("oracle", oracle(baseline, tested))):
                yield row | {"rule": rule, "verdict": "fail" if stops else "pass"}
            for knowing in ("nothing", "peers", "promotions"):
                is_a_week = knowing == "nothing" and tested is self.seed(baseline + 1)
                result = self.week(baseline) if is_a_week else self.compare(baseline, tested, knowing)
                conditions = [condition for gate in result.gates.values() for condition in gate.conditions]
                deciding = sorted({one.kind for one in conditions if one.verdict == result.verdict != "pass"})
                yield row | {"rule": knowing, "verdict": result.verdict, "by": " ".join(deciding)}
        for baseline in range(self.seeds):
            verdict = "fail" if self.fails_on_pinned_cases(baseline, faulty) else "pass"
            yield {"recipe": self.recipe.name, "fault": "harmless", "rule": "pinned cases", "verdict": verdict}

    def fails_on_pinned_cases(self, baseline, faulty):
        """Pin the surest cases that a retrain on less data broke, as `dntest pin` does, and try a harmless retrain."""
        damaged, before = self.answers(fault_seed("less data", baseline % faulty), "less data"), self.seed(baseline)
        broken = np.flatnonzero(self.right(before) & ~self.right(damaged))
        confidence = softmax(before["logits"], axis=1).max(axis=1)
        pinned = broken[np.argsort(-confidence[broken])[:PINNED]]
        errors = (~self.right(self.seed(baseline + 1))[pinned]).sum()
        return errors > tolerated_errors(np.ones(len(pinned), bool), confidence[pinned])


def show(table):
    def percent(title, rows, columns, **outcomes):
        found = rows.assign(**outcomes).pivot_table([*outcomes], "recipe", columns, sort=False).mul(100).round(1)
        print(f"\n{title}, in percent\n{found.to_string()}")

    harmless, faults = table[table["fault"] == "harmless"], table[table["fault"] != "harmless"]
    print(table[table["rule"] == "oracle"].groupby(["recipe", "fault"], sort=False).size().unstack().to_string())
    for outcome in ("pass", "fail"):
        percent("Harmless retrains", harmless, "rule", **{outcome: harmless["verdict"] == outcome})
    percent("Faults", faults, "rule", stopped=faults["verdict"] != "pass")
    percent("Faults", faults, "rule", failed=faults["verdict"] == "fail")
    by_kind = faults[faults["rule"].isin(["peers", "oracle"])]
    percent("Faults by kind", by_kind, ["fault", "rule"], stopped=by_kind["verdict"] != "pass")
    print("\nWhat stopped harmless retrains")
    print(pd.crosstab(harmless["by"].replace("", None), [harmless["rule"], harmless["verdict"]]).to_string())


def main(
    development: Annotated[bool, typer.Option(help="Use the recipes on which the constants were chosen.")] = False,
    partners: Annotated[int, typer.Option(help="The number of trials of each tested model.")] = 3,
    only: Annotated[list[int] | None, typer.Option(help="The indexes of some recipes.")] = None,
    again: Annotated[bool, typer.Option(help="Judge the stored predictions again.")] = False,
):
    """DNTEST_REFERENCE_DATA names the folder with cifar10.npz, cifar100.npz and mnist.npz."""
    recipes, seeds, faulty = (DEVELOPMENT, 20, 3) if development else (JUDGED, 30, 5)
    rows = []
    for recipe in [recipes[index] for index in only] if only else recipes:
        if again or not (file := Path(CACHE, recipe.name, f"verdicts {partners}.json")).exists():
            found = list(Ring(recipe, seeds).rows(partners, faulty))
            (file := Path(CACHE, recipe.name, f"verdicts {partners}.json")).write_text(json.dumps(found))
        rows += json.loads(file.read_text())
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    typer.run(main)
