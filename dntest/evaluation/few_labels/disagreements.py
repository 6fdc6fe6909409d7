"""A gate's drop on a suite that lacks labels, as a sum with one term for each case on which the models may differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dntest.core.arrays import Array, Mask
from dntest.core.seeding import hash_uniform
from dntest.data.label_files import UNSURE, HumanLabel
from dntest.data.metadata import GROUP
from dntest.evaluation.few_labels.sequential import SequentialTest
from dntest.evaluation.gate_config import ALPHA, Gate
from dntest.evaluation.suite_results import SuiteResults
from dntest.tasks import Task
from dntest.tasks.metrics import Metric


def is_served(name: str, metric: Metric, task: Task) -> bool:
    return name in ("accuracy", task.case_metric) or (name in ("recall", "precision") and metric.label is not None)


class Stakes(NamedTuple):
    """What each case adds to the sum, which the gate accepts up to `limit`."""

    low: Array
    high: Array
    guess: Array
    limit: float
    unreal: Array
    """What it adds if it is no real input, or has a class that the baseline lacks."""
    classes: Array | None = None
    worth: Array | None = None
    """For a classifier, both (n, k): the labels that add anything, and how much."""


@dataclass(frozen=True)
class Disagreements:
    gate: Gate
    cases: pd.DataFrame
    """The distinct cases that can move the drop, in the order of labelling, each with its `position` in the suite."""
    stakes: Stakes
    test: SequentialTest
    is_skipped: Mask
    inputs: int
    """The number of cases that the gate counts."""
    disagreeing: int
    lacks: tuple[int, ...] = ()
    """The classes that the baseline does not have."""

    @classmethod
    def of(
        cls, gate: Gate, tested: SuiteResults, baseline: SuiteResults, differs: Mask | None, key: object
    ) -> "Disagreements":
        """`differs` says for each position whether the predictions do, unless they are classes. `key` seeds the order.

        The key must change with the models. One that was trained on last week's picks would else be judged on those.
        """
        assert gate.max_drop is not None
        kept = tested.cases.assign(position=tested.cases.index, baseline_confidence=baseline.cases["confidence"])
        kept = kept[tested.kept]
        cases = kept.assign(share=kept.groupby("case")["case"].transform("size") / len(kept)).drop_duplicates("case")
        if differs is None:
            stakes = _class_stakes(gate, tested.metrics[gate.metric].label, cases)
            disagreeing = int((kept["prediction"] != kept["baseline_prediction"]).sum())
        else:
            reach, disagreeing = cases["share"].to_numpy() * differs[cases.index], int(differs[kept.index].sum())
            stakes = Stakes(-reach, reach, 0 * reach, gate.max_drop, gate.max_drop * reach)
        margin = _margin(gate, cases, stakes)

        rows = np.flatnonzero(stakes.high > stakes.low)
        draws = -np.log1p(-hash_uniform(cases["case"].iloc[rows], "deciding", key))
        rows = rows[np.argsort(draws / (stakes.high - stakes.low)[rows], kind="stable")]
        cases, stakes = cases.iloc[rows], Stakes(*(one[rows] if np.ndim(one) else one for one in stakes))  # type: ignore[arg-type,index]
        limits, risk = (stakes.limit - margin, stakes.limit + margin), ALPHA / (2 if gate.claim else 1)
        test = SequentialTest(stakes.low, stakes.high, stakes.guess, np.full(len(rows), np.nan), limits, risk)
        marks = cases.reindex(columns=["valid", UNSURE]).astype("boolean")
        found = cls(
            gate,
            cases,
            stakes,
            test,
            marks[UNSURE].fillna(False).to_numpy(bool),
            len(kept),
            disagreeing,
            (*baseline.lacks,),
        )
        labels = cases["label"].to_numpy(dtype=float, na_value=np.nan)
        values = found._by_label(labels) if differs is None else _by_metric(gate, tested, baseline, cases)
        return found._with_values(values, ~marks["valid"].fillna(True).to_numpy(bool))

    def with_answers(self, given: Mapping[str, HumanLabel]) -> "Disagreements":
        """Return the same with the labels of a classifier's cases that were imported since the run."""
        answers = [given.get(case, HumanLabel(0, None, None, "")) for case in self.cases["case"]]
        values = self._by_label(np.array([one.label for one in answers], dtype=float))
        found = self._with_values(
            np.where(np.isnan(values), self.test.values, values),
            np.array([one.valid is False for one in answers], bool),
        )
        return replace(found, is_skipped=self.is_skipped | np.array([one.is_unsure for one in answers], bool))

    def _by_label(self, labels: Array) -> Array:
        if self.stakes.classes is None:
            return np.full(len(labels), np.nan)
        values = (self.stakes.worth * (self.stakes.classes == labels[:, None])).sum(axis=1)
        return np.where(np.isnan(labels), np.nan, np.where(np.isin(labels, self.lacks), self.stakes.unreal, values))

    def _with_values(self, values: Array, is_unreal: Mask) -> "Disagreements":
        return replace(self, test=replace(self.test, values=np.where(is_unreal, self.stakes.unreal, values)))

    @cached_property
    def is_open(self) -> Mask:
        """The cases that still need a label."""
        return np.asarray(np.isnan(self.test.values) & ~self.is_skipped)


