"""The tables that the terminal, Markdown and HTML share. Every cell is plain text, which each escapes itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dntest.evaluation.filter_agreement import recommendation
from dntest.evaluation.gate_config import METRICS, is_fraction
from dntest.evaluation.verdict import GateResult, Verdict, format_value

NOTHING = "-"
PROSE = (
    *("Gate", "Check", "Verdict", "Metric", "Why", "Suite", "Class", "Filter", "Prioritizer", "Opinions"),
    *("Scaling", "Model", "Prediction", "Recorded", "Date", "Commit", "Each", "Defence", "Figure"),
    *("Stage", "State", "Method", "For", "Needs", "Settings", "Setting", "Key", "Takes", "Default", "Meaning"),
)
RANKING = {
    "apfd": "APFD",
    "ceiling": "Ceiling",
    **{f"rauc_{budget}": f"RAUC {budget:,}" for budget in (300, 500, 1000)},
    "rauc": "RAUC, all",
    "point_biserial": "Point-biserial",
    "spearman": "Spearman",
}

Metrics = Mapping[str, Any]
Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def columns(self) -> list[str]:
        """Those that hold something."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name, NOTHING) != NOTHING for row in self.rows)]

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[row.get(name, NOTHING) for name in columns] for row in self.rows]

    @staticmethod
    def is_numeric(column: str) -> bool:
        return column not in PROSE


def named(name: str) -> str:
    """A column's title. The space keeps a suite that is called, say, Metric apart from the columns of prose."""
    return f"{name} "


def gates(verdict: Verdict) -> Table:
    rows = [
        {
            "Gate": name,
            "Verdict": gate.verdict,
            "Metric": f"{gate.suite} {gate.metric}",
            **figures(gate),
            "Why": why(gate),
        }
        for name, gate in verdict.gates.items()
    ]
    return Table("Gates", rows)


def figures(gate: GateResult) -> Row:
    return {
        "Tested": gate.format_value(gate.value),
        "Baseline": gate.format_value(gate.baseline),
        "Drop [bounds]": _drop(gate),
    }


def why(gate: GateResult) -> str:
    if gate.verdict == "inconclusive" and gate.smallest_detectable_drop is not None:
        return f"{gate.reason}; this suite can detect a drop of {gate.format_difference(gate.smallest_detectable_drop)}"
    return gate.reason


def _drop(gate: GateResult) -> str:
    if gate.interval is None:
        return NOTHING
    drop, low, high = (gate.format_value(one, signed=True).removeprefix("+") for one in (gate.drop, *gate.interval))
    return f"{drop} [{low}, {high}]"


def failed_checks(verdict: Verdict) -> Table:
    rows = [
        {
            "Check": name,
            "Verdict": check.verdict,
            "Why": check.reason
            + (f" ({', '.join(check.files[:3])}{', ...' * (len(check.files) > 3)})" if check.files else ""),
        }
        for name, check in verdict.checks.items()
        if check.verdict != "pass"
    ]
    return Table("Checks", rows)


def suites(metrics: Metrics) -> Table:
    def both(suite: str, metric: str) -> str:
        own = format_value(metrics["suites"][suite].get(metric), is_fraction(metric))
        theirs = metrics.get("baseline", {}).get("suites", {}).get(suite, {}).get(metric)
        return own if theirs is None else f"{own} (was {format_value(theirs, is_fraction(metric))})"

    of_task = [
        name for name, value in metrics["suites"].get("test", {}).items() if name not in METRICS and np.isscalar(value)
    ]
    rows = [
        {
            "Suite": suite,
            "Cases": format_value(figures["cases"]),
            "Kept": format_value(figures["kept"]),
            "Errors": format_value(figures.get("errors")),
            "Accuracy": both(suite, "accuracy"),
            **{name.upper(): both(suite, name) for name in of_task},
            "Robustness": both(suite, "robustness"),
            "Unjudged": format_value(figures.get("unjudged") or None),
            "No gradient": format_value(figures.get("zero_gradient") or None),
            "Distance": both(suite, "median_distance"),
        }
        for suite, figures in metrics["suites"].items()
    ]
    return Table("Suites", rows)


