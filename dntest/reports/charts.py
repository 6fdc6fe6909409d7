"""The report's charts, as numbers that its template draws. So they fit a phone, and follow its colours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.evaluation.corruptions import MEAN
from dntest.evaluation.drop_rule import Judgement
from dntest.evaluation.prioritizer_metrics import Ranking, detection_curve
from dntest.evaluation.promotion import GateValues
from dntest.evaluation.verdict_records import GateResult, Verdict
from dntest.reports import findings
from dntest.reports.data import ReportData
from dntest.reports.tables import Metrics, headline_metric

FRACTIONS = np.linspace(0, 1, 101)
View = tuple[tuple[str, str], ...]


def place(value: float, low: float, high: float) -> float:
    """Return where a value lies between a chart's ends, in percent of its width or height. A margin is left free."""
    return round(2 + 96 * min(max((value - low) / (high - low or 1), 0), 1), 1)


class Drop(NamedTuple):
    name: str
    gate: GateResult
    view: View
    judged: Judgement
    drop: float
    interval: tuple[float, float]
    limit: float

    @property
    def unit(self) -> str:
        return "points" if self.gate.in_percent else self.gate.metric


def drops(verdict: Verdict, metrics: Metrics) -> Iterator[Drop]:
    """Yield each drop that a gate judged: of the suite, its worst class, its slices and the anchor."""
    for name, gate in verdict.gates.items():
        view = findings.gate_view(name, gate, metrics)
        if gate.interval is not None and gate.drop is not None:
            own = (one.verdict for one in gate.conditions if one.kind == "max_drop" and one.reference != "anchor")
            whole = Judgement(allowance=gate.allowance, outcome=next(own, gate.verdict))
            yield Drop(name, gate, view, whole, gate.drop, gate.interval, gate.limits["max_drop"])
            for label, worst in list((gate.classes or {}).items())[:1]:
                title, narrowed = f"{name}, class {label[:30]}", (*view, ("class", label))
                yield Drop(title, gate, narrowed, worst, worst.drop, worst.interval, gate.class_limit)
        for number, one in enumerate(verdict.slices or (), start=1):
            if one.gate == name and one.accepted is not None and (one.outcome != "pass" or one.is_unlucky_seed):
                title, narrowed = f"{name}, slice {number}", findings.slice_view(number, one)
                yield Drop(title, gate, narrowed, one, one.drop, one.interval, one.accepted)
        if (anchor := gate.anchor) and anchor.drop != gate.drop:  # The first baseline is its own anchor.
            limit = gate.limits["anchor_max_drop"]
            yield Drop(f"{name}, anchor", gate, view, anchor, anchor.drop, anchor.interval, limit)


def drop_bars(verdict: Verdict, metrics: Metrics) -> list[tuple[Drop, dict[str, float]]]:
    """Return each drop with the places of its marks. Drops in one unit share a scale."""
    found = list(drops(verdict, metrics))

    def places(one: Drop) -> dict[str, float]:
        alike = [other for other in found if other.unit == one.unit]
        values = [0, *filter(np.isfinite, (value for other in alike for value in (*other.interval, other.limit)))]
        # A seed's range that dwarfs the drops runs off the chart.
        high = max(*values, *(min(other.judged.allowance or 0, 2 * max(values)) for other in alike))
        marks = {"zero": 0, "low": one.interval[0], "high": one.interval[1], "drop": one.drop, "limit": one.limit}
        marks["seed"] = one.judged.allowance or 0
        return {name: place(value, min(values), high) for name, value in marks.items()}

    return [(one, places(one)) for one in found]


class Week(NamedTuple):
    model: str
    outcome: str
    value: str
    x: float
    y: float


def gate_weeks(run: ReportData) -> Iterator[tuple[str, list[Week]]]:
    """Yield each gate that has judged earlier models, with its values. This run's comes last."""
    runs = [*run.past_gates, GateValues.of(run.verdict)]
    for name, gate in run.verdict.gates.items():
        key = f"{name}: {gate.subject}"
        own = [(index, one.model, *one.gates[key]) for index, one in enumerate(runs) if key in one.gates]
        if len(own) > 1 and key in runs[-1].gates:
            low, high = (end(value for *_, value in own) for end in (min, max))
            # Changes that are far within the accepted drop must not fill the chart.
            low, last = min(low, high - gate.limits.get("max_drop", 0)), len(runs) - 1
            weeks = [
                Week(model, outcome, gate.format_value(value), place(index, 0, last), 100 - place(value, low, high))
                for index, model, outcome, value in own
            ]
            yield name, weeks


class Score(NamedTuple):
    name: str
    value: float
    baseline: float | None


def suite_scores(metrics: Metrics) -> list[Score]:
    before = metrics.get("baseline", {}).get("suites", {})
    return [
        Score(f"{suite} {metric}", values[metric], before.get(suite, {}).get(metric))
        for suite, values in metrics["suites"].items()
        if (metric := headline_metric(metrics, suite))
    ]


def severity_curves(metrics: Metrics, suite: str) -> dict[str, dict[str, dict[str, float]]]:
    """Return each model's value by severity, for each kind of corruption."""
    models = {"baseline": metrics.get("baseline", {}), "tested": metrics}
    return {
        "mean over kinds" if kind == MEAN else kind.replace("_", " "): {
            model: own["corruptions"][suite][kind] for model, own in models.items() if "corruptions" in own
        }
        for kind in metrics["corruptions"][suite]
    }


def filter_boxes(run: ReportData, name: str) -> tuple[float, dict[str, list[float]]]:
    """Return the place of a filter's threshold, and for each suite those of five quantiles of its scores."""
    column, threshold = f"filter.{name}.score", run.metrics["filters"][name]["threshold"]
    cases = run.cases.read(columns=["suite", column], select=lambda rows: rows[np.isfinite(rows[column])])
    boxes = {
        suite: own.quantile([0.01, 0.25, 0.5, 0.75, 0.99])
        for suite, own in cases[column].groupby(cases["suite"], sort=False)
    }
    low, high = (end([threshold, *map(end, boxes.values())]) for end in (min, max))
    return place(threshold, low, high), {suite: [place(one, low, high) for one in own] for suite, own in boxes.items()}


class Curves(NamedTuple):
    found: pd.DataFrame
    """The fraction of the errors that each prioritizer finds, by the fraction of the cases that are inspected."""
    error_rate: float


DetectionCurves = dict[tuple[str, str], Curves]
"""By pool, and by which of its cases count: the `kept` ones, or `all`."""


def detection_curves(run: ReportData) -> DetectionCurves:
    curves = {}
    for pool, suites in run.spec.pools.items() if run.spec.prioritizers else ():
        for view in ("kept", "all") if run.spec.filters else ("kept",):
            orders = {one: Ranking.of(run.cases, one, suites, view == "kept").errors for one in run.spec.prioritizers}
            found = pd.DataFrame({name: detection_curve(order, FRACTIONS) for name, order in orders.items()}, FRACTIONS)
            errors = next(iter(orders.values()))
            curves[pool, view] = Curves(found.round(4), float(errors.mean()) if errors.any() else 0)
    return curves
