"""The report's charts, as numbers that its template draws. So they fit a phone, and follow its colours."""

from collections.abc import Iterator
from typing import NamedTuple

from dntest.evaluation.corruptions import MEAN
from dntest.evaluation.verdict import Verdict
from dntest.reports.tables import Metrics, headline_metric


class Drop(NamedTuple):
    name: str
    verdict: str
    drop: float
    interval: tuple[float, float]
    limit: float


def drops(verdict: Verdict) -> Iterator[Drop]:
    """Yield each drop that a gate judged in points: of the suite, its worst class, its slices and the anchor."""
    for name, gate in verdict.gates.items():
        if not gate.in_percent:
            continue
        if gate.interval is not None and gate.drop is not None:
            yield Drop(name, gate.verdict, gate.drop, gate.interval, gate.limits["max_drop"])
            for label, worst in list((gate.classes or {}).items())[:1]:
                yield Drop(f"{name}, class {label[:30]}", gate.verdict, worst.drop, worst.interval, gate.class_limit)
        for number, one in enumerate(verdict.slices or (), start=1):
            if one.gate == name and one.confirmed:
                yield Drop(f"{name}, slice {number}", gate.verdict, one.drop, one.interval, gate.limits["max_drop"])
        if (anchor := gate.anchor) and anchor.drop != gate.drop:  # The first baseline is its own anchor.
            yield Drop(f"{name}, anchor", gate.verdict, anchor.drop, anchor.interval, gate.limits["anchor_max_drop"])


def drop_bars(verdict: Verdict) -> list[tuple[Drop, dict[str, str]]]:
    """Return each drop with the places of its marks, as percentages of the chart's width."""
    found = list(drops(verdict))
    values = [0, *(value for one in found for value in (*one.interval, one.limit))]
    low, span = min(values), max(values) - min(values) or 1

    def places(one: Drop) -> dict[str, str]:
        marks = {"zero": 0, "low": one.interval[0], "high": one.interval[1], "drop": one.drop, "limit": one.limit}
        return {name: f"{2 + 96 * (value - low) / span:.1f}%" for name, value in marks.items()}

    return [(one, places(one)) for one in found]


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