def changes(metrics: Metrics) -> Table:
    rows = [
        {"Suite": suite, "Newly broken": f"{counts['broken']:,}", "Newly fixed": f"{counts['fixed']:,}"}
        for suite, counts in metrics.get("changes", {}).items()
    ]
    return Table("What changed", rows)


def worst_classes(verdict: Verdict) -> Table:
    rows = [
        {
            "Class": one.name,
            "Suite": one.suite,
            "Cases": f"{one.cases:,}",
            "Accuracy": format_value(one.tested, is_fraction=True),
            "Baseline": format_value(one.baseline, is_fraction=True),
        }
        for one in verdict.worst_classes
    ]
    return Table("Classes that lost most", rows)


def filters(metrics: Metrics) -> Table:
    rows = [
        {
            "Filter": name,
            "Threshold": f"{figures['threshold']:.4g}",
            "Held-out inputs": f"{figures['held_out']:,}",
            "Of those, kept": f"{figures['clean_kept']:.1%}",
            "Outliers dropped": f"{figures['outliers_dropped']:.1%}" if "f1" in figures else NOTHING,
            "F1": f"{figures['f1']:.3f}" if "f1" in figures else NOTHING,
        }
        for name, figures in metrics.get("filters", {}).items()
    ]
    return Table("Filters", rows)


def prioritizers(metrics: Metrics, only: tuple[str, ...] = ()) -> Table:
    """A column for each pool that holds an error, or for `only` these."""
    by_name = {name: pools for name, pools in metrics.get("prioritizers", {}).items() if pools}

    def row(name: str, pools: Metrics, figure: str) -> Row:
        shown = {
            pool: f"{one[figure]:.3f}" for pool, one in pools.items() if figure in one and (not only or pool in only)
        }
        return {"Prioritizer": name} | {named(pool): cell for pool, cell in shown.items()}

    rows = [row(name, pools, "apfd") for name, pools in by_name.items()]
    rows += [row("(ceiling)", pools, "ceiling") for pools in list(by_name.values())[:1]]
    return Table("Prioritizers (APFD)", rows)


def ranking(metrics: Metrics, pool: str, suffix: str = "") -> Table:
    """With the suffix `_all`, the figures that ignore the filters."""
    rows = [
        {"Prioritizer": name}
        | {title: f"{figures[key + suffix]:.3f}" for key, title in RANKING.items() if key + suffix in figures}
        for name, pools in metrics.get("prioritizers", {}).items()
        if f"apfd{suffix}" in (figures := pools.get(pool, {}))
    ]
    return Table(pool, rows)


def labelling(metrics: Metrics) -> Table:
    def hits(found: Metrics, kind: str) -> str:
        picks = found.get(f"{kind}_picks")
        return f"{found[f'{kind}_hit_rate']:.0%} of {picks:,}" if picks else NOTHING

    def estimate(found: Metrics) -> str:
        return "{accuracy:.1%} [{low:.1%}, {high:.1%}]".format_map(found) if "low" in found else "needs random picks"

    rows = [
        {
            "Suite": suite,
            "Labelled": f"{found['labelled']:,}",
            "Hit rate, ranked": hits(found, "ranked"),
            "Hit rate, random": hits(found, "random"),
            "Estimated accuracy": estimate(found),
        }
        for suite, found in metrics.get("labelling", {}).items()
    ]
    return Table("Labelling", rows)


def validity(metrics: Metrics, pool: str) -> Table:
    """Its title is the recommendation."""
    found = metrics["validity"][pool]
    shares = {"accuracy": "Agreement", "balanced_accuracy": "Balanced accuracy", "auroc": "AUROC"}
    rows = [
        {"Filter": name}
        | {cell.upper(): f"{figures[cell]:,}" for cell in ("tp", "fp", "tn", "fn")}
        | {title: f"{figures[key]:.2f}" for key, title in shares.items() if key in figures}
        for name, figures in found.items()
    ]
    return Table(f"{pool}: {recommendation(found)}", rows)


def committees(metrics: Metrics) -> Table:
    rows = [
        {
            "Opinions": name,
            "Each": ", ".join(format_value(one["accuracy"], is_fraction=True) for one in members.values()),
        }
        for name, members in metrics.get("uncertainty", {}).items()
    ]
    return Table("Accuracy of the other opinions on the test data", rows)
