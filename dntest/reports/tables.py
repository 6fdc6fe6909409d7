"""The tables that the terminal, Markdown and HTML share. Cells are plain text, which each renderer escapes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dntest.core.errors import format_list
from dntest.evaluation.error_kinds import in_words
from dntest.evaluation.filter_agreement import recommendation
from dntest.evaluation.metrics import AGAINST_BASELINE, METRICS, is_fraction
from dntest.evaluation.verdict_records import GateResult, Verdict, format_value
from dntest.tasks import Task
from dntest.tasks.classification_metrics import DESCRIPTIONS, OF_POSITIVE

MAX_CLASSES = 20
NOTHING = "-"
PROSE = (
    *("Gate", "Check", "Verdict", "Metric", "Why", "Suite", "Class", "Filter", "Prioritizer", "Source"),
    *("Scaling", "Model", "Prediction", "Recorded", "Date", "Commit", "Members", "Defence", "Result"),
    *("Stage", "State", "Method", "For", "Needs", "Settings", "Setting", "Key", "Takes", "Default", "Meaning"),
    "Slice",
    "Limits",
    "Mostly taken for",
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
        """The names of the columns that have a value in at least one row."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name, NOTHING) != NOTHING for row in self.rows)]

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[row.get(name, NOTHING) for name in columns] for row in self.rows]

    @staticmethod
    def is_numeric(column: str) -> bool:
        return column not in PROSE


def column_title(name: str) -> str:
    """Return a column title for a user's name. A trailing space keeps a suite called Metric out of `PROSE`."""
    return f"{name} "


def as_gates_count(metrics: Metrics) -> Metrics:
    """Return the metrics with each suite's values as gates count them: without the filters that read the model."""

    def merged(own: Metrics) -> dict[str, Any]:
        gated = own.get("gated", {})
        suites = {suite: values | gated.get("suites", {}).get(suite, {}) for suite, values in own["suites"].items()}
        return {**own, **gated, "suites": suites}

    return merged(metrics) | ({"baseline": merged(metrics["baseline"])} if "baseline" in metrics else {})


def headline_metric(metrics: Metrics, suite: str) -> str | None:
    """Return the one metric by which a suite is shown."""
    names = (metrics.get("main_metric"), "robustness", "accuracy")
    return next((name for name in names if name in metrics["suites"][suite]), None)


def gates(verdict: Verdict) -> Table:
    """Return the gates' numbers, which are those of the whole suite. The findings say why one does not pass."""

    def remark(name: str, gate: GateResult) -> str:
        slices = [str(i) for i, one in enumerate(verdict.slices or (), start=1) if one.confirmed and one.gate == name]
        if slices and gate.verdict == "fail":
            return f"it fails on slice{'s' * (len(slices) > 1)} {format_list(slices)}"
        unmet = (one for one in gate.conditions if one.verdict == gate.verdict != "pass" and one.subset)
        if worst := next(unmet, None):
            where = f"class {worst.subset}" if worst.kind.startswith("class") else worst.subset
            return f"it {'fails' if gate.verdict == 'fail' else 'cannot decide'} on {where}"
        if gate.compared and gate.pairs:
            return f"the drop is from {' to '.join(map(gate.format_value, gate.compared))}, on {gate.pairs:,} pairs"
        return NOTHING

    rows = [
        {
            "Gate": name,
            "Verdict": gate.verdict,
            "Metric": gate.subject,
            **gate_cells(gate),
            "Limits": _limits(gate),
            "Why": remark(name, gate),
        }
        for name, gate in verdict.gates.items()
    ]
    return Table("Gates", rows)


def _limits(gate: GateResult) -> str:
    words = {
        "min": "at least",
        "max": "at most",
        "class_min": "each class at least",
        "max_drop": "drop",
        "class_max_drop": "class drop",
    }
    parts = (
        f"{word} {gate.format_difference(limit) if 'drop' in key else gate.format_value(limit)}"
        for key, word in words.items()
        if (limit := gate.limits.get(key)) is not None
    )
    return re.sub(r"\.00(?=%| points)", "", ", ".join(parts)).replace(" 1 points", " 1 point") or NOTHING


def gate_cells(gate: GateResult) -> Row:
    tested, baseline = gate.format_value(gate.value), gate.format_value(gate.baseline)
    cells = {"Tested": tested, "Baseline": baseline, "Drop [bounds]": _drop(gate, gate.drop, gate.interval)}
    if gate.anchor:
        cells["Since the anchor"] = _drop(gate, gate.anchor.drop, gate.anchor.interval)
    return cells


def why(gate: GateResult) -> str:
    lacks_cases = gate.cases_to_settle and all(condition.change != "worse" for condition in gate.conditions)
    if gate.verdict == "inconclusive" and lacks_cases and gate.smallest_detectable_drop is not None:
        smallest = gate.format_difference(gate.smallest_detectable_drop)
        return f"{gate.reason}. This suite fails outright from a drop of {smallest}"
    return gate.reason