def _class_stakes(gate: Gate, positive: int | None, cases: pd.DataFrame) -> Stakes:
    assert gate.max_drop is not None
    answers = cases[["baseline_prediction", "prediction"]].to_numpy(dtype=float, na_value=np.nan)
    confidence = np.nan_to_num(cases[["baseline_confidence", "confidence"]].to_numpy(dtype=float), nan=0.5)
    shares = cases["share"].to_numpy()
    if gate.metric == "accuracy":
        reach, lead = shares * (answers[:, 0] != answers[:, 1]), confidence @ [1, -1]
        # One model may be surer of everything, so only a lead over its usual one is a hint.
        guess = reach * (lead - reach @ lead / max(reach.sum(), 1e-12)).clip(-0.9, 0.9)
        return Stakes(-reach, reach, guess, gate.max_drop, gate.max_drop * reach, answers, reach[:, None] * [1, -1])

    finds = (answers == positive) * shares[:, None]
    if gate.metric == "recall":  # Its drop is within the limit if the net losses are within that share of the class.
        worth, limit = finds @ [1, -1] - gate.max_drop * shares, 0.0
    else:
        worth, limit = finds / np.maximum(finds.sum(axis=0), 1e-12) @ [1, -1], gate.max_drop
    others = max(1, len(np.unique(answers)) - 1)
    chance = np.where(answers == positive, confidence, (1 - confidence) / others).mean(axis=1)
    classes = np.full((len(cases), 1), positive)
    return Stakes(worth.clip(max=0), worth.clip(min=0), worth * chance, limit, 0 * worth, classes, worth[:, None])


def _by_metric(gate: Gate, tested: SuiteResults, baseline: SuiteResults, cases: pd.DataFrame) -> Array:
    """Return how much of the drop each labelled case accounts for."""
    before, now = (
        pd.Series(stats.values[:, 0], stats.sources).groupby(level=0).first().reindex(cases["source"]).to_numpy(float)
        for stats in (model.shared_with(baseline).statistics(gate.metric) for model in (baseline, tested))
    )
    return np.where(cases["label"].isna(), np.nan, np.nan_to_num(before - now) * cases["share"].to_numpy())


def _margin(gate: Gate, cases: pd.DataFrame, stakes: Stakes) -> float:
    """Return how far the sum on other inputs may lie from that on these, if the gate's claim is about others."""
    if gate.claim is None:
        return 0
    reach = np.maximum(stakes.high, -stakes.low) + stakes.limit * cases["share"].to_numpy()
    units = pd.factorize(cases[GROUP if gate.claim == "new_groups" else "case"])[0]
    return float(-ndtri(ALPHA / 2) * np.linalg.norm(np.bincount(units, reach)))