def _drop(gate: GateResult, drop: float | None, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return NOTHING
    return "{} [{}, {}]".format(*(gate.format_value(one, signed=True).removeprefix("+") for one in (drop, *interval)))


def warnings(verdict: Verdict) -> Table:
    """Return the checks that warn, and the failed ones that name inputs. A failure's reason is among the findings."""
    rows = [
        {
            "Check": name,
            "Verdict": check.verdict,
            "Why": (check.reason if check.verdict == "warn" else "on these inputs")
            + (f" ({', '.join(check.files[:3])}{', ...' * (len(check.files) > 3)})" if check.files else ""),
        }
        for name, check in verdict.checks.items()
        if check.verdict == "warn" or (check.verdict == "fail" and check.files)
    ]
    return Table("Checks", rows)


def _now_and_before(metrics: Metrics, keys: tuple[str, ...], in_percent: bool) -> str:
    """Return the tested model's value under these keys of `metrics.json`, with the baseline's if it has one."""
    own, theirs = (
        reduce(lambda found, key: found.get(key, {}), keys[:-1], model).get(keys[-1])
        for model in (metrics, metrics.get("baseline", {}))
    )
    return format_value(own, in_percent) + ("" if theirs is None else f" (was {format_value(theirs, in_percent)})")


def classifier_metrics(metrics: Metrics, task: Task | None) -> Table:
    """Return the task's metrics on the test data, other than those in the table of suites."""
    test, about = metrics["suites"]["test"], getattr(task, "positive", None) or "mean over classes"
    in_percent = {name: name != "log_loss" for name in (*DESCRIPTIONS, *AGAINST_BASELINE)}
    if "main_metric" in metrics and isinstance(task, Task):
        in_percent = {name: one.is_fraction for name, one in task.define_metrics().items()}
    rows = [
        {
            "Metric": f"{name} ({about})" if name in OF_POSITIVE else name,
            "Value": _now_and_before(metrics, ("suites", "test", name), is_percent),
        }
        for name, is_percent in in_percent.items()
        if name in test
    ]
    return Table("On the test data", rows)


def error_kinds(metrics: Metrics) -> Table:
    rows = [
        {"Suite": suite}
        | {
            in_words(kind).capitalize(): _now_and_before(metrics, ("error_kinds", suite, kind), False)
            for kind in counts
        }
        for suite, counts in metrics.get("error_kinds", {}).items()
    ]
    return Table("Kinds of error", rows)


def classes(metrics: Metrics) -> Table:
    """Return each class's metrics on the test data; of many classes, those with the lowest accuracy."""
    every = metrics.get("classes", {}).get("test", {})
    names = sorted(every, key=lambda name: every[name].get("accuracy", 1)) if len(every) > MAX_CLASSES else every
    titles = {"accuracy": "Accuracy (recall)", "precision": "Precision", "f1": "F1"}
    which = "weakest"
    if main := metrics.get("main_metric"):  # Of many such classes, the weakest are those with a case or two.
        titles, which = {main: column_title(main), "precision": "Precision", "recall": "Recall"}, "commonest"
        names = sorted(every, key=lambda name: -every[name]["cases"]) if len(every) > MAX_CLASSES else every
    rows = [
        {"Class": name, "Cases": format_value(every[name].get("cases", 0))}
        | {title: _now_and_before(metrics, ("classes", "test", name, key), True) for key, title in titles.items()}
        for name in list(names)[:MAX_CLASSES]
    ]
    weakest = f": the {MAX_CLASSES} {which} of {len(every):,}" if len(every) > MAX_CLASSES else ""
    return Table(f"Classes of the test data{weakest}", rows)


def suites(metrics: Metrics) -> Table:
    def both(suite: str, metric: str) -> str:
        return _now_and_before(metrics, ("suites", suite, metric), is_fraction(metric))

    of_task = [
        name
        for name, value in metrics["suites"].get("test", {}).items()
        if name not in METRICS | DESCRIPTIONS and np.isscalar(value)
    ]

    every = metrics["suites"].values()

    def scores(suite: str) -> Row:
        if (main := metrics.get("main_metric", "")) in metrics["suites"][suite]:
            return {column_title(main): _now_and_before(metrics, ("suites", suite, main), True)}
        own = {name.upper(): both(suite, name) for name in ([] if main else of_task)}
        return {"Accuracy": both(suite, "accuracy"), **own, "Robustness": both(suite, "robustness")}

    rows = [
        {
            "Suite": suite,
            "Cases": format_value(values["cases"]),
            "Kept": format_value(values["kept"]) if any(one["kept"] < one["cases"] for one in every) else NOTHING,
            "Labelled": format_value(values.get("labelled"))
            if any(one.get("labelled", one["cases"]) < one["cases"] for one in every)
            else NOTHING,
            "Errors": format_value(values.get("errors")),
            **scores(suite),
            "Unjudged": format_value(values.get("unjudged") or None),
            "No gradient": format_value(values.get("zero_gradient") or None),
            "Black-box errors": format_value(values.get("black_box_errors") or None),
            "Distance": both(suite, "median_distance"),
        }
        for suite, values in metrics["suites"].items()
    ]
    return Table("Suites", rows)


def changes(metrics: Metrics) -> Table:
    rows = [
        {"Suite": suite, "Newly broken": f"{counts['broken']:,}", "Newly fixed": f"{counts['fixed']:,}"}
        for suite, counts in metrics.get("changes", {}).items()
    ]
    return Table("What changed", rows)


def not_compared(metrics: Metrics) -> str:
    """Return a sentence on the suites that have no newly broken cases, if there are any."""
    own = [suite for suite in metrics["suites"] if "changes" in metrics and suite not in metrics["changes"]]
    reason = "each model was attacked by itself, so they got different cases, and only their robustness compares"
    return f"This leaves out {format_list(own)}: {reason}." if own else ""


def kept_by_filters(metrics: Metrics) -> Table:
    rows = [
        {"Suite": suite, "Cases": format_value(values["cases"]), "Kept by every filter": format_value(values["kept"])}
        for suite, values in metrics["suites"].items()
    ]
    return Table("Kept cases", rows)


def worst_classes(verdict: Verdict) -> Table:
    rows = [
        {
            "Class": one.name,
            "Suite": one.suite,
            "Cases": f"{one.cases:,}",
            column_title(verdict.class_metric) if verdict.class_metric else "Accuracy": format_value(
                one.tested, is_fraction=True
            ),
            "Baseline": format_value(one.baseline, is_fraction=True),
            "Mostly taken for": one.taken_for or NOTHING,
        }
        for one in verdict.worst_classes
    ]
    return Table("Classes that lost most", rows)


def filters(metrics: Metrics) -> Table:
    rows = [
        {
            "Filter": name,
            "Threshold": f"{values['threshold']:.4g}",
            "Held-out inputs": f"{values['held_out']:,}",
            "Of those, kept": f"{values['clean_kept']:.1%}",
            "Outliers dropped": f"{values['outliers_dropped']:.1%}" if "f1" in values else NOTHING,
            "F1": f"{values['f1']:.3f}" if "f1" in values else NOTHING,
        }
        for name, values in metrics.get("filters", {}).items()
    ]
    return Table("Filters", rows)


def prioritizers(metrics: Metrics, only: tuple[str, ...] = ()) -> Table:
    """Return the APFD table, with a column for each pool that holds an error, or for `only` these pools."""
    by_name = {name: pools for name, pools in metrics.get("prioritizers", {}).items() if pools}

    def row(name: str, pools: Metrics, metric: str) -> Row:
        shown = {
            pool: f"{one[metric]:.3f}" for pool, one in pools.items() if metric in one and (not only or pool in only)
        }
        return {"Prioritizer": name} | {column_title(pool): cell for pool, cell in shown.items()}

    rows = [row(name, pools, "apfd") for name, pools in by_name.items()]
    rows += [row("(ceiling)", pools, "ceiling") for pools in list(by_name.values())[:1]]
    return Table("Prioritizers (APFD)", rows)


def ranking(metrics: Metrics, pool: str, suffix: str = "") -> Table:
    """Return every ranking metric for one pool. With the suffix `_all`, return those that ignore the filters."""
    rows = [
        {"Prioritizer": name}
        | {title: f"{values[key + suffix]:.3f}" for key, title in RANKING.items() if key + suffix in values}
        for name, pools in metrics.get("prioritizers", {}).items()
        if f"apfd{suffix}" in (values := pools.get(pool, {}))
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
    """Return the filters' agreement with the validity marks of one pool, with the recommendation as its title."""
    found = metrics["validity"][pool]
    titles = {"accuracy": "Agreement", "balanced_accuracy": "Balanced accuracy", "auroc": "AUROC"}
    rows = [
        {"Filter": name}
        | {cell.upper(): f"{values[cell]:,}" for cell in ("tp", "fp", "tn", "fn")}
        | {title: f"{values[key]:.2f}" for key, title in titles.items() if key in values}
        for name, values in found.items()
    ]
    return Table(f"{pool}: {recommendation(found)}", rows)


def uncertainty_sources(metrics: Metrics) -> Table:
    rows = [
        {
            "Source": f"{name}, on {size} cases" if (size := members["member_1"].get("cases")) else name,
            "Members": ", ".join(format_value(one["accuracy"], is_fraction=True) for one in members.values()),
        }
        for name, members in metrics.get("uncertainty", {}).items()
    ]
    return Table("Test accuracy of each uncertainty source's members", rows)
